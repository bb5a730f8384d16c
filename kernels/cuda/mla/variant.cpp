#include "kernels/cuda/mla/variant.hpp"

#include <algorithm>

#include "kernels/common/describe.hpp"
#include "kernels/cuda/mla/arguments.hpp"
#include "spec/sparsity.hpp"

namespace mla::fused::latent {

const std::vector<Variant>& all_variants() {
  static const std::vector<Variant> variants = [] {
    std::vector<Variant> all;
    for (const auto& list : {hopper_fp8, hopper_bf16, hopper_wide, hopper_mxfp4, hopper_fp8_fast,
                             hopper_mxfp4_fast, hopper_fp16, ampere_fp8, ampere_bf16, ampere_mxfp4,
                             ampere_fp16, hopper_extras, hopper_packed, hopper_lists, ampere_lists}) {
      std::ranges::copy(list(), std::back_inserter(all));
    }
    std::ranges::stable_sort(all, {}, &Variant::has_extras);
    return all;
  }();
  return variants;
}

const Variant* find_variant(Path path, const mla_geometry& geometry, int rows, bool has_narrow_form) {
  const auto found = std::ranges::find_if(all_variants(), [&](const Variant& variant) {
    return variant.path == path && variant.kv_format == geometry.kv_format && variant.rows == rows &&
           variant.reads_lists == is_sparse(geometry) && variant.least_qk_dim <= geometry.qk_dim &&
           geometry.qk_dim <= variant.qk_dim && variant.v_dim == geometry.v_dim &&
           variant.has_narrow_form() == has_narrow_form &&
           (variant.has_extras || !Extras::are_needed_by(geometry));
  });
  return found == all_variants().end() ? nullptr : &*found;
}

void check_variant(Path path, const mla_config& config, int rows) {
  const mla_geometry& geometry = config.geometry;
  require(find_variant(path, geometry, 16) != nullptr || find_variant(Path::kAmpere, geometry, 16) == nullptr,
          "leaves this layer to the sm80 kernels");
  require(find_variant(path, geometry, 16) != nullptr, "has no variant for dims {}/{}; it has {}",
          geometry.qk_dim, geometry.v_dim,
          is_sparse(geometry) ? "576/512 and 512/512" : "576/512, 320/256 and 288/256");
  const Variant* variant = find_variant(path, geometry, rows);
  require(variant != nullptr, "has no variant of {} rows for these dims", rows);
  require(!variant->computes_in_bf16 || geometry.q_dtype != MLA_DTYPE_FP16,
          "computes this format in bf16, which would round an fp16 Q");
  require(takes_query(*variant, geometry), "needs Q in the cache's type at {} rows", rows);
  require(most_stages(*variant, config.device) >= 2, "needs more shared memory");
}

bool takes_query(const Variant& variant, const mla_geometry& geometry) {
  return variant.converts_query || geometry.q_dtype == format_of(geometry.kv_format).default_q_dtype;
}

int most_stages(const Variant& variant, const mla_device_info& device) {
  const int64_t room = shared_limit_bytes(variant.path, device) - variant.fixed_bytes;
  return static_cast<int>(std::min<int64_t>(room / variant.stage_bytes, kMaxStages));
}

}  // namespace mla::fused::latent
