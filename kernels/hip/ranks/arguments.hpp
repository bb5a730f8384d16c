#pragma once

#include "mla/dispatch.h"

namespace mla::hip {

struct RankArguments {
  mla_merge_args job;
  int32_t groups;
};

}  // namespace mla::hip
