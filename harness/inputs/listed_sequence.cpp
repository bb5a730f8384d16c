#include "harness/inputs/listed_sequence.hpp"

#include <numeric>

#include "harness/inputs/synthetic.hpp"
#include "kernels/formats/packed.hpp"

namespace mla {
namespace {

// With a root mean square of 1. Groups of 64 columns take them in turn, from a start of the row's own, so the
// scale of another group or row is a wrong one.
constexpr std::array kGroupSizes{0.33F, 0.42F, 0.53F, 0.68F, 0.86F, 1.09F, 1.38F, 1.76F};
constexpr size_t kGroupColumns = 64;

void draw_normals(uint64_t seed, std::span<float> values) {
  const std::vector<float>& normals = normal_quantiles();
  for (size_t first = 0; first < values.size(); first += 4) {
    const uint64_t bits = mix(seed, first);
    for (size_t i = 0; i < 4; ++i) values[first + i] = normals[(bits >> (16 * i)) % kNormalCount];
  }
}

}  // namespace

float listed_cache_scale(int kv_format, int cache) {
  if (format_of(kv_format).scaling != Scaling::kPerTensor) return 1;
  return tensor_scale(kv_format, cache == 0 ? kLargestValue : 9);
}

ListedSequence::ListedSequence(const Problem& problem, uint64_t seed, int index, int32_t length)
    : geometry_(problem.geometry),
      seed_(mix(seed, index)),
      queries_(static_cast<size_t>(problem.q_len) * geometry_.heads * geometry_.qk_dim) {
  const auto entries = static_cast<double>(std::max<int64_t>(listed_entries(geometry_, length), 1));
  planted_dot_ = std::min(std::sqrt(2 * std::log(entries) * geometry_.qk_dim) + 1 / problem.sm_scale,
                          1.0 * geometry_.qk_dim);
  const size_t dim = geometry_.qk_dim;
  for (int row = 0; row < problem.q_len * geometry_.heads; ++row) {
    if (!is_flat_head(row % geometry_.heads))
      draw_normals(mix(mix(seed_, 0), row), std::span(queries_).subspan(row * dim, dim));
  }
  for (int cache = 0; cache < cache_count(geometry_); ++cache) {
    lists_.push_back(draw_lists(problem, cache, index, length));
    planted_.emplace_back();
    for (int query = 0; query < problem.q_len; ++query) plant(cache, query);
  }
}

void ListedSequence::plant(int cache, int query) {
  const EntryList& list = lists_[cache][query];
  for (size_t place = 0; place < list.size(); ++place) {
    if (list[place] < 0 || ((place + 1) % 16 >= 2 && place + 1 < list.size())) continue;
    const auto head = static_cast<int>(mix(mix(seed_, 1), place) % geometry_.heads);
    planted_[cache].emplace(list[place], query * geometry_.heads + head - (is_flat_head(head) ? 1 : 0));
  }
}

std::vector<uint16_t> ListedSequence::queries(QueryKind kind) const {
  std::vector<float> values = queries_;
  for (size_t first = 0; kind == QueryKind::kCoarse && first < values.size(); first += kBlock) {
    if (!is_flat_head(static_cast<int>(first / geometry_.qk_dim % geometry_.heads)))
      Generator::coarsen(&values[first]);
  }
  std::vector<uint16_t> codes(values.size());
  std::ranges::transform(values, codes.begin(),
                         [&](float value) { return encode_query(geometry_.q_dtype, value); });
  return codes;
}

// A planted row moves along its Q in all columns. That is the least move, so it stays a value of its own.
void ListedSequence::draw_row(int cache, int32_t entry, std::span<float> values) const {
  const uint64_t row = mix(mix(seed_, 2 + cache), entry);
  draw_normals(row, values);
  const bool has_all_sizes = values.size() >= kGroupSizes.size() * kGroupColumns;
  for (size_t column = 0; has_all_sizes && column < values.size(); ++column)
    values[column] *= kGroupSizes[(column / kGroupColumns + (row >> 8)) % kGroupSizes.size()];
  const auto planted = planted_[cache].find(entry);
  if (planted == planted_[cache].end()) return;
  const float* query = &queries_[planted->second * values.size()];
  const double dot = std::inner_product(values.begin(), values.end(), query, 0.0);
  const double norm = std::inner_product(query, query + values.size(), query, 0.0);
  const auto gain = static_cast<float>((planted_dot_ - dot) / norm);
  for (size_t column = 0; column < values.size(); ++column) values[column] += gain * query[column];
}

void ListedSequence::encode(int kv_format, int cache, int32_t entry, uint8_t* codes, uint8_t* scales) const {
  std::array<float, kMaxDim> values;
  draw_row(cache, entry, std::span(values).first(geometry_.qk_dim));
  // Unrounded, since a kernel that took every scale for a power of two would pass on the others.
  if (format_of(kv_format).scaling == Scaling::kPacked)
    return encode_packed_row(kv_format, PackedScales::kUnrounded, values.data(), codes, scales);
  const float scale = listed_cache_scale(kv_format, cache);
  for (int block = 0; block < geometry_.qk_dim / kBlock; ++block)
    encode_block(kv_format, &values.at(static_cast<size_t>(block) * kBlock), scale, block, codes, nullptr);
}

}  // namespace mla
