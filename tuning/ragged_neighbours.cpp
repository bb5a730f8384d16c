#include "tuning/ragged_neighbours.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/timing/statistics.hpp"
#include "kernels/kernel.hpp"

namespace mla {
namespace {

constexpr double kClearLead = 1.1;
constexpr double kMostLuck = 1.2;  // A greater loss is no accident of the draw.

double handicapped_us(const Problem& problem, const CandidateRecord& record) {
  return record.time_us() * handicap(problem, record.candidate);
}

// The values from half to twice the middle. Many are thinned evenly, so that a dense grid costs no more for
// each point.
std::vector<int32_t> within_factor_two(const std::vector<int32_t>& ascending, double middle) {
  constexpr ptrdiff_t kMost = 5;
  const auto first = std::ranges::lower_bound(ascending, middle / 2);
  const ptrdiff_t count = std::ranges::upper_bound(ascending, middle * 2) - first;
  if (count <= kMost) return {first, first + count};
  std::vector<int32_t> values(kMost);
  for (ptrdiff_t i = 0; i < kMost; ++i) values[i] = first[i * (count - 1) / (kMost - 1)];
  return values;
}

}  // namespace

double handicap(const Problem& problem, const Candidate& candidate) {
  const bool depends_on_draw =
      problem.batch > 1 && kernel_matches("splitk", candidate.kernel) && problem.spread() == Spread::kRagged;
  return depends_on_draw ? kClearLead : 1;
}

RaggedNeighbours::RaggedNeighbours(const std::vector<Measured>& grid) {
  for (const Measured& measured : grid) {
    const auto finalist_us = [&](const CandidateRecord& record) {
      return record.is_finalist() ? handicapped_us(*measured.problem, record) : INFINITY;
    };
    const CandidateRecord& winner = *std::ranges::min_element(*measured.records, {}, finalist_us);
    shapes_[{measured.problem->batch, measured.problem->kv_len}] = {
        measured, &winner, finalist_us(winner), kMostLuck * best_of(*measured.records)->time_us()};
  }
  for (const auto& [point, shape] : shapes_) lengths_[point.batch].push_back(point.kv_len);
  for (const auto& [batch, lengths] : lengths_) batches_.push_back(batch);
}

std::vector<const RaggedNeighbours::Shape*> RaggedNeighbours::around(Point point) const {
  std::vector<const Shape*> nearby{&shapes_.at(point)};
  if (nearby.front()->problem->spread() != Spread::kRagged) return nearby;
  for (const int32_t batch : within_factor_two(batches_, point.batch)) {
    const double as_many_tokens = 1.0 * point.batch * point.kv_len / batch;
    for (const int32_t length : within_factor_two(lengths_.at(batch), as_many_tokens)) {
      if (Point{batch, length} != point) nearby.push_back(&shapes_.at({batch, length}));
    }
  }
  return nearby;
}

double RaggedNeighbours::slowdown(Point point, const CandidateRecord& record) const {
  const Shape& own = shapes_.at(point);
  if (!record.is_finalist() || record.time_us() > own.limit_us) return INFINITY;
  // A candidate gains nothing by having been left out somewhere.
  const double untried = std::max(handicapped_us(*own.problem, record) / own.winner_us, kClearLead);
  std::vector<double> slowdowns;
  for (const Shape* shape : around(point)) {
    const CandidateRecord* there = find_working(*shape->records, record.candidate);
    slowdowns.push_back(there == nullptr ? untried
                                         : handicapped_us(*shape->problem, *there) / shape->winner_us);
  }
  return geomean(slowdowns);
}

std::vector<Candidate> RaggedNeighbours::challengers(Point point) const {
  const Shape& own = shapes_.at(point);
  std::set<Candidate> found;
  for (const Shape* shape : around(point)) {
    const CandidateRecord* here = find_working(*own.records, shape->winner->candidate);
    if (here != nullptr && !here->is_finalist() && here->time_us() <= own.limit_us)
      found.insert(here->candidate);
  }
  return {found.begin(), found.end()};
}

}  // namespace mla
