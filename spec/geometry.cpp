#include "spec/geometry.hpp"

#include "spec/fields.hpp"
#include "spec/sparsity.hpp"

namespace mla {
namespace {

void check_sparse_layer(const mla_geometry& geometry) {
  const Format format = format_of(geometry.kv_format);
  if (format.scaling == Scaling::kPacked) {
    constexpr int kValueDim = 512;
    const int dim = packing_of(geometry.kv_format).dim;
    if (geometry.op != MLA_OP_MLA || geometry.qk_dim != dim || geometry.v_dim != kValueDim)
      reject("kv_format {} holds an MLA latent with qk_dim {} and v_dim {}", format.name, dim, kValueDim);
  }
  if (geometry.op != MLA_OP_MLA) reject("topk and compress need op mla");
  if (format.scaling == Scaling::kPerBlock || format.scaling == Scaling::kPerToken)
    reject("kv_format {} cannot be read through token lists; use bf16, fp8 or a packed format", format.name);
  if (geometry.compress > 0 && geometry.window == 0)
    reject("compress needs a window, through which the first cache is read");
  if (geometry.compress == 0 && geometry.topk > 0 && geometry.window > 0)
    reject("topk and window would both choose from one cache; remove one, or add compress for a second");
}

}  // namespace

const mla_geometry& default_geometry() {
  static const mla_geometry defaults = [] {
    mla_geometry geometry{};
    for (const Field& field : geometry_fields()) field.set(geometry, field.default_value);
    return geometry;
  }();
  return defaults;
}

void check_geometry_is_valid(const mla_geometry& geometry) {
  for (const Field& field : geometry_fields()) field.check(field.get(geometry));
  if (geometry.heads % geometry.kv_heads != 0)
    reject("kv_heads is {}; use a divisor of the {} heads", geometry.kv_heads, geometry.heads);
  for (const auto& [name, dim] : {std::pair("qk_dim", geometry.qk_dim), std::pair("v_dim", geometry.v_dim)}) {
    if (dim % kBlock != 0) reject("{} is {}; use a multiple of {} up to {}", name, dim, kBlock, kMaxDim);
  }
  if (geometry.op == MLA_OP_MLA && geometry.kv_heads != 1)
    reject("MLA has one KV head; remove kv_heads or use op gqa");
  if (geometry.op == MLA_OP_MLA && geometry.v_dim > geometry.qk_dim) {
    reject("v_dim {} is above qk_dim {}; in MLA, V is the first v_dim columns of K", geometry.v_dim,
           geometry.qk_dim);
  }
  if (is_sparse(geometry)) check_sparse_layer(geometry);
}

GeometryKey sort_key(const mla_geometry& geometry) {
  // Tables are checksummed in this order, which has the format before Q's type.
  mla_geometry swapped = geometry;
  std::swap(swapped.q_dtype, swapped.kv_format);
  GeometryKey key;
  key.reserve(geometry_fields().size());
  for (const Field& field : geometry_fields()) key.push_back(field.get(swapped));
  return key;
}

std::string geometry_text(const mla_geometry& geometry) {
  std::string text = fmt::format("{} {}", kOps.of(geometry.op), geometry.heads);
  if (geometry.op != MLA_OP_MLA) text += fmt::format("/{}", geometry.kv_heads);
  text += fmt::format(" heads {}/{} {} page {}", geometry.qk_dim, geometry.v_dim,
                      kKvFormats.of(geometry.kv_format), geometry.page_size);
  if (geometry.q_dtype != format_of(geometry.kv_format).default_q_dtype)
    text += " Q " + kDtypes.of(geometry.q_dtype);
  for (const Field& field : geometry_fields()) {
    if (field.role != Field::Role::kOption || field.get(geometry) == field.default_value) continue;
    text += fmt::format(" {}", field.title);
    if (!field.is_switch) text += fmt::format(" {}", field.to_json(field.get(geometry)).get<double>());
  }
  if (geometry.precision != MLA_PRECISION_EXACT) text += " fast";
  return text;
}

}  // namespace mla
