// The compiled forms of the GQA kernel, as the host sees them.
#pragma once

#include <vector>

#include "kernels/cuda/common/masking.hpp"
#include "kernels/cuda/common/path.hpp"

namespace mla::gqa {

using fused::Path;

inline constexpr const char* kFeatures =
    "gqa q_bf16 q_fp16 q_fp8 bf16 fp16 fp8 int4_fp8 head_scales " MLA_CUDA_MASK_FEATURES;

struct Variant {
  const void* function;
  Path path;
  mla_kv_format kv_format;
  int qk_dim;
  int v_dim;
  bool reads_blocks;
  bool has_extras;  // If so, it also serves smaller dims, with zeros in the other columns.
  int most_warps;
  int thread_bound;  // an SM has the registers for this many threads
  // Shared memory: for the CTA, for each compute warp, and for each token and head of each stage.
  int fixed_bytes;
  int warp_bytes;
  int tile_row_bytes;

  int mean_dim() const { return (qk_dim + v_dim) / 2; }
};

const std::vector<Variant>& all_variants();  // A layer takes the first that serves it.
const Variant* find_variant(Path path, const mla_geometry& geometry);  // null if there is none

// One for each file in instances/.
std::vector<Variant> ampere_half();
std::vector<Variant> ampere_quantised();
std::vector<Variant> hopper_extras();
std::vector<Variant> hopper_half();
std::vector<Variant> hopper_quantised();

const void* merge_kernel(const Variant& variant);

}  // namespace mla::gqa
