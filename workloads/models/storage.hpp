// The types in which a checkpoint means its attention to run.
#pragma once

#include "workloads/models/settings.hpp"

namespace mla {

// Nothing if the config names none, or names fp32, for which an engine picks one of 16 bits.
std::optional<mla_dtype> stated_dtype(const Settings& settings);

// From the quantisation of compressed-tensors, ModelOpt, AutoFP8 or Quark; nothing if that spares the cache.
// Rejects a format that is not modelled.
std::optional<mla_kv_format> stated_kv_format(const Settings& settings);

}  // namespace mla
