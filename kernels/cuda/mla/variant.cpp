#include "kernels/cuda/mla/variant.hpp"

#include <algorithm>

#include "kernels/common/describe.hpp"
#include "kernels/cuda/mla/arguments.hpp"

namespace mla::fused::latent {

const std::vector<Variant>& all_variants() {
  static const std::vector<Variant> variants = [] {
    std::vector<Variant> all;
    for (const auto& list : {hopper_fp8, hopper_bf16, hopper_wide, hopper_mxfp4, hopper_fp8_fast, hopper_fp16,
                             ampere_fp8, ampere_bf16, ampere_mxfp4, ampere_fp16}) {
      std::ranges::copy(list(), std::back_inserter(all));
    }
    return all;
  }();
  return variants;
}

const Variant* find_variant(Path path, const mla_geometry& geometry, int rows, bool has_narrow_form) {
  const auto found = std::ranges::find_if(all_variants(), [&](const Variant& variant) {
    return variant.path == path && variant.kv_format == geometry.kv_format && variant.rows == rows &&
           variant.qk_dim == geometry.qk_dim && variant.v_dim == geometry.v_dim &&
           variant.has_narrow_form == has_narrow_form;
  });
  return found == all_variants().end() ? nullptr : &*found;
}

int most_stages(const Variant& variant, const mla_device_info& device) {
  const int64_t room = shared_limit_bytes(variant.path, device) - variant.fixed_bytes;
  return static_cast<int>(std::min<int64_t>(room / variant.stage_bytes, kMaxStages));
}

}  // namespace mla::fused::latent
