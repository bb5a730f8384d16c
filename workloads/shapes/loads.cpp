#include "workloads/shapes/loads.hpp"

#include <algorithm>

#include "spec/lookup.hpp"

namespace mla {
namespace {

Problem with_lengths(Problem problem, std::vector<int32_t> lengths) {
  for (int32_t& length : lengths) length = length == 0 ? 0 : std::max(length, problem.q_len);
  problem.batch = static_cast<int32_t>(lengths.size());
  problem.kv_len = std::ranges::max(lengths);
  problem.ragged = false;
  problem.each = std::move(lengths);
  return problem;
}

std::vector<int32_t> log_uniform_lengths(int32_t batch, double least, double most, Random& random) {
  std::vector<int32_t> lengths(batch);
  for (int32_t& length : lengths) length = std::max(random.log_uniform(std::min(least, most), most), 1);
  return lengths;
}

std::vector<int32_t> with_one_of(int32_t length, std::vector<int32_t> lengths, Random& random) {
  lengths[random.below(static_cast<int32_t>(lengths.size()))] = length;
  return lengths;
}

// As vLLM and SGLang capture them: 1, 2, 4, and then multiples of 8.
int32_t graph_batch(Band band, double share) {
  const double wanted = band.least * std::pow(1.0 * band.most / band.least, share);
  if (wanted < 8) return 1 << std::lround(std::log2(wanted));
  return std::min(round_up(static_cast<int32_t>(std::lround(wanted)), 8), band.most);
}

std::vector<int32_t> lengths_of_kind(LoadKind kind, int32_t batch, double longest, Random& random) {
  const auto between = [&](double least, double most) {
    return log_uniform_lengths(batch, least, std::min(most, longest), random);
  };
  switch (kind) {
    case LoadKind::kSkewed:
      return with_one_of(between(longest / 4, longest).front(), between(32, 512), random);
    case LoadKind::kShort:
      return between(64, 1024);
    case LoadKind::kLong:
      return between(longest / 4, longest);
    case LoadKind::kEven: {
      std::vector<int32_t> lengths(batch, between(512, 8192).front());
      return lengths;
    }
    case LoadKind::kRagged:
      return between(128, 32768);
    case LoadKind::kPadded:
      break;
  }
  std::vector<int32_t> lengths = between(256, 8192);
  std::fill(lengths.end() - static_cast<int32_t>(batch * (0.2 + 0.3 * random.unit())), lengths.end(), 0);
  return lengths;
}

// Past these sizes a call only takes longer, in proportion.
Problem load_of_kind(const Problem& request, LoadKind kind, int32_t batch, bool on_cpu, Random& random) {
  const double most_bytes = on_cpu ? 0x1p26 : 0x1.8p30;
  const double most_multiply_adds = on_cpu ? 1e9 : 2e11;
  const int32_t longest = request.each.empty() ? request.kv_len : request.kv_capacity;
  Problem load = with_lengths(request, lengths_of_kind(kind, batch, longest, random));
  const auto bytes = static_cast<double>(load.total_kv_len() * token_bytes(load.geometry));
  const double scale = std::min({1.0, most_bytes / bytes, most_multiply_adds / load.multiply_adds()});
  for (int32_t& length : load.each) length = static_cast<int32_t>(std::ceil(length * scale));
  return with_lengths(load, load.each);
}

}  // namespace

std::vector<Problem> draws_around(const Problem& shape) {
  constexpr int kDraws = 4;
  constexpr double kReach = mla_routes::kReach;
  // A large shape is known to fit the device, and a larger one is not.
  const bool may_grow = shape.cache_bytes() < (int64_t{1} << 26);
  Random random(mix(mix(shape.batch, shape.kv_len), shape.q_len));
  std::vector<Problem> draws;
  for (int index = 0; index < kDraws; ++index) {
    Problem draw = shape;
    draw.batch = std::clamp(random.log_uniform(shape.batch / kReach, shape.batch * kReach), 1, kMaxBatch);
    const double most = shape.kv_len * (may_grow ? kReach : std::min(kReach, 1.0 * shape.batch / draw.batch));
    draw.kv_len =
        std::clamp(random.log_uniform(shape.kv_len / kReach, std::min<double>(most, MLA_MAX_KV_LEN)),
                   shape.q_len, MLA_MAX_KV_LEN);
    draw.each.clear();
    draw.ragged = shape.spread() == Spread::kRagged;
    // The second is as uneven as the route serves: one long sequence among short ones, or a mean of 80%.
    if (index == 1) {
      const auto others =
          draw.ragged ? log_uniform_lengths(draw.batch, draw.kv_len / 64.0, draw.kv_len / 16.0, random)
                      : log_uniform_lengths(draw.batch, 0.62 * draw.kv_len, draw.kv_len, random);
      draw = with_lengths(draw, with_one_of(draw.kv_len, others, random));
    }
    draws.push_back(std::move(draw));
  }
  return draws;
}

Band band_of(int32_t batch) {
  if (batch == 1) return {1, 1};
  Band band{2, 8};
  while (band.most < batch) band = {band.most + 1, 4 * band.most};
  return band;
}

std::vector<Problem> any_length_loads(const Problem& request, bool on_cpu) {
  // By kind, where in the band. Each end has a light load and a heavy one near it.
  constexpr std::array<double, kLoadKinds> kShares{0.6, 1, 0.8, 0.2, 0.4, 0};
  const Band band = band_of(request.batch);
  std::vector<Problem> loads;
  for (int kind = 0; kind < kLoadKinds; ++kind) {
    Random random(mix(mix(band.most, request.q_len), kind));
    loads.push_back(load_of_kind(request, static_cast<LoadKind>(kind), graph_batch(band, kShares.at(kind)),
                                 on_cpu, random));
  }
  return loads;
}

Problem draw_load(const Problem& request, bool on_cpu, Random& random) {
  const auto kind = static_cast<LoadKind>(random.below(kLoadKinds));
  return load_of_kind(request, kind, graph_batch(band_of(request.batch), random.unit()), on_cpu, random);
}

}  // namespace mla
