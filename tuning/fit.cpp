#include "tuning/fit.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include "kernels/catalog.hpp"
#include "tuning/candidates.hpp"
#include "tuning/objective.hpp"
#include "tuning/regions.hpp"
#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

struct Measurement {
  const History* history;
  std::vector<CandidateRecord> records;

  const Problem& problem() const { return history->problem; }
};

class Fitter {
 public:
  Fitter(const Series& series, const std::vector<History>& histories)
      : rules_(ChoiceRules::for_device(series.device)), defaults_(series.device) {
    for (const History& history : histories) {
      if (history.purpose == Purpose::kHoldout) continue;
      const Problem& problem = history.problem;
      const Measurement& measured = measurements_.emplace_back(Measurement{&history, records_of(history)});
      const GeometryKey geometry = sort_key(problem.geometry);
      if (problem.kv_capacity > 0) {
        bands_[{geometry, problem.q_len, band_of(problem.batch)}].push_back(&measured);
      } else if (history.purpose == Purpose::kDraw) {
        draws_[json_text(problem_json(problem))] = &measured;
      } else if (best_of(measured.records) != nullptr) {
        grids_[{geometry, problem.spread(), problem.q_len}][{problem.batch, problem.kv_len}] = &measured;
      }
    }
  }

  std::vector<Route> routes() {
    std::vector<Route> all;
    for (const auto& [key, grid] : grids_) {
      Choices choices;
      for (const auto& [point, shape] : grid) {
        if (std::optional<Timed> timed = choose(loads_around(*shape), rules_))
          choices[point] = std::move(*timed);
      }
      const Problem& problem = grid.begin()->second->problem();
      add_regions({problem.geometry, problem.spread(), problem.q_len, false}, choices, all);
    }
    for (const auto& [key, loads] : bands_) add_any_length(std::get<Band>(key), loads, all);
    return all;
  }

 private:
  static std::optional<Timed> choose(const std::vector<MeasuredLoad>& loads, ChoiceRules rules) {
    const CandidateRecord* chosen = choose_route(loads, rules);
    if (chosen == nullptr) return std::nullopt;
    rules.only_built_in = true;
    const CandidateRecord* native =
        is_built_in(chosen->candidate.kernel) ? nullptr : choose_route(loads, rules);
    return Timed{chosen->candidate, chosen->build(),
                 native == nullptr ? std::nullopt : std::optional(native->candidate)};
  }

  std::vector<MeasuredLoad> loads_around(const Measurement& shape) {
    std::vector<MeasuredLoad> loads{{&shape.records, defaults_.of(shape.problem()), Purpose::kShape}};
    for (const Problem& draw : draws_.empty() ? std::vector<Problem>{} : draws_around(shape.problem())) {
      const auto found = draws_.find(json_text(problem_json(draw)));
      if (found != draws_.end())
        loads.push_back({&found->second->records, loads.front().fallback, Purpose::kDraw});
    }
    return loads;
  }

  void add_any_length(Band band, const std::vector<const Measurement*>& measured,
                      std::vector<Route>& routes) {
    std::vector<MeasuredLoad> loads;
    loads.reserve(measured.size());
    Range lengths{kUnbounded, 1};
    for (const Measurement* load : measured) {
      loads.push_back({&load->records, defaults_.of(load->problem()), load->history->purpose});
      lengths = {std::min(lengths.min, load->problem().kv_len),
                 std::max(lengths.max, load->problem().kv_len)};
    }
    ChoiceRules rules = rules_;
    rules.limits_losses = true;
    const std::optional<Timed> timed = choose(loads, rules);
    if (!timed) return;
    const Problem& problem = measured.front()->problem();
    Route route{problem.geometry,        Spread::kRagged, problem.q_len,    true,
                {band.least, band.most}, {1, kUnbounded}, timed->candidate, {},
                timed->kernel_hash,      timed->native};
    // A band that agrees with the one before it joins that route.
    const auto alike = [](const Route& one) {
      return std::tie(one.geometry, one.q_len, one.any_length, one.candidate, one.kernel_hash, one.native);
    };
    if (!routes.empty() && alike(routes.back()) == alike(route) &&
        routes.back().batch.max + 1 == band.least) {
      routes.back().batch.max = band.most;
    } else {
      routes.push_back(std::move(route));
    }
    std::vector<Point>& points = routes.back().measured;
    const auto [first, last] =
        std::ranges::minmax(measured, {}, [](const Measurement* load) { return load->problem().batch; });
    for (const Point point : std::set<Point>{{first->problem().batch, MLA_ANY_LENGTH},
                                             {first->problem().batch, lengths.min},
                                             {last->problem().batch, MLA_ANY_LENGTH},
                                             {last->problem().batch, lengths.max}})
      points.push_back(point);
  }

  ChoiceRules rules_;
  Defaults defaults_;
  std::deque<Measurement> measurements_;
  std::map<std::tuple<GeometryKey, Spread, int32_t>, std::map<Point, const Measurement*>> grids_;
  std::map<std::string, const Measurement*> draws_;  // by the problem's JSON
  std::map<std::tuple<GeometryKey, int32_t, Band>, std::vector<const Measurement*>> bands_;
};

// So that a reader of the table need not work it out. Routes that stand side by side share their batches.
void cut_to_reach(std::vector<Route>& routes) {
  std::erase_if(routes, [](const Route& route) { return reach_of(route).is_empty(); });
  const auto row_of = [](const Route& route) {
    return std::tuple(sort_key(route.geometry), route.spread, route.q_len, route.any_length, route.batch.min);
  };
  std::map<decltype(row_of(routes.front())), Range> batches;
  for (const Route& route : routes) {
    const Range own = reach_of(route).batch;
    Range& all = batches.try_emplace(row_of(route), own).first->second;
    all = {std::min(all.min, own.min), std::max(all.max, own.max)};
  }
  for (Route& route : routes) {
    route.kv_len = reach_of(route).kv_len;
    route.batch = batches.at(row_of(route));
  }
}

}  // namespace

RoutingTable fit_routes(const Series& series, const std::vector<History>& histories) {
  std::vector<Route> routes = Fitter(series, histories).routes();
  cut_to_reach(routes);

  // The table names one build of each kernel, and a route any other.
  TableOrigin origin{series.label, series.device, series.mode, {}};
  for (Route& route : routes) {
    if (origin.kernel_hashes.try_emplace(route.candidate.kernel, route.kernel_hash).first->second ==
        route.kernel_hash)
      route.kernel_hash.clear();
  }
  return {std::move(origin), std::move(routes)};
}

}  // namespace mla
