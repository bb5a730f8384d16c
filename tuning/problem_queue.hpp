// The one queue of a sweep: which problem a card takes next, and how much of the budget it may spend on it.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "spec/problem.hpp"

namespace mla {

// In proportion to how long a problem takes to tune: a fixed part for set-up, and a part for the work.
double tuning_weight(const Problem& problem, bool on_cpu);

// It takes no lock.
class ProblemQueue {
 public:
  explicit ProblemQueue(size_t cards) : bound_(cards) {}

  // Items are numbered from 0 as they are added. One with a card goes to that card alone.
  void add(double weight, std::optional<size_t> card);

  std::optional<size_t> take(size_t card);
  // Without `seconds` where nothing was measured, which says nothing about the pace.
  void finish(size_t item, std::optional<double> seconds);

  // The part of the time left that a taken item may use.
  double share(size_t item) const;
  std::optional<double> seconds_left() const;

 private:
  std::vector<double> weights_;
  std::deque<size_t> open_;
  std::vector<std::deque<size_t>> bound_;  // by card
  double weight_left_ = 0;
  double weight_timed_ = 0;
  double seconds_timed_ = 0;
};

}  // namespace mla
