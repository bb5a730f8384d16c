// Quantisers on the current GPU. They only enqueue work, and throw if a launch fails.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mla/quantise.h"

namespace mla::gpu_quantise {

// One block finds the scale and encodes in a single launch. Two passes use the whole GPU.
enum class Passes : uint8_t { kOneBlock, kTwo };

// Loads the code, so that the first call does not.
void load();
size_t scratch_bytes();

// Writes dense e4m3 codes [tokens, heads, qk_dim] and their scale, amax / 448. `codes` is aligned to 8 bytes.
void enqueue_query_to_fp8(const mla_geometry& geometry, const mla_step& step, const mla_sequences& sequences,
                          const mla_tensors& tensors, Passes passes, uint8_t* codes, float* scale,
                          void* scratch, void* stream);

// The arguments must have been checked.
void enqueue_rows(const mla_quantise_args& args, void* stream);
void enqueue_append(const mla_append_args& args, void* stream);

}  // namespace mla::gpu_quantise
