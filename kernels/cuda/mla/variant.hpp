// The compiled forms of the MLA kernel, as the host sees them.
#pragma once

#include <vector>

#include "kernels/cuda/common/path.hpp"

namespace mla::fused::latent {

struct Variant {
  const void* function;
  Path path;
  mla_kv_format kv_format;
  int qk_dim;
  int v_dim;
  int rows;
  int threads;
  bool computes_in_bf16;
  int fixed_bytes;  // shared memory before the stages
  int stage_bytes;
  int spare_tiles;     // of the ring, among the fixed bytes
  int box_row_bytes;   // what a TMA box has of each token
  bool halves_stages;  // Its ring has tiles of 32 tokens, two for each stage.
  bool reads_lists;
  bool has_extras;
  int least_qk_dim;
  bool converts_query;         // If not, Q must have the cache's type.
  int narrow_fixed_bytes = 0;  // of its form of 16 rows

  bool has_narrow_form() const { return narrow_fixed_bytes > 0; }  // If so, it takes EitherArguments.
  int ring_tiles(int stages) const { return (halves_stages ? 2 : 1) * stages + spare_tiles; }
  int shared_bytes(int stages) const { return fixed_bytes + stages * stage_bytes; }
};

const std::vector<Variant>& all_variants();  // those without extras first
// Null if there is none.
const Variant* find_variant(Path path, const mla_geometry& geometry, int rows, bool has_narrow_form = false);
// Throws unless the variant exists and can run the layer.
void check_variant(Path path, const mla_config& config, int rows);
bool takes_query(const Variant& variant, const mla_geometry& geometry);
int most_stages(const Variant& variant, const mla_device_info& device);

// One for each file in instances/.
std::vector<Variant> ampere_bf16();
std::vector<Variant> ampere_fp16();
std::vector<Variant> ampere_fp8();
std::vector<Variant> ampere_lists();
std::vector<Variant> ampere_mxfp4();
std::vector<Variant> hopper_bf16();
std::vector<Variant> hopper_extras();
std::vector<Variant> hopper_fp16();
std::vector<Variant> hopper_fp8();
std::vector<Variant> hopper_fp8_fast();
std::vector<Variant> hopper_lists();
std::vector<Variant> hopper_mxfp4();
std::vector<Variant> hopper_mxfp4_fast();
std::vector<Variant> hopper_packed();
std::vector<Variant> hopper_wide();

const void* merge_kernel(const Variant& variant);

}  // namespace mla::fused::latent
