#include "tuning/advice.hpp"

#include <algorithm>

#include "harness/timing/statistics.hpp"
#include "kernels/catalog.hpp"
#include "tuning/objective.hpp"

namespace mla {
namespace {

// One load under one setup. The first of the candidates that takes the shape counts.
struct LayerCall {
  size_t entry;
  std::vector<Candidate> candidates;
};

class BackendComparison {
 public:
  BackendComparison(Sweep& sweep, Engine engine, const RoutingTable& table)
      : sweep_(sweep), engine_(engine), table_(table), defaults_(sweep.device()) {}

  void add(const ServedModel& model) {
    Advice& advice = advice_.emplace_back(
        Advice{engine_, model, {}, {}, ChoiceRules::for_device(sweep_.device()).least_noise});
    for (const CacheLayout layout : model.layouts) {
      const auto allowed =
          allowed_backends(engine_, sweep_.device(), model.stack.kinds.front().geometry.op, layout);
      for (const EngineBackend* backend : allowed)
        advice.setups.push_back(
            {backend, layout, backend == allowed.front() && layout == model.layouts.front()});
      advice.setups.push_back({nullptr, layout});
    }
    std::vector<std::vector<LayerCall>>& calls = calls_.emplace_back();
    for (EngineSetup& setup : advice.setups)
      calls.push_back(setup.backend == nullptr ? our_calls(model, setup) : backend_calls(model, setup));
  }

  std::vector<Advice> run(std::vector<Outcome>& all) {
    std::vector<Sweep::Entry> entries;
    entries.reserve(problems_.size());
    for (const auto& [problem, list] : problems_) {
      entries.push_back({{problem, {}},
                         [list = list](WorkerPool&) { return list; },
                         {},
                         {},
                         Purpose::kHoldout,
                         Depth::kConfirm});
    }
    outcomes_ = sweep_.measure(entries);
    for (size_t index = 0; index < advice_.size(); ++index) add_up(advice_[index], calls_[index]);
    for (Outcome& outcome : outcomes_) {
      // No route is asked for here, so only the candidates' own failures are faults.
      if (outcome.kind == Outcome::Kind::kNoWorkingKernel) outcome.kind = Outcome::Kind::kMeasured;
      all.push_back(std::move(outcome));
    }
    return std::move(advice_);
  }

 private:
  const KernelInfo* kernel_named(const std::string& name) const {
    const auto found = std::ranges::find(sweep_.kernels(), name, &KernelInfo::name);
    return found == sweep_.kernels().end() ? nullptr : &*found;
  }

  // Setups that share a problem are timed together, on the same data.
  LayerCall enlist(const Problem& problem, std::vector<Candidate> candidates) {
    const auto [place, is_new] = places_.try_emplace(json_text(problem_json(problem)), problems_.size());
    if (is_new) problems_.emplace_back(problem, CandidateList{});
    for (const Candidate& candidate : candidates) problems_[place->second].second.add(candidate);
    return {place->second, std::move(candidates)};
  }

  std::optional<Candidate> our_candidate(const Problem& problem) {
    const Route* route = table_.find(problem.geometry, problem.step()).route;
    if (route != nullptr && is_built_in(route->candidate.kernel)) return route->candidate;
    return route != nullptr && route->native ? route->native : defaults_.of(problem);
  }

  std::vector<LayerCall> our_calls(const ServedModel& model, EngineSetup& setup) {
    setup.untimed = why_left_to_engine(engine_, sweep_.device(), model.stack, setup.layout);
    for (const auto& [kind, load] : model.loads) {
      const std::optional<Candidate> ours = our_candidate(with_layout(load, setup.layout));
      const KernelInfo* kernel = ours ? kernel_named(ours->kernel) : nullptr;
      if (kernel == nullptr || kernel->sized_by_capacity)
        setup.untimed = "no fused kernel takes these layers";
    }
    std::vector<LayerCall> calls;
    if (!setup.untimed.empty()) return calls;
    for (const auto& [kind, load] : model.loads) {
      const Problem problem = with_layout(load, setup.layout);
      calls.push_back(enlist(problem, {our_candidate(problem).value()}));
    }
    return calls;
  }

  std::vector<LayerCall> backend_calls(const ServedModel& model, EngineSetup& setup) {
    std::vector<const KernelInfo*> kernels;
    for (const std::string& name : setup.backend->kernels(setup.layout)) {
      const KernelInfo* kernel = kernels.emplace_back(kernel_named(name));
      if (kernel == nullptr || !kernel->unavailable.empty()) {
        setup.untimed = fmt::format("{}: {}", name, kernel == nullptr ? "did not load" : kernel->unavailable);
        return {};
      }
    }
    if (kernels.empty()) {
      setup.untimed = "no provider runs it as the engine does";
      return {};
    }
    setup.rounds_q = kernels.front()->precision == MLA_PRECISION_FAST;
    std::vector<LayerCall> calls;
    for (const auto& [kind, load] : model.loads) {
      Problem problem = with_layout(load, setup.layout);
      problem.geometry.precision = kernels.front()->precision;
      std::vector<Candidate> candidates;
      for (const KernelInfo* kernel : kernels) {
        ParamValues params =
            setup.backend->params == nullptr ? ParamValues{} : setup.backend->params(problem);
        for (const ParamInfo& param : kernel->params) params.try_emplace(param.name, param.min);
        candidates.push_back({kernel->name, params});
      }
      calls.push_back(enlist(problem, candidates));
    }
    return calls;
  }

  // A time that has passed validation, or else the reason why there is none.
  std::pair<double, std::string> time_of(const LayerCall& call) const {
    const Outcome& outcome = outcomes_[call.entry];
    std::string reason =
        outcome.kind == Outcome::Kind::kNoWorkingKernel ? outcome.remark : "the budget ran out";
    bool has_fault = false;
    for (const CandidateRecord& record : outcome.records) {
      if (std::ranges::count(call.candidates, record.candidate) == 0) continue;
      const std::string& kernel = record.candidate.kernel;
      const Trial* failure = record.failure();
      const bool is_wrong = !record.wrong_build.empty() || sweep_.is_outdated(record);
      if (record.is_finalist() && !is_wrong) return {record.time_us(), ""};
      if (is_wrong || (failure != nullptr && failure->status != Status::kUnsupported)) {
        reason = fmt::format("{}: {}", kernel, kStatuses.of(is_wrong ? Status::kIncorrect : failure->status));
        has_fault = true;
      } else if (failure != nullptr && !has_fault) {
        reason = fmt::format("{}: {}", kernel, failure->message);
      }
    }
    return {0, reason};
  }

  void add_up(Advice& advice, const std::vector<std::vector<LayerCall>>& calls) const {
    // By band and then by kind of layer. A load that is too large in one format counts in none.
    std::map<Advice::Steps, std::map<size_t, std::vector<size_t>>> bands;
    const std::vector<ServedModel::Load> loads = std::exchange(advice.model.loads, {});
    for (size_t index = 0; index < loads.size(); ++index) {
      const auto is_too_large = [&](const std::vector<LayerCall>& own) {
        return !own.empty() && outcomes_[own[index].entry].kind == Outcome::Kind::kTooLarge;
      };
      if (std::ranges::any_of(calls, is_too_large)) continue;
      const auto& [kind, problem] = advice.model.loads.emplace_back(loads[index]);
      bands[{problem.q_len, band_of(problem.batch)}][kind].push_back(index);
    }
    for (const auto& [steps, kinds] : bands) advice.bands.push_back(steps);
    for (size_t row = 0; row < calls.size(); ++row) {
      EngineSetup& setup = advice.setups[row];
      if (setup.untimed.empty() && bands.empty()) setup.untimed = "the loads are too large for the device";
      if (!setup.untimed.empty()) continue;
      for (const auto& [steps, kinds] : bands) {
        double& step_us = setup.step_us.emplace_back(0);
        for (const auto& [kind, indices] : kinds) {
          for (const size_t index : indices) {
            const auto [time_us, reason] = time_of(calls[row][index]);
            step_us += time_us * advice.model.stack.kinds[kind].layers / static_cast<double>(indices.size());
            if (setup.untimed.empty()) setup.untimed = reason;
          }
        }
      }
    }
    std::ranges::stable_sort(advice.setups, {}, &EngineSetup::geomean_us);
  }

  Sweep& sweep_;
  Engine engine_;
  const RoutingTable& table_;
  Defaults defaults_;
  std::vector<Advice> advice_;
  std::vector<std::vector<std::vector<LayerCall>>> calls_;  // by model, setup and load
  std::vector<std::pair<Problem, CandidateList>> problems_;
  std::map<std::string, size_t> places_;  // in problems_ and outcomes_, by the problem's JSON
  std::vector<Outcome> outcomes_;
};

const EngineSetup* fastest_among(const Advice& advice, bool with_fp8) {
  const CacheLayout usual = advice.model.layouts.front();
  const auto changes = [&](const EngineSetup& setup) {
    return std::tuple(!setup.is_default, setup.layout.kv_format != usual.kv_format, setup.backend == nullptr,
                      setup.layout.page_size != usual.page_size);
  };
  const EngineSetup* best = nullptr;
  double limit_us = INFINITY;
  for (const EngineSetup& setup : advice.setups) {
    if (!setup.untimed.empty() || (setup.layout.is_fp8() && !with_fp8)) continue;
    limit_us = std::min(limit_us, setup.geomean_us() * (1 + advice.noise));
    if (best == nullptr || (setup.geomean_us() <= limit_us && changes(setup) < changes(*best))) best = &setup;
  }
  return best;
}

}  // namespace

double EngineSetup::geomean_us() const { return untimed.empty() ? geomean(step_us) : INFINITY; }

const EngineSetup* Advice::engine_default() const {
  const auto found = std::ranges::find_if(setups, &EngineSetup::is_default);
  return found == setups.end() ? nullptr : &*found;
}

const EngineSetup* Advice::fastest() const { return fastest_among(*this, true); }
const EngineSetup* Advice::fastest_in_own_type() const { return fastest_among(*this, false); }

std::vector<Advice> advise(Sweep& sweep, const AdviceRequest& request, const RoutingTable& table,
                           std::vector<Outcome>& outcomes) {
  BackendComparison comparison(sweep, request.engine, table);
  for (const ServedModel& model : request.models) comparison.add(model);
  return comparison.run(outcomes);
}

}  // namespace mla
