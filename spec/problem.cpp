#include "spec/problem.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.hpp"
#include "spec/fields.hpp"
#include "spec/lookup.hpp"
#include "spec/mask.hpp"

namespace mla {
namespace {

Json fields_json(const Problem& problem, std::span<const Field> fields, Detail detail) {
  Json object = Json::object();
  for (const Field& field : fields) {
    const double value = field.get(problem);
    if (!field.is_number()) {
      object[field.name] =
          problem.each.empty() ? Json(kSpreads.of(problem.spread())) : Json{{"each", problem.each}};
    } else if (detail == Detail::kAll || field.always_stored || value != field.default_value) {
      object[field.name] = field.to_json(value);
    }
  }
  return object;
}

Problem fields_from_json(const Json& object, std::span<const Field> fields) {
  Problem problem;
  for (const Field& field : fields) {
    if (field.is_number() && (field.always_stored || object.contains(field.name)))
      field.set(problem, field.from_json(object.at(field.name)));
  }
  return problem;
}

int64_t entries_in_lists(const Problem& problem) {
  int64_t entries = 0;
  for (const int32_t length : problem.kv_lens()) {
    for (int later = 0; later < std::min(problem.q_len, length); ++later)
      entries += listed_entries(problem.geometry, length - later);
  }
  return entries;
}

int64_t rows_seen_by_any(const Problem& problem, int32_t length) {
  const mla_geometry& geometry = problem.geometry;
  if (is_indexer(geometry)) return stored_rows(geometry, length);
  if (const int32_t block = geometry.index_block; block > 0) {  // The newest, which may be a part, is listed.
    const int32_t blocks = ceil_div(length, block);
    return length - int64_t{block} * (blocks - problem.of_blocks().distinct_entries(0, blocks));
  }
  if (!is_sparse(geometry)) return Mask::of_generated(geometry, length, problem.q_len).of_any().count();
  int64_t entries = 0;
  for (int cache = 0; cache < cache_count(geometry); ++cache)
    entries += problem.distinct_entries(cache, length);
  return entries;
}

}  // namespace

std::vector<int32_t> Problem::kv_lens() const {
  if (!each.empty()) return each;
  std::vector<int32_t> lengths(batch, kv_len);
  if (!ragged) return lengths;
  Random random(mix(batch, kv_len));
  for (int32_t& length : lengths) length = std::max(random.log_uniform(kv_len / 16.0, kv_len), q_len);
  lengths[random.below(batch)] = kv_len;
  return lengths;
}

int64_t Problem::total_kv_len() const {
  const std::vector<int32_t> lengths = kv_lens();
  return std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
}

mla_step Problem::step() const {
  if (kv_capacity > 0) return {.batch = batch, .q_len = q_len, .kv_capacity = kv_capacity};
  return {.batch = batch,
          .q_len = q_len,
          .kv_capacity = kv_len,
          .max_kv_len = kv_len,
          .total_kv_len = total_kv_len()};
}

Spread Problem::spread() const {
  if (each.empty()) return ragged ? Spread::kRagged : Spread::kUniform;
  return 100 * total_kv_len() < int64_t{mla_routes::kRaggedPercent} * batch * kv_len ? Spread::kRagged
                                                                                     : Spread::kUniform;
}

int32_t Problem::unshared_entries() const {
  return lists == kClusteredLists ? geometry.topk / 4 : geometry.topk;
}

int32_t Problem::distinct_entries(int cache, int32_t length) const {
  const CacheUse use = CacheUse::of(geometry, cache);
  const int64_t most = use.window > 0 ? int64_t{use.window} + q_len - 1
                       : use.topk > 0 ? use.topk + int64_t{unshared_entries()} * (q_len - 1)
                                      : length;
  return static_cast<int32_t>(std::min<int64_t>(use.entries(length), most));
}

Problem Problem::of_blocks() const {
  Problem blocks{.q_len = q_len, .lists = lists};
  blocks.geometry.topk = geometry.topk / geometry.index_block;
  return blocks;
}

int64_t Problem::visible_tokens() const {
  int64_t tokens = 0;
  for (const int32_t length : kv_lens()) tokens += rows_seen_by_any(*this, length);
  return tokens;
}

int64_t Problem::cache_bytes() const { return visible_tokens() * token_bytes(geometry); }

int64_t Problem::bytes() const {
  const int64_t list_bytes = is_sparse(geometry) ? 4 * entries_in_lists(*this) : 0;
  const int64_t output_bytes =
      is_indexer(geometry) ? int64_t{8} * geometry.topk : int64_t{2} * geometry.heads * geometry.v_dim;
  return cache_bytes() + list_bytes +
         int64_t{batch} * q_len *
             (output_bytes + int64_t{query_bytes(geometry)} * geometry.heads * geometry.qk_dim);
}

double Problem::multiply_adds() const {
  const int64_t scores = has_lists(geometry) ? entries_in_lists(*this) : visible_tokens() * q_len;
  return static_cast<double>(scores) * geometry.heads *
         (geometry.qk_dim + (is_indexer(geometry) ? 1 : geometry.v_dim));
}

std::string Problem::shape_text() const {
  return fmt::format("{} x {}{}{}{}{}", batch, kv_len, q_len > 1 ? fmt::format(", q_len {}", q_len) : "",
                     ragged         ? ", ragged"
                     : each.empty() ? ""
                                    : ", listed",
                     kv_capacity > 0 ? fmt::format(", capacity {}", kv_capacity) : "", lists_text());
}

std::string Problem::lists_text() const {
  return lists != kClusteredLists ? fmt::format(", {} lists", kListPatterns.of(lists)) : "";
}

std::string Problem::text() const { return fmt::format("{}, {}", geometry_text(geometry), shape_text()); }

Json geometry_json(const mla_geometry& geometry, Detail detail) {
  return fields_json({.geometry = geometry}, geometry_fields(), detail);
}

Json problem_json(const Problem& problem, Detail detail) {
  return fields_json(problem, all_fields(), detail);
}

mla_geometry geometry_from_json(const Json& object) {
  return fields_from_json(object, geometry_fields()).geometry;
}

Problem problem_from_json(const Json& object) {
  Problem problem = fields_from_json(object, all_fields());
  check_geometry_is_valid(problem.geometry);
  const Json& lengths = object.at("lengths");
  problem.ragged = lengths == "ragged";
  if (lengths.is_object()) lengths.at("each").get_to(problem.each);
  return problem;
}

}  // namespace mla
