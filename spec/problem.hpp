#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "spec/geometry.hpp"
#include "spec/names.hpp"

namespace mla {

// Named after the length of a batch's sequences: much the same, or not.
enum class Spread : uint8_t { kUniform, kRagged };
inline constexpr Names<Spread, 2> kSpreads{"lengths", {"uniform", "ragged"}};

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

  bool operator==(const Problem&) const = default;

  // Ragged lengths depend only on batch, kv_len and q_len, so they are the same in every run.
  std::vector<int32_t> kv_lens() const;
  int64_t total_kv_len() const;
  mla_step step() const;
  Spread spread() const;

  int64_t visible_tokens() const;
  // The least that a kernel must move: the visible cache, Q and the output.
  int64_t cache_bytes() const;
  int64_t bytes() const;
  double multiply_adds() const;

  std::string shape_text() const;  // "32 x 8192, q_len 2, ragged"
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
