#pragma once

#include <filesystem>

#include "kernels/candidate.hpp"
#include "spec/spelling.hpp"
#include "workloads/models/stack.hpp"

namespace mla {

inline constexpr size_t kMostProblems = 100000;
inline constexpr size_t kMostListed = size_t{1} << 22;  // lengths of single sequences

// One entry of a workload's `kernels`.
struct KernelChoice {
  struct Sweep {
    std::vector<int32_t> values;
    std::string place;
  };

  std::string pattern;
  std::map<std::string, Sweep> sweeps;  // by parameter
  std::string place;

  // The product of the sweeps.
  std::vector<ParamValues> pins() const;
};

struct Task {
  Problem problem;
  std::vector<size_t> workloads;  // that ask for it
};

struct Suite {
  std::string name;
  std::string device;  // that it is meant for; may be empty
  std::vector<Task> tasks;
  std::vector<std::vector<KernelChoice>> kernels;  // by workload; empty means all
  std::vector<Stack> stacks;                       // the layers that the problems stand for, without repeats
  std::vector<Problem> checks;  // a contest's `tests`, on which an entry is checked and not timed
};

Suite read_suite(const std::filesystem::path& path);

std::vector<Problem> problems_of(const std::vector<Task>& tasks);

}  // namespace mla
