#pragma once

#include <vector>

#include "kernels/common/padding.hpp"
#include "mla/dispatch.h"
#include "mla/kernel.h"
#include "mla/quantise.h"

namespace mla::hip {

std::vector<mla_kernel> splitk_kernels();
std::vector<mla_kernel> persistent_kernels();
std::vector<mla_kernel> bmm_kernels();
std::vector<mla_kernel> indexer_kernels();

// On the current card. The arguments must have been checked.
void enqueue_quantise(const mla_quantise_args& args, void* stream);
void enqueue_append(const mla_append_args& args, void* stream);
void enqueue_merge(const mla_merge_args& args, void* stream);
void load_padding(int device_index);
void enqueue_padding(int device_index, const Padding& padding, void* stream);

}  // namespace mla::hip
