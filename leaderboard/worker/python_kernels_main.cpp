// The part of libmla-entry.so that makes a Python process an ordinary worker, whose kernels are Python's.
#include <deque>

#include "harness/worker/server.hpp"
#include "kernels/catalog.hpp"
#include "leaderboard/worker/python_host.hpp"

namespace mla {
namespace {

// What a descriptor points into.
struct PythonKernel {
  Json described;
  std::vector<mla_param> params;
};

// A descriptor's functions have no context, and each request is about one kernel.
struct Session {
  PythonHost host;
  std::deque<PythonKernel> kernels;
  const PythonKernel* at_hand = nullptr;
};
Session* session = nullptr;

// Every combination of the listed values.
void offer_grid(const mla_config* /*config*/, int32_t /*exhaustive*/, mla_candidate_sink sink,
                void* context) {
  constexpr size_t kMostOffers = 4096;
  std::vector<std::vector<int32_t>> offers(1);
  for (const Json& param : session->at_hand->described.at("params")) {
    for (const std::vector<int32_t>& start : std::exchange(offers, {})) {
      for (const int32_t value : param.at("values")) offers.emplace_back(start).push_back(value);
    }
    if (offers.size() > kMostOffers) reject("TUNE gives it more than {} combinations", kMostOffers);
  }
  for (const std::vector<int32_t>& offer : offers) sink(context, offer.data());
}

// It declines when it is planned or run, since finding out may mean compiling.
mla_status accept(const mla_config* /*config*/, mla_reason* /*reason*/) { return MLA_OK; }

// These two throw, as a reason has no room for a traceback.
mla_status plan_in_python(const mla_config* config, const mla_sequences* sequences,
                          const mla_workspace* /*workspace*/, void* /*stream*/, mla_reason* /*reason*/) {
  const std::array<const void*, 3> parts{&config->geometry, &config->step, sequences};
  session->host.ask("plan", address(&parts));
  return MLA_OK;
}

mla_status run_in_python(const mla_config* /*config*/, const mla_sequences* /*sequences*/,
                         const mla_tensors* tensors, const mla_workspace* /*workspace*/, void* /*stream*/,
                         mla_reason* /*reason*/) {
  session->host.ask("run", address(tensors));
  return MLA_OK;
}

const char* text_at(const Json& object, const char* key) {
  return object.at(key).get_ref<const std::string&>().c_str();
}

Kernel make_kernel(PythonKernel& kernel, mla_backend backend) {
  const Json& described = kernel.described;
  for (const Json& param : described.at("params"))
    kernel.params.push_back({text_at(param, "name"), text_at(param, "help"), 0, param.at("max")});
  const mla_kernel descriptor{.abi_version = MLA_KERNEL_ABI_VERSION,
                              .flags = described.at("sized_by_capacity") ? MLA_KERNEL_SIZED_BY_CAPACITY : 0,
                              .name = text_at(described, "name"),
                              .backend = backend,
                              .precision = kPrecisions.parse(text_at(described, "precision")),
                              .params = kernel.params.data(),
                              .param_count = static_cast<int32_t>(kernel.params.size()),
                              .candidates = offer_grid,
                              .supports = accept,
                              .plan = plan_in_python,
                              .run = run_in_python,
                              .features = text_at(described, "features")};
  check_descriptor(descriptor);
  return {descriptor, described.at("hash")};
}

void begin_request(const Json& request) {
  const auto is_meant = [name = request.value("kernel", "")](const PythonKernel& kernel) {
    return kernel.described.at("name") == name;
  };
  const auto found = std::ranges::find_if(session->kernels, is_meant);
  session->at_hand = found == session->kernels.end() ? nullptr : &*found;
  session->host.ask("begin_request", 0, json_text(request));
}

Json open_kernels(WorkerState& worker, const Json& request) {
  worker.device = open_hosted_device(session->host, request);
  worker.probes = make_probes(*worker.device);
  Json reply = parse_json(static_cast<const char*>(session->host.ask_address("list_kernels")));
  for (Json& described : reply.at("kernels")) {
    PythonKernel& kernel = session->kernels.emplace_back(PythonKernel{described, {}});
    const auto backend = static_cast<mla_backend>(worker.device->info().backend);
    KernelInfo info = describe_kernel(worker.kernels.emplace_back(make_kernel(kernel, backend)));
    info.unavailable = described.at("unavailable");
    info.in_python = true;
    described = kernel_json(info);
  }
  worker.guest = {.begin_request = begin_request,
                  .deliver = [] { return session->host.ask("deliver") != 0; },
                  .free_memory = [] { session->host.ask("clear"); }};
  return reply;
}

}  // namespace
}  // namespace mla

extern "C" MLA_EXPORT void mla_serve_python_kernels(mla::PythonCallback callback) {
  static mla::Session only{mla::PythonHost(callback), {}};
  mla::session = &only;
  mla::serve_as_worker({{"open", mla::open_kernels}});
}
