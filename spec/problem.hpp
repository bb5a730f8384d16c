#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "spec/geometry.hpp"
#include "spec/names.hpp"
#include "spec/sparsity.hpp"

namespace mla {

// Named after the length of a batch's sequences: much the same, or not.
enum class Spread : uint8_t { kUniform, kRagged };
inline constexpr Names<Spread, 2> kSpreads{"lengths", {"uniform", "ragged"}};

// How a sparse problem's lists are drawn: see harness/inputs/list_patterns.hpp. A field holds it as a number.
enum ListPattern : uint8_t { kClusteredLists, kUniformLists, kIrregularLists };
inline constexpr Names<ListPattern, 3> kListPatterns{"lists", {"clustered", "uniform", "irregular"}};

// One decode call to be measured.
struct Problem {
  mla_geometry geometry = default_geometry();
  double sm_scale = 1.0 / 24;
  int32_t batch = 1;
  int32_t kv_len = 1;  // of the longest sequence
  int32_t q_len = 1;
  bool ragged = false;
  std::vector<int32_t> each;  // the lengths, where they are listed
  int32_t kv_capacity = 0;    // Unless it is 0, the kernel is told only this, and nothing of the lengths.
  int32_t lists = kClusteredLists;

  bool operator==(const Problem&) const = default;

  // Ragged lengths depend only on batch, kv_len and q_len, so they are the same in every run.
  std::vector<int32_t> kv_lens() const;
  int64_t total_kv_len() const;
  mla_step step() const;
  Spread spread() const;

  // Of a sparse problem's `topk` entries, those that a new token does not share with its sequence's others.
  int32_t unshared_entries() const;
  // The entries of a cache that some new token of a sequence of this length lists.
  int32_t distinct_entries(int cache, int32_t length) const;
  // With index_block: the sparse problem whose entries stand for its blocks.
  Problem of_blocks() const;

  int64_t visible_tokens() const;
  // The least that a kernel must move: the visible cache, Q, the output and any lists.
  int64_t cache_bytes() const;
  int64_t bytes() const;
  double multiply_adds() const;

  std::string shape_text() const;  // "32 x 8192, q_len 2, ragged"
  std::string lists_text() const;  // ", uniform lists", or nothing for the default
  std::string text() const;
};

// What is stored, keyed or checksummed leaves out the later fields that are at their defaults.
enum class Detail : uint8_t { kStored, kAll };

// Keyed as a shape file is.
Json geometry_json(const mla_geometry& geometry, Detail detail = Detail::kStored);
Json problem_json(const Problem& problem, Detail detail = Detail::kStored);

// Both reject a value beyond its field's limits.
mla_geometry geometry_from_json(const Json& object);
Problem problem_from_json(const Json& object);

}  // namespace mla
