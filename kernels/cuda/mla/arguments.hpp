// What the host gives to the MLA kernel.
#pragma once

#include <cuda.h>

#include "kernels/cuda/common/schedule.hpp"

namespace mla::fused::latent {

struct Arguments {
  CUtensorMap cache_map;  // [pages, page_size, qk_dim]
  mla_sequences sequences;
  mla_tensors tensors;
  Schedule schedule;
  Partials partials;
  const uint8_t* query_codes;  // precision fast: Q as dense fp8, or null to quantise it here
  const float* query_scale;
  Divisor page_size;
  Divisor heads;
  int32_t batch;
  int32_t q_len;
  int32_t window;
  float soft_cap;
  int32_t q_is_bf16;  // once it has been read, and so is the output
  int32_t kv_format;
  int32_t stages;
  int32_t box_tokens;  // of a TMA copy; 0 loads with cp.async
  int32_t paired;      // Clusters of two CTAs, which differ only in their rows, share each copy.
  Extras extras;
};

// For the kernel that has both 16 rows and more.
struct EitherArguments {
  Plain<Arguments> narrow;
  Plain<Arguments> wide;
  const int32_t* takes_narrow;
};

}  // namespace mla::fused::latent
