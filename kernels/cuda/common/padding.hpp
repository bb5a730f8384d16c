// Clears padded rows in a launch of its own, for the kernels that leave them alone.
#pragma once

#include "kernels/common/padding.hpp"

namespace mla::gpu_padding {

void load();
void enqueue(const Padding& padding, void* stream);

}  // namespace mla::gpu_padding
