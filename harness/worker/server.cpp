#include "harness/worker/server.hpp"
#include "harness/backends.hpp"

#include "harness/entries/nvrtc.hpp"
#include "harness/entries/plugin_contestant.hpp"
#include "harness/execution.hpp"
#include "harness/worker/messages.hpp"
#include "harness/worker/serve.hpp"
#include "kernels/catalog.hpp"

namespace mla {
namespace {

class Server {
 public:
  Json answer(const Json& request) {
    static const std::map<std::string, Json (Server::*)(const Json&)> handlers{
        {"open", &Server::open},           {"propose", &Server::propose}, {"load", &Server::load},
        {"load_case", &Server::load_case}, {"check", &Server::check},     {"time", &Server::time},
        {"floor", &Server::floor},         {"stage", &Server::stage},     {"perform", &Server::perform},
        {"compile", &Server::compile},     {"edge", &Server::edge}};
    return (this->*handlers.at(request.at("do")))(request);
  }

 private:
  Json open(const Json& request) {
    const std::string plugin = request.at("plugin");
    kernels_ = plugin.empty() ? built_in_kernels() : load_plugin(plugin);
    device_ = open_backend(request.at("backend"), request.at("index"));
    probes_ = make_probes(*device_);
    Json kernels = Json::array();
    for (const Kernel& kernel : kernels_) {
      KernelInfo info = describe_kernel(kernel);
      info.unavailable = kernel.unavailable(device_->info()).value_or("");
      kernels.push_back(kernel_json(info));
    }
    return {{"device", device_json(device_->description())}, {"kernels", kernels}};
  }

  const Kernel& kernel_of(const Json& request) const {
    const Kernel* kernel = find_kernel(kernels_, request.at("kernel").get<std::string>());
    if (kernel == nullptr) fail(MLA_ERROR_UNSUPPORTED, "there is no such kernel");
    return *kernel;
  }

  Json propose(const Json& request) {
    const mla_config config{device_->info(), geometry_from_json(request), step_from_json(request.at("step"))};
    const auto proposal =
        kernel_of(request).propose(config, candidate_from_json(request).params, request.at("exhaustive"));
    Json candidates = Json::array();
    for (const Candidate& candidate : proposal.candidates) candidates.push_back(candidate_json(candidate));
    return {{"candidates", candidates}, {"refusal", proposal.refusal}};
  }

  Json load(const Json& request) {
    const Problem problem = problem_from_json(request);
    const Mode mode = kModes.parse(request.at("mode").get<std::string>());
    stage_.reset();
    if (!timer_) timer_.emplace(*device_, *probes_);
    if (!operands_ || problem != problem_ || mode != mode_) {
      operands_.reset();
      operands_.emplace(*device_, problem, copies_needed(problem.cache_bytes(), device_->info(), mode));
      problem_ = problem;
      mode_ = mode;
    }
    operands_->generate(*probes_, problem, request.at("seed"));
    request.at("sampled").get_to(sampled_);
    return Json::object();
  }

  Json load_case(const Json& request) {
    problem_.reset();
    operands_.emplace(*device_, read_case(request.at("path").get<std::string>()));
    sampled_.clear();
    return Json::object();
  }

  Json run_once(const Json& request, const Operands& operands, const std::vector<int32_t>& sampled) const {
    const Execution execution(kernel_of(request), candidate_from_json(request).params, operands);
    execution.plan();
    execution.poison();
    execution.run(0, request.at("coarse") ? QueryKind::kCoarse : QueryKind::kNormal);
    return observed_json(execution.observe(sampled));
  }

  Json check(const Json& request) { return run_once(request, operands_.value(), sampled_); }

  // On operands of its own, so that the problem at hand stays loaded.
  Json edge(const Json& request) {
    const Problem problem = problem_from_json(request);
    Operands operands(*device_, problem, 1);
    operands.generate(*probes_, problem, request.at("seed"));
    operands.present(kIndexForms.parse(request.at("form").get<std::string>()),
                     step_from_json(request.at("step")));
    return run_once(request, operands, request.at("sampled"));
  }

  // Returns what the timed calls wrote too, so that a kernel cannot be right only when it is checked.
  Json time(const Json& request) {
    const Execution execution(kernel_of(request), candidate_from_json(request).params, operands_.value());
    execution.plan();
    const double plan_us = timer_->time_once_per_step([&] { execution.plan(); });
    execution.poison();
    const Timing timing = timer_->time(
        mode_, operands_->copies(), [&](int copy) { execution.run(copy); },
        sampling_from_json(request.at("sampling")));
    const Clocks clocks = device_->clocks();
    Json reply = observed_json(execution.observe(sampled_));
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
    for (int way = 0; way < probes_->read_ways(); ++way) {
      const auto read = [&](int copy) { probes_->read(operands_->floor_spans(copy, cache_bytes), way); };
      best_us = std::min(
          best_us, std::ranges::min(timer_->time(mode_, operands_->copies(), read, kSampling).samples_us));
    }
    return {{"floor_us", best_us}};
  }

  Json stage(const Json& request) {
    operands_.reset();
    stage_.reset();
    if (!timer_) timer_.emplace(*device_, *probes_);
    stage_.emplace(*timer_, make_plugin_contestant(*device_, *probes_, kernel_of(request), request));
    return Json::object();
  }

  Json perform(const Json& request) { return stage_.value().perform(request); }

  // Here, so that a deadline covers it.
  Json compile(const Json& request) {
    return {{"ptx", compile_with_nvrtc(request.at("source").get<std::string>(), request.at("options"))}};
  }

  std::vector<Kernel> kernels_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Probes> probes_;
  std::optional<Timer> timer_;
  std::optional<Operands> operands_;
  std::optional<Stage> stage_;
  std::optional<Problem> problem_;
  Mode mode_ = Mode::kGraph;
  std::vector<int32_t> sampled_;
};

}  // namespace

int serve_as_worker() {
  Server server;
  serve_requests([&](const Json& request) { return server.answer(request); });
  return 0;
}

}  // namespace mla
