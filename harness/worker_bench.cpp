#include "harness/worker_bench.hpp"

#include "harness/inputs/synthetic.hpp"
#include "harness/verify/explain.hpp"
#include "harness/verify/reference.hpp"
#include "kernels/formats/format.hpp"

namespace mla {
namespace {

Json ask_to(WorkerPool& pool, const char* action, const Candidate& candidate, const Json& details,
            double timeout_s) {
  Json request = candidate_json(candidate);
  request["do"] = action;
  request.update(details);
  return pool.call(candidate.kernel, request, timeout_s);
}

// Records what goes wrong with a worker, or with its reply, as the trial's status.
template <typename Body>
Trial contain(WorkerPool& pool, const Candidate& candidate, Body&& body) {
  Trial trial{.candidate = candidate};
  const KernelInfo* kernel = pool.find(candidate.kernel);
  if (kernel == nullptr) {
    trial.status = Status::kUnsupported;
    trial.message = "there is no such kernel";
    return trial;
  }
  trial.kernel_hash = kernel->hash;
  trial.serves_any_length = !kernel->sized_by_capacity;
  try {
    body(trial);
    if (trial.status == Status::kIncorrect) pool.replace_worker(candidate.kernel);
  } catch (const WorkerFailure& failure) {
    trial.status = failure.trial_status();
    trial.message = failure.what();
  } catch (const Json::exception& error) {
    pool.replace_worker(candidate.kernel);
    trial.status = Status::kCrashed;
    trial.message = fmt::format("the worker's reply is malformed: {}", error.what());
  }
  return trial;
}

bool record(Trial& trial, const Verdict& verdict) {
  trial.rel_error = std::max(trial.rel_error.value_or(0), verdict.rel_error);
  trial.lse_error = std::max(trial.lse_error.value_or(0), verdict.lse_error);
  trial.message = verdict.fault;
  if (!verdict.passed()) trial.status = Status::kIncorrect;
  return verdict.passed();
}

}  // namespace

WorkerBench::WorkerBench(WorkerPool& pool, Problem problem, BenchOptions options)
    : pool_(pool), problem_(std::move(problem)), options_(std::move(options)) {}

uint64_t WorkerBench::seed_of(bool new_data) const { return mix(options_.seed, new_data ? 1 : 0); }

// Some twenty calls of a kernel that is a hundred times slower than a good one.
double WorkerBench::default_timeout_s() const {
  const bool on_cpu = pool_.device().info.backend == MLA_BACKEND_CPU;
  return 20 + problem_.multiply_adds() / (on_cpu ? 1e8 : 2e10);
}

// A Python kernel may compile when it meets a shape.
double WorkerBench::timeout_s_for(const std::string& kernel) const {
  constexpr double kCompileAllowanceS = 280;
  return options_.timeout_s.value_or(default_timeout_s() +
                                     (pool_.find(kernel)->in_python ? kCompileAllowanceS : 0));
}

std::vector<int32_t> WorkerBench::sampled(bool new_data) const {
  return sample_sequences(problem_, seed_of(new_data), options_.trusted ? 0 : kMostSampled);
}

void WorkerBench::load(const std::string& kernel, bool new_data) {
  Json request = problem_json(problem_);
  request.update(Json{{"do", "load"},
                      {"mode", kModes.of(options_.mode)},
                      {"seed", seed_of(new_data)},
                      {"sampled", sampled(new_data)},
                      {"only_sampled", options_.trusted.has_value()}});
  pool_.load(kernel, request, 3 * default_timeout_s());
}

// In the built-in worker, which no plugin can reach. A failure here is the machine's and no candidate's.
double WorkerBench::floor_us(bool new_data) {
  for (int attempt = 0; !floor_us_; ++attempt) {
    try {
      load("", new_data);
      floor_us_ = pool_.ask("", {{"do", "floor"}}, default_timeout_s()).at("floor_us");
    } catch (const WorkerFailure& failure) {
      const bool worker_was_lost = failure.trial_status() == Status::kCrashed;
      if (attempt > 0 || !worker_was_lost) throw Error(failure.status(), failure.what());
    }
  }
  return floor_us_.value();
}

double WorkerBench::retimed_floor_us(bool new_data) {
  const double last_us = floor_us(new_data);
  floor_us_.reset();
  return floor_us_.emplace(std::min(last_us, floor_us(new_data)));
}

const Expected& WorkerBench::expected(bool new_data, QueryKind kind) {
  const auto [entry, is_new] = expected_.try_emplace({new_data, kind});
  if (is_new) {
    const uint64_t seed = seed_of(new_data);
    entry->second = expected_of(problem_, seed, sampled(new_data), kind);
    if (!format_loss_ && kind == QueryKind::kNormal && !is_indexer(problem_.geometry))
      format_loss_ = format_loss(problem_, seed, entry->second);
  }
  return entry->second;
}

// It is left empty where that kernel fails, which its own trial then shows.
void WorkerBench::learn_trusted_result() {
  Expected& result = trusted_result_.emplace();
  const Candidate& trusted = options_.trusted.value();
  try {
    load("", false);
    const Observed observed =
        observed_from_json(ask_to(pool_, "check", trusted, {{"coarse", false}}, default_timeout_s()));
    for (const uint16_t code : observed.out)
      result.out.push_back(decode_half(output_dtype(problem_.geometry), code));
    result.lse.assign(observed.lse.begin(), observed.lse.end());
  } catch (const WorkerFailure& failure) {
    if (failure.trial_status() == Status::kOutOfMemory) throw Error(failure.status(), failure.what());
  }
}

bool WorkerBench::judge_call(Trial& trial, const GeneratedCall& call, const Observed& observed,
                             const Expected& wanted) {
  const bool exact = pool_.find(trial.candidate.kernel)->precision == MLA_PRECISION_EXACT;
  const Gate& gate = gate_for(!exact, call.kind);
  const Verdict verdict = judge(problem_.geometry, observed, wanted, gate);
  if (record(trial, verdict)) return true;
  trial.message = explain(call, {observed, wanted, gate, verdict});
  if (options_.wrong_cases)
    trial.message += options_.wrong_cases->save(call, trial.candidate, pool_.device());
  return false;
}

bool WorkerBench::judge_reply(Trial& trial, const Json& reply, bool new_data, QueryKind kind) {
  const bool exact = pool_.find(trial.candidate.kernel)->precision == MLA_PRECISION_EXACT;
  const Gate& gate = gate_for(!exact, kind);
  const Observed observed = observed_from_json(reply);
  if (trusted_result_ && !new_data && kind == QueryKind::kNormal &&
      judge(problem_.geometry, observed, *trusted_result_, gate).passed())
    return true;
  GeneratedCall call{problem_, seed_of(new_data), sampled(new_data), kind};
  if (reply.contains("samples_us")) call.timed_in = options_.mode;
  return judge_call(trial, call, observed, expected(new_data, kind));
}

void WorkerBench::run(Trial& trial, const Effort& effort) {
  const Candidate& candidate = trial.candidate;
  const double timeout_s = timeout_s_for(candidate.kernel);
  const auto passes = [&](QueryKind kind) {
    const Json reply = ask_to(pool_, "check", candidate, {{"coarse", kind == QueryKind::kCoarse}}, timeout_s);
    return judge_reply(trial, reply, effort.new_data, kind);
  };
  load(candidate.kernel, effort.new_data);
  if (effort.validate) {
    const bool fast = pool_.find(candidate.kernel)->precision == MLA_PRECISION_FAST;
    if (!passes(QueryKind::kNormal) || (fast && !passes(QueryKind::kCoarse))) return;
  }

  const auto& [least, most, budget_us, give_up_us] = effort.sampling;
  const Clock::time_point start = Clock::now();
  const Json reply =
      ask_to(pool_, "time", candidate, {{"sampling", {least, most, budget_us, give_up_us}}}, timeout_s);
  const double compiling_us =
      pool_.find(candidate.kernel)->in_python ? reply.at("warm_up_us").get<double>() : 0;
  const double wall_us = 1e6 * seconds_since(start) - compiling_us;
  if (!judge_reply(trial, reply, effort.new_data, QueryKind::kNormal)) {
    trial.message = "when timed, " + trial.message;
    return;
  }
  const Json& clocks = reply.at("clocks");
  trial.clocks = {clocks.at(0), clocks.at(1), clocks.at(2)};
  trial.plan_us = reply.at("plan_us").get<double>();
  accept_samples(trial, {reply.at("samples_us"), reply.at("calls_per_sample")}, wall_us,
                 [&] { return retimed_floor_us(effort.new_data); });
}

Trial WorkerBench::measure(const Candidate& candidate, const Effort& effort) {
  // Two right choices of an indexer may differ.
  if (options_.trusted && !trusted_result_ && !is_indexer(problem_.geometry)) learn_trusted_result();
  const std::optional<double> floor =
      options_.trusted ? std::nullopt : std::optional(floor_us(effort.new_data));
  return contain(pool_, candidate, [&](Trial& trial) {
    trial.floor_us = floor;
    run(trial, effort);
    trial.format_loss = format_loss_;
  });
}

// False where the kernel refuses the step, as it would refuse libmla.
bool WorkerBench::run_edge(Trial& trial, const EdgeCall& call) {
  const bool exact = pool_.find(trial.candidate.kernel)->precision == MLA_PRECISION_EXACT;
  // The gate for a normal Q is so wide at precision `fast` that a lost token would pass it.
  const QueryKind kind = exact ? QueryKind::kNormal : QueryKind::kCoarse;
  const std::vector<int32_t> sampled = sample_sequences(call.problem, options_.seed);
  Json details = problem_json(call.problem);
  Expected& expected = expected_at_edges_[json_text(details) + (exact ? "" : "coarse")];
  details.update(Json{{"step", step_json(call.step)},
                      {"form", kIndexForms.of(call.form)},
                      {"seed", options_.seed},
                      {"sampled", sampled},
                      {"coarse", !exact}});
  try {
    const Json reply = ask_to(pool_, "edge", trial.candidate, details, timeout_s_for(trial.candidate.kernel));
    if (expected.lse.empty() && expected.rankings.empty())
      expected = expected_of(call.problem, options_.seed, sampled, kind);
    if (!judge_call(trial, {call.problem, options_.seed, sampled, kind, {}, call.step, call.form},
                    observed_from_json(reply), expected))
      trial.message = fmt::format("on {}, {}", call.text(), trial.message);
    return true;
  } catch (const WorkerFailure& failure) {
    if (failure.trial_status() == Status::kUnsupported) return false;
    throw failure.reworded(fmt::format("{} (on {})", failure.what(), call.text()));
  }
}

Trial WorkerBench::check_edges(const Candidate& candidate) {
  return contain(pool_, candidate, [&](Trial& trial) {
    bool refused = false;
    for (const EdgeCall& call : edge_calls(problem_)) {
      if (trial.status == Status::kOk && !run_edge(trial, call) && call.step.q_len == problem_.q_len)
        refused = true;
    }
    for (const EdgeCall& call : refused ? edge_calls_within(problem_) : std::vector<EdgeCall>{}) {
      if (trial.status == Status::kOk) run_edge(trial, call);
    }
  });
}

Trial check_case(WorkerPool& pool, const std::filesystem::path& path, const Case& data,
                 const Candidate& candidate, double timeout_s) {
  return contain(pool, candidate, [&](Trial& trial) {
    pool.load(candidate.kernel, {{"do", "load_case"}, {"path", path.string()}}, timeout_s);
    const Json reply = ask_to(pool, "check", candidate, {{"coarse", false}}, timeout_s);
    const Observed observed = observed_from_json(reply);
    const Gate& gate =
        gate_for(pool.find(candidate.kernel)->precision == MLA_PRECISION_FAST, QueryKind::kNormal);
    const Verdict verdict = judge(data.geometry, observed, data.expected, gate);
    if (!record(trial, verdict)) trial.message = explain(data, {observed, data.expected, gate, verdict});
  });
}

Trial check_case(WorkerPool& pool, const GeneratedCall& call, const Expected& expected,
                 const Candidate& candidate, double timeout_s) {
  return contain(pool, candidate, [&](Trial& trial) {
    record(trial, replay_call(pool, call, expected, candidate, timeout_s));
  });
}

}  // namespace mla
