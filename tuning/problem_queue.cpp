#include "tuning/problem_queue.hpp"

#include <algorithm>

namespace mla {

double tuning_weight(const Problem& problem, bool on_cpu) {
  return 1 + problem.multiply_adds() / (on_cpu ? 5e8 : 1e10);
}

void ProblemQueue::add(double weight, std::optional<size_t> card) {
  (card ? bound_.at(*card) : open_).push_back(weights_.size());
  weights_.push_back(weight);
  weight_left_ += weight;
}

std::optional<size_t> ProblemQueue::take(size_t card) {
  std::deque<size_t>& queue = bound_.at(card).empty() ? open_ : bound_.at(card);
  if (queue.empty()) return std::nullopt;
  const size_t item = queue.front();
  queue.pop_front();
  return item;
}

void ProblemQueue::finish(size_t item, std::optional<double> seconds) {
  weight_left_ -= weights_[item];
  if (!seconds) return;
  weight_timed_ += weights_[item];
  seconds_timed_ += *seconds;
}

double ProblemQueue::share(size_t item) const {
  const double weight = static_cast<double>(bound_.size()) * weights_[item];
  return weight / std::max(weight_left_, weight);
}

std::optional<double> ProblemQueue::seconds_left() const {
  if (weight_timed_ == 0) return std::nullopt;
  return weight_left_ * seconds_timed_ / weight_timed_ / static_cast<double>(bound_.size());
}

}  // namespace mla
