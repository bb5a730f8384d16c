#include "leaderboard/worker/requests.hpp"

#include "harness/execution.hpp"
#include "leaderboard/worker/entry_timer.hpp"
#include "leaderboard/worker/nvrtc.hpp"

namespace mla {
namespace {

// The kernel with the parameters and on the problem of a request `load_entry`.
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
  const void* result() override { return operands_.output(); }
  Observed observe(const std::vector<int32_t>& sampled) const override { return execution_.observe(sampled); }

 private:
  Probes& probes_;
  Problem problem_;
  Operands operands_;
  Execution execution_;
};

// In a worker, so that a deadline covers it.
Json compile_request(WorkerState& /*worker*/, const Json& request) {
  return {{"ptx", compile_with_nvrtc(request.at("source").get<std::string>(), request.at("options"))}};
}

Json load_request(WorkerState& worker, const Json& request) {
  worker.operands.reset();
  worker.other_operands.reset();
  Timer& timer = worker.timer();
  worker.other_operands = std::make_shared<EntryTimer>(
      timer,
      std::make_unique<PluginEntry>(*worker.device, *worker.probes, worker.kernel_of(request), request));
  return Json::object();
}

Json sample_request(WorkerState& worker, const Json& request) {
  if (!worker.other_operands) fail(MLA_ERROR_INTERNAL, "no entry is loaded");
  return static_cast<EntryTimer*>(worker.other_operands.get())->run_sample(request);
}

}  // namespace

const RequestHandlers& entry_requests() {
  static const RequestHandlers handlers{
      {"compile", compile_request}, {"load_entry", load_request}, {"run_sample", sample_request}};
  return handlers;
}

}  // namespace mla
