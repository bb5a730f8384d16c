// One kernel's way through a suite.
#pragma once

#include "harness/worker/pool.hpp"
#include "harness/wrong_cases.hpp"
#include "store/current.hpp"
#include "store/entries.hpp"
#include "tuning/kernel_choices.hpp"

namespace mla {

struct AttemptOptions {
  Mode mode = Mode::kGraph;
  std::optional<double> timeout_s;  // for one request; by default it grows with the problem
  bool exhaustive = false;
  std::shared_ptr<WrongCases> wrong_cases;  // null saves none
  std::function<void(const std::string& what, size_t done, size_t total)> progress = [](auto&&...) {};
};

struct Attempt {
  Mode mode;                                      // cold where it cannot be captured
  std::vector<EntryRecord> records;               // one for each format that it ranks under, or its rejection
  std::vector<std::pair<Problem, Trial>> trials;  // an accepted plugin's sweep, from which it may win routes
  std::optional<KernelBuild> wrong_build;         // a plugin that was rejected for a wrong result

  bool accepted() const { return records.front().status == Status::kOk; }
};

// `entry` has the name and the origin for the records.
Attempt attempt_suite(WorkerPool& pool, const KernelInfo& kernel, const Suite& suite,
                      const EntryRecord& entry, const AttemptOptions& options);

}  // namespace mla
