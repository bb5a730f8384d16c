// The fields of a workload that lead to other files: `model` with `model_family`, `tp` and `layers`, and
// `lengths.trace`.
#pragma once

#include "workloads/shapes/workload.hpp"
#include "workloads/traces/step_lengths.hpp"

namespace mla {

// Makes stacks of the geometries that a workload's other fields give.
class StackSource {
 public:
  explicit StackSource(const Fields& fields);

  // One for each model and tp.
  std::vector<Stack> stacks_of(const Problem& given) const;

 private:
  const Fields& fields_;
  std::vector<Stack> models_;
  std::vector<int32_t> tps_{1};
};

struct TraceSource {
  StepLengths lengths;
  std::vector<uint64_t> seeds;  // one for each batch to draw
};

TraceSource read_trace_source(const YamlValue& lengths);

}  // namespace mla
