// Which of a database's trials count. Routes, exports, baselines, comparisons and boards all ask here.
#pragma once

#include <set>

#include "store/store.hpp"

namespace mla {

// The trials that stand for each problem of the series:
// - A renewal (--fresh) replaces a problem's earlier trials once it is finished. Until then its own count
//   only where there is no earlier winner.
// - Of each kernel, only the build that was tried last on the problem counts; and of methods, the last too.
// - A round 0 starts a candidate's record anew.
// Problems are in the order in which their counting trials began.
std::vector<History> current_trials(const Store& store, const Series& series);

// What an unfinished renewal has measured so far, by the last two of those rules.
std::vector<History> renewed_trials(const Store& store, const Series& series, int64_t begun_by);

struct KernelBuild {
  std::string kernel;
  std::string hash;

  auto operator<=>(const KernelBuild&) const = default;
};

// The builds that gave a wrong result on this device, under any label, each with where it did. A trial that
// passed when its label measured it again is forgiven.
std::map<KernelBuild, std::string> wrong_builds(const Store& store, const DeviceDescription& device);
void add_wrong_entry(const Store& store, const Run& run, const KernelBuild& build);

std::set<std::string> edge_passes(const Store& store);

// The problems that the series was asked to tune and has not come to the end of. Of the suites with one name,
// only the latest counts.
std::vector<Problem> unfinished_problems(const Store& store, const Series& series);

}  // namespace mla
