#include "reports/route_quality.hpp"

#include "base/text_table.hpp"
#include "harness/timing/statistics.hpp"
#include "reports/gain_style.hpp"
#include "tuning/applied_candidate.hpp"
#include "workloads/shapes/loads.hpp"

namespace mla {
namespace {

struct BandRoute {
  const Problem& request;
  Band band = band_of(request.batch);
  const Route* route;         // null where the default runs
  std::vector<double> gains;  // over the default, on each load

  BandRoute(const RouteTrial& trial, const RoutingTable& table)
      : request(trial.request.problem), route(table.find(request.geometry, request.step()).route) {
    for (const Outcome& load : trial.outcomes) {
      const CandidateRecord* fallback = load.fallback ? find_working(load.records, *load.fallback) : nullptr;
      const CandidateRecord* routed =
          route == nullptr ? fallback : find_working(load.records, route->candidate);
      if (fallback != nullptr && routed != nullptr) gains.push_back(fallback->time_us() / routed->time_us());
    }
  }

  // The band's least batch has the most splits.
  std::string route_text(const mla_device_info& device) const {
    if (route == nullptr) return "the default";
    Problem least = request;
    least.batch = band.least;
    return apply_candidate(route->candidate, least, device).text();
  }
};

Json time_json(const CandidateRecord* record) { return record == nullptr ? Json() : Json(record->time_us()); }

}  // namespace

std::string any_length_text(const TuneResult& result) {
  constexpr size_t kGainColumn = 2;
  std::map<GeometryKey, std::pair<std::string, TextTable>> tables;
  for (const RouteTrial& trial : result.any_length) {
    const BandRoute found(trial, result.table);
    const mla_geometry& geometry = found.request.geometry;
    const auto gain = [&](double value) { return found.gains.empty() ? "-" : fmt::format("{:.2f}x", value); };
    const std::vector<double> gains = found.gains.empty() ? std::vector{1.0} : found.gains;
    tables
        .try_emplace(sort_key(geometry), geometry_text(geometry),
                     TextTable({"batch", ">q_len", ">vs no table", ">at worst", "route"}, 2))
        .first->second.second.add(
            {found.band.most == 1 ? "1" : fmt::format("{} to {}", found.band.least, found.band.most),
             std::to_string(found.request.q_len), gain(geomean(gains)), gain(std::ranges::min(gains)),
             found.route_text(result.table.origin().device.info)},
            {{kGainColumn, gain_style(geomean(gains))}});
  }
  std::string text;
  for (const auto& [key, table] : tables)
    text +=
        fmt::format("\n{}\n{}", styled(Style::kHeading, table.first + ", any length"), table.second.text());
  return text;
}

Json any_length_json(const TuneResult& result) {
  Json bands = Json::array();
  for (const RouteTrial& trial : result.any_length) {
    const BandRoute found(trial, result.table);
    bands.emplace_back(geometry_json(found.request.geometry, Detail::kAll))
        .update(Json{{"q_len", found.request.q_len},
                     {"batch_min", found.band.least},
                     {"batch_max", found.band.most},
                     {"route", found.route == nullptr ? Json() : candidate_json(found.route->candidate)},
                     {"gains_over_no_table", found.gains}});
  }
  return bands;
}

std::string regrets_text(const std::vector<Regret>& regrets) {
  std::string text;
  for (const bool any_length : {false, true}) {
    std::vector<std::string> headings{""};
    std::vector<std::vector<std::string>> rows{
        {"geomean"}, {"95th percentile"}, {"worst"}, {"worst over no table"}};
    const Regret* first = nullptr;
    for (const Regret& regret : regrets) {
      if (regret.any_length != any_length) continue;
      first = first == nullptr ? &regret : first;
      headings.push_back('>' + regret.policy);
      for (size_t row = 0; const double value :
                           {regret.geomean, regret.percentile_95, regret.worst, regret.most_behind_default})
        rows[row++].push_back(value > 0 ? fmt::format("{:.3f}", value) : "-");
    }
    if (first == nullptr) continue;
    TextTable table(headings);
    for (const std::vector<std::string>& row : rows) table.add(row);
    text += fmt::format("\nRegret on {} held-out {} (time over the best time)\n{}{} is worst at {}\n",
                        first->shapes, any_length ? "loads of any length" : "shapes", table.text(),
                        first->policy, first->worst_shape);
  }
  return text;
}

Json regrets_json(const std::vector<Regret>& regrets) {
  Json list = Json::array();
  for (const Regret& regret : regrets) {
    list.push_back({{"policy", regret.policy},
                    {"any_length", regret.any_length},
                    {"shapes", regret.shapes},
                    {"geomean", regret.geomean},
                    {"percentile_95", regret.percentile_95},
                    {"worst", regret.worst},
                    {"worst_at", regret.worst_shape},
                    {"worst_over_no_table", regret.most_behind_default}});
  }
  return list;
}

Json held_out_json(const HeldOut& load) {
  const CandidateRecord* other = load.fastest_other();
  const CandidateRecord* record = load.best();
  Json best;
  if (record != nullptr) {
    best = candidate_json(record->candidate);
    best["hinted"] = std::ranges::any_of(load.hinted, [&](const auto& one) { return &one == record; });
  }
  return {{"median_us", time_json(load.timed(load.routed.candidate))},
          {"no_table_us", time_json(load.timed(load.fallback))},
          {"best_us", time_json(record)},
          {"best", best},
          {"other_us", time_json(other)},
          {"other", other == nullptr ? Json() : candidate_json(other->candidate)}};
}

}  // namespace mla
