#include "workloads/traces/step_lengths.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/random.hpp"

namespace mla {

StepLengths::StepLengths(std::istream& input, const std::string& source, const TraceFormat& format) {
  std::unordered_map<int32_t, int64_t> changes;  // in the count of requests that pass through a length
  scan_lengths(input, source, format, [&](int32_t prompt_tokens, int32_t output_tokens) {
    ++changes[prompt_tokens + 1];
    --changes[prompt_tokens + output_tokens + 1];
  });
  for (const auto& [length, change] : changes) runs_.push_back({length, change, 0});
  std::ranges::sort(runs_, {}, &Run::length);
  for (size_t index = 1; index < runs_.size(); ++index) {
    const Run& before = runs_[index - 1];
    runs_[index].requests += before.requests;
    runs_[index].steps_before = before.steps_before + before.requests * (runs_[index].length - before.length);
  }
}

std::vector<int32_t> StepLengths::draw(int32_t batch, uint64_t seed) const {
  const int64_t steps = runs_.back().steps_before;
  Random random(mix(seed, batch));
  std::vector<int32_t> lengths;
  for (int32_t band = 0; band < batch; ++band) {
    const double share = (band + random.unit()) / batch;
    const int64_t step = std::min(static_cast<int64_t>(share * static_cast<double>(steps)), steps - 1);
    const Run& run = *std::prev(std::ranges::upper_bound(runs_, step, {}, &Run::steps_before));
    lengths.push_back(run.length + static_cast<int32_t>((step - run.steps_before) / run.requests));
  }
  random.shuffle(lengths);
  return lengths;
}

}  // namespace mla
