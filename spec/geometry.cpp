#include "spec/geometry.hpp"

#include "spec/fields.hpp"
#include "spec/sparsity.hpp"

namespace mla {
namespace {

void refuse_options(const mla_geometry& geometry, std::initializer_list<const char*> names,
                    const char* layer) {
  for (const char* name : names) {
    const Field& field = field_named(name);
    if (field.get(geometry) != field.default_value) reject("{} does not apply to {}; remove it", name, layer);
  }
}

void check_indexer(const mla_geometry& geometry) {
  const int dim = packing_of(MLA_KV_FP8_INDEXER).dim;
  if (geometry.kv_format != MLA_KV_FP8_INDEXER) reject("kv_format must be fp8_indexer for an indexer");
  if (geometry.q_dtype != MLA_DTYPE_FP8) reject("q_dtype must be fp8 for an indexer");
  if (geometry.qk_dim != dim || geometry.v_dim != dim)
    reject("qk_dim and v_dim must be {} for an indexer", dim);
  if (geometry.kv_heads != 1) reject("kv_heads must be 1 for an indexer");
  constexpr int kMostChosen = 1 << 16;
  if (geometry.topk == 0 || geometry.topk > kMostChosen)
    reject("topk is {}; an indexer chooses 1 to {} keys", geometry.topk, kMostChosen);
  for (const Field& field : geometry_fields()) {
    const std::string_view name = field.name;
    if (field.role == Field::Role::kOption && name != "topk" && name != "compress")
      refuse_options(geometry, {field.name}, "an indexer");
  }
}

void check_block_lists(const mla_geometry& geometry) {
  if (geometry.op != MLA_OP_GQA) reject("index_block needs op gqa");
  if (geometry.topk == 0 || geometry.topk % geometry.index_block != 0)
    reject("topk is {}; it counts tokens, so use a multiple of index_block {}", geometry.topk,
           geometry.index_block);
  if (geometry.index_lists > 1 && geometry.index_lists != geometry.kv_heads)
    reject("index_lists is {}; use 1, or the {} KV heads", geometry.index_lists, geometry.kv_heads);
  refuse_options(geometry, {"window", "chunk", "compress", "cp_size"}, "a layer that reads blocks");
}

void check_masks_and_scales(const mla_geometry& geometry) {
  if (geometry.non_causal != 0) refuse_options(geometry, {"window", "chunk"}, "a layer that is not causal");
  if (geometry.index_block == 0) refuse_options(geometry, {"index_lists"}, "a layer without index_block");
  const int ranks = std::max(geometry.cp_size, 1);
  if (geometry.cp_rank >= ranks)
    reject("cp_rank is {}; use 0 to {}, or raise cp_size", geometry.cp_rank, ranks - 1);
  if (ranks == 1) refuse_options(geometry, {"cp_interleave"}, "a layer without cp_size");
  if (ranks > 1 && geometry.sinks != 0)
    reject("sinks would count once for each rank of cp_size; give them to the merge of the ranks instead");
  if (geometry.head_scales != 0 &&
      (geometry.op != MLA_OP_GQA || format_of(geometry.kv_format).scaling != Scaling::kPerTensor))
    reject("head_scales needs op gqa and a cache in fp8 or fp8_fnuz");
}

void check_sparse_layer(const mla_geometry& geometry) {
  const Format format = format_of(geometry.kv_format);
  if (format.scaling == Scaling::kPacked) {
    constexpr int kValueDim = 512;
    const int dim = packing_of(geometry.kv_format).dim;
    if (geometry.op != MLA_OP_MLA || geometry.qk_dim != dim || geometry.v_dim != kValueDim)
      reject("kv_format {} holds an MLA latent with qk_dim {} and v_dim {}", format.name, dim, kValueDim);
  }
  if (geometry.op != MLA_OP_MLA)
    reject("topk and compress need op mla; for op gqa, give topk with index_block");
  refuse_options(geometry, {"chunk", "causal", "head_scales", "cp_size"}, "a layer that reads token lists");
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
  if (!is_indexer(geometry) && geometry.kv_format == MLA_KV_FP8_INDEXER)
    reject("kv_format fp8_indexer holds the keys of op indexer");
  if (geometry.index_block > 0 && format_of(geometry.kv_format).scaling == Scaling::kPacked)
    reject("index_block cannot read a packed kv_format");
  if (is_indexer(geometry)) check_indexer(geometry);
  if (geometry.index_block > 0) check_block_lists(geometry);
  if (is_sparse(geometry)) check_sparse_layer(geometry);
  check_masks_and_scales(geometry);
}

mla_geometry in_usual_form(mla_geometry geometry) {
  for (int32_t* count : {&geometry.index_lists, &geometry.cp_size, &geometry.cp_interleave}) {
    if (*count == 1) *count = 0;
  }
  return geometry;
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
  if (geometry.op == MLA_OP_GQA) text += fmt::format("/{}", geometry.kv_heads);
  text += fmt::format(" heads {}", geometry.qk_dim);
  if (!is_indexer(geometry)) text += fmt::format("/{}", geometry.v_dim);
  text += fmt::format(" {} page {}", kKvFormats.of(geometry.kv_format), geometry.page_size);
  if (geometry.q_dtype != format_of(geometry.kv_format).default_q_dtype)
    text += " Q " + kDtypes.of(geometry.q_dtype);
  for (const Field& field : geometry_fields()) {
    if (field.role != Field::Role::kOption || field.get(geometry) == field.default_value) continue;
    text += fmt::format(" {}", field.opposite != nullptr ? field.opposite : field.title);
    if (!field.is_switch) text += fmt::format(" {}", field.to_json(field.get(geometry)).get<double>());
  }
  if (geometry.precision != MLA_PRECISION_EXACT) text += " fast";
  return text;
}

}  // namespace mla
