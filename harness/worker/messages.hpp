// What the parent and a worker say to each other, beyond dispatch/json.hpp. It is never stored.
#pragma once

#include "dispatch/json.hpp"
#include "harness/timing/timer.hpp"
#include "harness/verify/judge.hpp"
#include "kernels/kernel.hpp"

namespace mla {

struct ParamInfo {
  std::string name;
  std::string help;
  int32_t min;
  int32_t max;
};

// What the parent knows of a kernel, whose code it may not load.
struct KernelInfo {
  std::string name;
  std::string hash;
  mla_backend backend;
  mla_precision precision;
  bool sized_by_capacity;
  std::vector<ParamInfo> params;
  std::string unavailable;  // the reason; empty if it can run
  std::vector<std::string> features;
  bool in_python = false;
  // It stands for a Python file that failed to load. The names of its kernels are unknown.
  bool is_stand_in = false;

  bool matches(const std::string& pattern) const { return is_stand_in || kernel_matches(pattern, name); }
};

KernelInfo describe_kernel(const Kernel& kernel);  // leaves `unavailable` empty
Json kernel_json(const KernelInfo& kernel);
KernelInfo kernel_from_json(const Json& object);

Json step_json(const mla_step& step);
mla_step step_from_json(const Json& values);

Json observed_json(const Observed& observed);
Observed observed_from_json(const Json& object);

}  // namespace mla
