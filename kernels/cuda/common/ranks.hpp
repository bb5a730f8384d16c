#pragma once

#include "mla/dispatch.h"

namespace mla::gpu_ranks {

// mla_merge on the current GPU. The arguments must have been checked.
void enqueue_merge(const mla_merge_args& args, void* stream);

}  // namespace mla::gpu_ranks
