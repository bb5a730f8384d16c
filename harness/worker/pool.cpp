#include "harness/worker/pool.hpp"

#include "base/files.hpp"
#include "spec/spelling.hpp"

namespace mla {
namespace {

constexpr double kStartTimeoutS = 120;
constexpr double kProposeTimeoutS = 20;
constexpr double kFirstCallAllowanceS = 600;

}  // namespace

bool is_python_file(const std::filesystem::path& plugin) { return lower_case(plugin.extension()) == ".py"; }

WorkerPool::WorkerPool(PoolOptions options) : options_(std::move(options)) {
  const Launch launch = Launch::of_worker(options_.program);
  const Json opened = start(seats_.emplace_back(Seat{"", launch, nullptr, {}}));
  device_ = device_from_json(opened.at("device"));
  graph_method_ = opened.value("graph_method", 1);
  // A replacement must not settle for another.
  if (options_.backend == "auto" || options_.backend == "gpu")
    options_.backend = kBackends.of(device_.info.backend);
  seat_kernels(opened);
  for (const std::string& plugin : options_.plugins) {
    try {
      is_python_file(plugin) ? admit_python(plugin) : static_cast<void>(admit(plugin, launch));
    } catch (const WorkerFailure& failure) {
      if (failure.status() == MLA_ERROR_INVALID_ARGUMENT) throw;
      reject("{}: not a usable plugin: {}", plugin, failure.what());
    }
  }
  if (options_.peers) admit_python("");
}

// No file means the peers. A failure to load becomes that of every trial of a stand-in.
void WorkerPool::admit_python(const std::string& file) {
  const std::string content = file.empty() ? "" : read_file(file, size_t{64} << 20);
  Seat& seat = seats_.emplace_back(Seat{file, options_.python, nullptr, {}, true, {}});
  try {
    const Json opened = start(seat);
    seat_kernels(opened);
    sources_.merge(opened.value("sources", decltype(sources_)()));
  } catch (const WorkerFailure& failure) {
    if (failure.status() == MLA_ERROR_INVALID_ARGUMENT) reject("{}", failure.what());
    if (failure.status() == MLA_ERROR_IO)
      fail(MLA_ERROR_DEVICE, "{}: {}; see --python", seat.launch.command.front(), failure.what());
    const bool declined = failure.trial_status() == Status::kUnsupported;
    seat.load_failure.emplace(declined ? Status::kLaunchError : failure.trial_status(), MLA_ERROR_DEVICE,
                              fmt::format("{}{}", kLoadFailure, failure.what()));
    const std::string name = file.empty() ? "peers" : std::filesystem::path(file).filename().string();
    seat_by_kernel_[name] = seats_.size() - 1;
    kernels_.push_back({.name = name,
                        .hash = content_hash(content),
                        .backend = static_cast<mla_backend>(device_.info.backend),
                        .in_python = true,
                        .is_stand_in = true});
  }
}

const WorkerFailure* WorkerPool::load_failure(const std::string& kernel) const {
  const std::optional<WorkerFailure>& failure = seats_[seat_by_kernel_.at(kernel)].load_failure;
  return failure ? &*failure : nullptr;
}

std::vector<KernelInfo> WorkerPool::admit(const std::string& entry, const Launch& launch) {
  return seat_kernels(start(seats_.emplace_back(Seat{entry, launch, nullptr, {}})));
}

// Those of the newest seat.
std::vector<KernelInfo> WorkerPool::seat_kernels(const Json& opened) {
  std::vector<KernelInfo> added;
  for (const Json& entry : opened.at("kernels")) {
    const KernelInfo& kernel = added.emplace_back(kernel_from_json(entry));
    if (!seat_by_kernel_.emplace(kernel.name, seats_.size() - 1).second)
      reject("{}: another plugin has a kernel named {}; rename one", seats_.back().plugin, kernel.name);
    kernels_.push_back(kernel);
  }
  return added;
}

Json WorkerPool::start(Seat& seat) const {
  auto process = std::make_unique<WorkerProcess>(seat.launch);
  try {
    process->ask({{"do", kGreeting}}, kStartTimeoutS);
  } catch (const WorkerFailure& failure) {  // No outside code has run yet.
    fail(MLA_ERROR_DEVICE, "{} does not start a worker: {}", seat.launch.command.front(), failure.what());
  }
  Json opened = process->ask({{"do", "open"},
                              {"backend", options_.backend},
                              {"index", options_.device_index},
                              {"plugin", seat.plugin}},
                             seat.launch.open_timeout_s);
  seat.process = std::move(process);
  seat.called.clear();
  return opened;
}

const KernelInfo* WorkerPool::find(const std::string& kernel) const {
  const auto found = std::ranges::find(kernels_, kernel, &KernelInfo::name);
  return found == kernels_.end() ? nullptr : &*found;
}

WorkerPool::Seat& WorkerPool::seat_of(const std::string& kernel) {
  const auto found = seat_by_kernel_.find(kernel);
  return seats_[found == seat_by_kernel_.end() ? 0 : found->second];
}

Kernel::Proposal WorkerPool::propose(const KernelInfo& kernel, const mla_geometry& geometry,
                                     const mla_step& step, const ParamValues& pinned, bool exhaustive) {
  if (kernel.is_stand_in) return {{{kernel.name, {}}}, {}};
  Json request{{"do", "propose"}, {"step", step_json(step)}, {"exhaustive", exhaustive}};
  request.update(geometry_json(geometry));
  request.update(candidate_json({kernel.name, pinned}));
  for (int attempt = 0;; ++attempt) {
    try {
      const Json reply = ask(kernel.name, request, kProposeTimeoutS);
      Kernel::Proposal proposal{{}, reply.at("refusal")};
      for (const Json& candidate : reply.at("candidates"))
        proposal.candidates.push_back(candidate_from_json(candidate));
      return proposal;
    } catch (const WorkerFailure& failure) {
      if (!std::string_view(failure.what()).starts_with(kKilledMessage))
        return {{}, fmt::format("failed to propose candidates: {}", failure.what())};
      // A refusal would silently leave the kernel out of this problem's race.
      if (attempt > 0) throw;
    }
  }
}

void WorkerPool::load(const std::string& kernel, const Json& request, double timeout_s) {
  Seat& seat = seat_of(kernel);
  if (seat.loaded == request) return;
  seat.loaded = nullptr;
  try {
    ask(kernel, request, timeout_s);
  } catch (const WorkerFailure& failure) {
    if (failure.trial_status() != Status::kOutOfMemory || seats_.size() == 1) throw;
    for (Seat& other : seats_) unload(other);  // Each holds operands of its own.
    ask(kernel, request, timeout_s);
  }
  seat.loaded = request;
}

// A worker that is unfit for more is stopped.
void WorkerPool::unload(Seat& seat) {
  seat.loaded = nullptr;
  try {
    if (seat.process) seat.process->ask({{"do", "unload"}}, kProposeTimeoutS);
  } catch (const WorkerFailure&) {
    seat.process.reset();
  }
}

Json WorkerPool::ask(const std::string& kernel, const Json& request, double timeout_s) {
  Seat& seat = seat_of(kernel);
  if (seat.load_failure) throw WorkerFailure(*seat.load_failure);
  try {
    if (!seat.process) start(seat);
  } catch (const WorkerFailure& failure) {
    fail(MLA_ERROR_DEVICE, "cannot replace a failed worker: {}", failure.what());
  }
  try {
    return seat.process->ask(request, timeout_s);
  } catch (const WorkerFailure& failure) {
    // A GPU error may be sticky, and only a new process clears it.
    if (failure.trial_status() != Status::kUnsupported && failure.trial_status() != Status::kOutOfMemory)
      replace_worker(kernel);
    throw;
  }
}

// A driver compiles PTX, and a BLAS library loads its kernels, as late as in the first call. A plugin's calls
// get no allowance for that, since they may hang. It has `prepare` instead.
Json WorkerPool::call(const std::string& kernel, const Json& request, double timeout_s) {
  Seat& seat = seat_of(kernel);
  if (seat.process && seat.called.contains(kernel)) return ask(kernel, request, timeout_s);
  const bool built_in = &seat == &seats_.front();
  if (!built_in && !find(kernel)->in_python)
    ask(kernel, {{"do", "prepare"}, {"kernel", kernel}}, seat.launch.open_timeout_s);
  Json reply = ask(kernel, request, timeout_s + (built_in ? kFirstCallAllowanceS : 0));
  seat.called.insert(kernel);
  return reply;
}

void WorkerPool::replace_worker(const std::string& kernel) {
  Seat& seat = seat_of(kernel);
  if (!seat.recovers) seat.process.reset();
  unload(seat);
}

}  // namespace mla
