#include "workloads/models/stack.hpp"

#include "spec/fields.hpp"

namespace mla {

int32_t Stack::layers() const {
  int32_t total = 0;
  for (const LayerKind& kind : kinds) total += is_indexer(kind.geometry) ? 0 : kind.layers;
  return total;
}

std::string Stack::text() const {
  std::vector<std::string> parts;
  parts.reserve(kinds.size());
  for (const LayerKind& kind : kinds)
    parts.push_back(fmt::format("{} x {}", kind.layers, geometry_text(kind.geometry)));
  return fmt::format("{}", fmt::join(parts, " + "));
}

std::string Stack::left_out() const {
  std::vector<std::string> parts;
  const auto add = [&](int32_t count, const std::string& noun) {
    if (count > 0) parts.push_back(fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s"));
  };
  for (const auto& [kind, count] : skipped) add(count, kind + " layer");
  add(other_indexers, "indexer");
  return fmt::format("{}", fmt::join(parts, " and "));
}

Stack Stack::divided(int32_t ways) const {
  Stack share = *this;
  share.tp = ways;
  for (LayerKind& kind : share.kinds) {
    if (is_indexer(kind.geometry)) continue;  // Every GPU runs all of it.
    int32_t& heads = kind.geometry.heads;
    int32_t& kv_heads = kind.geometry.kv_heads;
    if (heads % ways != 0)
      reject("tp {} does not divide the {} heads (num_attention_heads); use a divisor", ways, heads);
    if (kv_heads % ways != 0 && ways % kv_heads != 0) {
      reject("tp {} does not suit the {} KV heads (num_key_value_heads); use a divisor or a multiple", ways,
             kv_heads);
    }
    heads /= ways;
    kv_heads = std::max(kv_heads / ways, 1);
    if (kind.geometry.index_lists > 1) field_named("index_lists").set(kind.geometry, kv_heads);
  }
  return share;
}

Stack Stack::with_layers(int32_t count) const {
  const auto others = std::ranges::count_if(kinds, std::not_fn(is_indexer), &LayerKind::geometry);
  if (others > 1)
    reject("the model has {} kinds of layer; count them with num_hidden_layers in its config", others);
  Stack stack = *this;
  const auto scaled = [&](int32_t some) { return ceil_div(some * count, kinds.front().layers); };
  for (LayerKind& kind : stack.kinds) {
    kind.indexers = scaled(kind.indexers);
    kind.shared_second_caches = 0;
    kind.layers = kind.cached_layers = scaled(kind.layers);
  }
  stack.other_indexers = scaled(other_indexers);
  stack.counted = true;
  return stack;
}

Stack Stack::stored_as(const Storage& storage) const {
  const int32_t unquantised =
      (storage.q_dtype ? storage.q_dtype : dtype) == MLA_DTYPE_FP16 ? MLA_KV_FP16 : MLA_KV_BF16;
  const int32_t kv_format = storage.kv_format.value_or(cache_format.value_or(unquantised));
  // GPUs multiply these caches in one type only, so choosing one means running the model in that type.
  const bool sets_q = kv_format == MLA_KV_BF16 || kv_format == MLA_KV_FP16 || kv_format == MLA_KV_MXFP4;
  const int32_t q_dtype = dtype && !sets_q ? *dtype : format_of(kv_format).default_q_dtype;
  Stack stack = *this;
  for (LayerKind& kind : stack.kinds) {
    kind.geometry.page_size = storage.page_size;
    if (is_indexer(kind.geometry)) continue;
    kind.geometry.kv_format = kv_format;
    kind.geometry.q_dtype = storage.q_dtype.value_or(q_dtype);
    kind.geometry.precision = storage.precision;
  }
  return stack;
}

}  // namespace mla
