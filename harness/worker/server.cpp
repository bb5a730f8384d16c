#include "harness/worker/server.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>

#include "harness/backends.hpp"
#include "harness/execution.hpp"
#include "harness/worker/process.hpp"
#include "harness/worker/profiling.hpp"
#include "kernels/catalog.hpp"

namespace mla {
namespace {

class Server : WorkerState {
 public:
  Json answer(const Json& request, const RequestHandlers& more) {
    static const std::map<std::string, Json (Server::*)(const Json&)> handlers{
        {"open", &Server::open},           {"propose", &Server::propose}, {"load", &Server::load},
        {"load_case", &Server::load_case}, {"check", &Server::check},     {"edge", &Server::edge},
        {"time", &Server::time},           {"floor", &Server::floor},     {"unload", &Server::unload},
        {"profile", &Server::profile},     {"prepare", &Server::prepare}};
    const std::string action = request.at("do");
    if (guest) guest->begin_request(request);
    return more.contains(action) ? more.at(action)(*this, request) : (this->*handlers.at(action))(request);
  }

 private:
  Json open(const Json& request) {
    const std::string plugin = request.at("plugin");
    kernels = plugin.empty() ? built_in_kernels() : load_plugin(plugin);
    device = open_backend(request.at("backend"), request.at("index"));
    probes = make_probes(*device);
    Json described = Json::array();
    for (const Kernel& kernel : kernels) {
      KernelInfo info = describe_kernel(kernel);
      info.unavailable = kernel.unavailable(device->info()).value_or("");
      described.push_back(kernel_json(info));
    }
    return {{"device", device_json(device->description())},
            {"kernels", described},
            {"graph_method", method_version(device->description(), Mode::kGraph)}};
  }

  Json propose(const Json& request) {
    const mla_config config{device->info(), geometry_from_json(request), step_from_json(request.at("step"))};
    const auto proposal =
        kernel_of(request).propose(config, candidate_from_json(request).params, request.at("exhaustive"));
    Json candidates = Json::array();
    for (const Candidate& candidate : proposal.candidates) candidates.push_back(candidate_json(candidate));
    return {{"candidates", candidates}, {"refusal", proposal.refusal}};
  }

  Json prepare(const Json& request) {
    kernel_of(request).prepare(device->info());
    return Json::object();
  }

  Json load(const Json& request) {
    const Problem problem = problem_from_json(request);
    const Mode mode = kModes.parse(request.at("mode").get<std::string>());
    other_operands.reset();
    if (!operands || problem != problem_ || mode != mode_) {
      unload(request);
      operands.emplace(*device, problem, copies_needed(problem.cache_bytes(), device->info(), mode));
      problem_ = problem;
      mode_ = mode;
    }
    operands->generate(*probes, problem, request.at("seed"));
    request.at("sampled").get_to(sampled_);
    extent_ = request.value("only_sampled", false) ? Extent::kSampled : Extent::kWhole;
    return Json::object();
  }

  // It fails if the device is in a state of error.
  Json unload(const Json& /*request*/) {
    device->synchronize();
    operands.reset();
    other_operands.reset();
    if (guest) guest->free_memory();
    return Json::object();
  }

  Json observe(const Execution& execution, const std::vector<int32_t>& sampled, Extent extent) const {
    const bool has_lse = !guest || guest->deliver();
    Observed observed = execution.observe(sampled, extent);
    if (!has_lse) observed.lse.clear();
    return observed_json(observed);
  }

  Json load_case(const Json& request) {
    problem_.reset();
    operands.emplace(*device, read_case(request.at("path").get<std::string>()));
    sampled_.clear();
    extent_ = Extent::kWhole;
    return Json::object();
  }

  Json run_once(const Json& request, const Operands& given, const std::vector<int32_t>& sampled,
                Extent extent) const {
    const Execution execution(kernel_of(request), candidate_from_json(request).params, given);
    execution.plan();
    execution.poison();
    execution.run(0, request.at("coarse") ? QueryKind::kCoarse : QueryKind::kNormal);
    return observe(execution, sampled, extent);
  }

  Json check(const Json& request) { return run_once(request, operands.value(), sampled_, extent_); }

  // On operands of its own, so that the problem at hand stays loaded.
  Json edge(const Json& request) {
    const Problem problem = problem_from_json(request);
    Operands own(*device, problem, 1);
    own.generate(*probes, problem, request.at("seed"));
    own.present(kIndexForms.parse(request.at("form").get<std::string>()), step_from_json(request.at("step")));
    return run_once(request, own, request.at("sampled"), Extent::kWhole);
  }

  // Returns what the timed calls wrote too, so that a kernel cannot be right only when it is checked.
  Json time(const Json& request) {
    const Json& sampling = request.at("sampling");
    const Execution execution(kernel_of(request), candidate_from_json(request).params, operands.value());
    const Clock::time_point start = Clock::now();
    execution.plan();
    const int most_calls = timer().calls_per_sample(mode_, operands->copies()) * sampling.at(1).get<int>();
    for (int copy = 0; guest && copy < std::min(operands->copies(), most_calls); ++copy) execution.run(copy);
    const double warm_up_us = 1e6 * seconds_since(start);
    const double plan_us = timer().time_once_per_step([&] { execution.plan(); });
    execution.poison();
    const Timing timing = timer().time(mode_, operands->copies(), [&](int copy) { execution.run(copy); },
                                       {sampling.at(0), sampling.at(1), sampling.at(2), sampling.at(3)});
    const Clocks clocks = device->clocks();
    Json reply = observe(execution, sampled_, extent_);
    reply["warm_up_us"] = warm_up_us;
    reply["samples_us"] = timing.samples_us;
    reply["calls_per_sample"] = timing.calls_per_sample;
    reply["plan_us"] = plan_us;
    reply["clocks"] = {clocks.core_mhz, clocks.memory_mhz, clocks.throttle_flags};
    return reply;
  }

  Json floor(const Json& /*request*/) {
    constexpr Sampling kSampling{.least = 2, .most = 5, .budget_us = 5000};
    const size_t cache_bytes = problem_.value().cache_bytes();
    double best_us = INFINITY;
    for (int way = 0; way < probes->read_ways(); ++way) {
      const auto read = [&](int copy) { operands->read_as_floor(*probes, copy, cache_bytes, way); };
      best_us = std::min(
          best_us, std::ranges::min(timer().time(mode_, operands->copies(), read, kSampling).samples_us));
    }
    return {{"floor_us", best_us}};
  }

  Json profile(const Json& request) { return answer_profile_request(*this, request); }

  std::optional<Problem> problem_;
  Mode mode_ = Mode::kGraph;
  std::vector<int32_t> sampled_;
  Extent extent_ = Extent::kWhole;
};

}  // namespace

const Kernel& WorkerState::kernel_of(const Json& request) const {
  const Kernel* kernel = find_kernel(kernels, request.at("kernel").get<std::string>());
  if (kernel == nullptr) fail(MLA_ERROR_UNSUPPORTED, "there is no such kernel");
  return *kernel;
}

Timer& WorkerState::timer() { return made_timer ? *made_timer : made_timer.emplace(*device, *probes); }

void serve_requests(const std::function<Json(const Json&)>& answer) {
  // If the parent died before this line, the first read finds the socket closed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "mla-tune-worker");
  const rlimit no_core{0, 0};  // A crash is an ordinary result here, and the cache is gigabytes.
  setrlimit(RLIMIT_CORE, &no_core);
  fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC);
  static_cast<void>(std::setvbuf(stdout, nullptr, _IOLBF, 0));  // Last words must not die in a buffer.

  Channel channel(kWorkerSocket);
  while (const std::optional<Json> request = channel.receive()) {
    Json reply = Json::object();
    std::string message;
    const mla_status status = catch_errors(
        [&] {
          if (request->at("do") != kGreeting) reply = answer(*request);
        },
        [&](const char* text) { message = text; });
    if (!channel.send(status == MLA_OK ? reply
                                       : Json{{"error", static_cast<int>(status)}, {"message", message}}))
      break;
  }
}

int serve_as_worker(const RequestHandlers& more) {
  Server server;
  serve_requests([&](const Json& request) { return server.answer(request, more); });
  return 0;
}

}  // namespace mla
