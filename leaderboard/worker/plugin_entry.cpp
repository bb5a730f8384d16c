#include "leaderboard/worker/plugin_entry.hpp"

#include "dispatch/json.hpp"
#include "harness/execution.hpp"

namespace mla {
namespace {

class PluginEntry final : public LoadedEntry {
 public:
  PluginEntry(Device& device, Probes& probes, const Kernel& kernel, const Json& request)
      : probes_(probes),
        problem_(problem_from_json(request)),
        operands_(device, problem_,
                  copies_for_entry(device, problem_.cache_bytes(), request.at("for_graphs"))),
        execution_(kernel, candidate_from_json(request).params, operands_) {
    generate_distinct(operands_, probes, problem_, request.at("seed"));
    execution_.plan();
  }

  const Operands& operands() const override { return operands_; }
  std::vector<Span> input_spans(int copy) const override { return operands_.input_spans(copy); }

  void refill(const SampleRequest& wanted, int copy) override {
    operands_.refill(probes_, problem_, wanted.seed, copy, wanted.kind);
  }
  void poison() override { execution_.poison(); }
  void call(int copy) override { execution_.run(copy); }
  const void* result() override { return operands_.tensors().out.data; }
  Observed observe(const std::vector<int32_t>& sampled) const override { return execution_.observe(sampled); }

 private:
  Probes& probes_;
  Problem problem_;
  Operands operands_;
  Execution execution_;
};

}  // namespace

std::unique_ptr<LoadedEntry> make_plugin_entry(Device& device, Probes& probes, const Kernel& kernel,
                                               const Json& request) {
  return std::make_unique<PluginEntry>(device, probes, kernel, request);
}

}  // namespace mla
