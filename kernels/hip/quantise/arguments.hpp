#pragma once

#include "kernels/common/padding.hpp"
#include "mla/quantise.h"

namespace mla::hip {

struct QuantiseArguments {
  mla_quantise_args job;
  int32_t searchers;  // workgroups that look for the scale
  int32_t encoders;
};

struct PackArguments {
  mla_quantise_args job;
  mla_slots scales;  // within the pages of the codes
  int32_t groups;
};

struct AppendArguments {
  mla_append_args job;
  int32_t blocks;  // of the wider of K and V
  int32_t groups;
};

struct PaddingArguments {
  Padding padding;
  int32_t groups;
};

}  // namespace mla::hip
