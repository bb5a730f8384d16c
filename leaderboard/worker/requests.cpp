#include "leaderboard/worker/requests.hpp"

#include "leaderboard/worker/nvrtc.hpp"
#include "leaderboard/worker/plugin_entry.hpp"

namespace mla {
namespace {

// In a worker, so that a deadline covers it.
Json compile_request(WorkerState& /*worker*/, const Json& request) {
  return {{"ptx", compile_with_nvrtc(request.at("source").get<std::string>(), request.at("options"))}};
}

Json load_request(WorkerState& worker, const Json& request) {
  worker.operands.reset();
  worker.other_operands.reset();
  Timer& timer = worker.timer();
  worker.other_operands = std::make_shared<EntryTimer>(
      timer, make_plugin_entry(*worker.device, *worker.probes, worker.kernel_of(request), request));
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
