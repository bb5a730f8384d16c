#include "harness/trial.hpp"

#include "base/files.hpp"
#include "harness/timing/statistics.hpp"

namespace mla {

std::optional<double> Trial::median_us() const {
  return samples_us.empty() ? std::nullopt : std::optional(median(samples_us));
}

std::string trial_key(const Problem& problem, const Candidate& candidate, const std::string& kernel_hash,
                      const DeviceDescription& device, Mode mode) {
  return content_hash(fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}", json_text(problem_json(problem)),
                                  candidate.text(), kernel_hash, device.fingerprint(), device.driver,
                                  kModes.of(mode), method_version(device, mode)));
}

}  // namespace mla
