#include "harness/bench.hpp"

#include <numeric>

#include "harness/timing/statistics.hpp"

namespace mla {
namespace {

// The floor is a measurement and no strict bound.
constexpr double kLeastShareOfFloor = 0.8;

// Setting up, flushing and reading results back take time too, so the outside clock is a loose bound.
constexpr double kWallFactor = 20;
constexpr double kWallAllowanceUs = 10e6;

bool beats_floor(const std::vector<double>& samples, std::optional<double> floor_us) {
  return floor_us && !samples.empty() && median(samples) < kLeastShareOfFloor * *floor_us;
}

std::string doubt(const std::vector<double>& samples, double calls, std::optional<double> floor_us,
                  double wall_us) {
  if (samples.empty()) return "the timer gave no usable sample";
  const double claimed_us = calls * std::accumulate(samples.begin(), samples.end(), 0.0);
  if (claimed_us > 1.05 * wall_us || wall_us > kWallFactor * claimed_us + kWallAllowanceUs) {
    return fmt::format("the worker reported {:.0f} us of work, but took {:.0f} us", claimed_us, wall_us);
  }
  if (beats_floor(samples, floor_us)) {
    return fmt::format("{:.2f} us is faster than its bytes can be read ({:.2f} us)", median(samples),
                       floor_us.value());
  }
  return {};
}

}  // namespace

void accept_samples(Trial& trial, const Timing& timing, double wall_us,
                    const std::function<double()>& retimed_floor_us) {
  std::vector<double> samples = timing.samples_us;
  std::erase_if(samples, [](double sample) { return !std::isfinite(sample) || sample <= 0; });
  if (beats_floor(samples, trial.floor_us)) trial.floor_us = retimed_floor_us();
  trial.message = doubt(samples, timing.calls_per_sample, trial.floor_us, wall_us);
  if (trial.message.empty()) {
    trial.samples_us = std::move(samples);
  } else {
    trial.status = Status::kUnstable;
  }
}

}  // namespace mla
