#include "reports/page/rivals.hpp"

#include "tuning/applied_candidate.hpp"

namespace mla {
namespace {

// Loads for any length have no finals, so there every time counts.
bool has_fair_time(const CandidateRecord& record, const Problem& problem) {
  return problem.kv_capacity > 0 ? record.works() : record.is_finalist();
}

Json best_peer_times(const std::vector<CandidateRecord>& records, const Problem& problem) {
  Json times = Json::object();
  for (const CandidateRecord& record : records) {
    const std::string& kernel = record.candidate.kernel;
    if (has_fair_time(record, problem) && !is_project_kernel(kernel))
      times[kernel] = std::min(record.time_us(), times.value(kernel, record.time_us()));
  }
  return times;
}

}  // namespace

Rivals::Rivals(const Series& series, const std::vector<History>& histories) : defaults_(series.device) {
  for (const History& history : histories) {
    if (history.purpose == Purpose::kHoldout && history.problem.geometry.precision == MLA_PRECISION_FAST)
      inexact_[json_text(problem_json(history.problem))] = &history;
  }
}

Json Rivals::times_on(const History& history, const std::vector<CandidateRecord>& records) {
  const Problem& problem = history.problem;
  Json times{{"peers_us", best_peer_times(records, problem)}};
  const std::optional<Candidate> fallback = defaults_.of(problem);
  const CandidateRecord* usual = fallback ? find_working(records, *fallback) : nullptr;
  if (usual != nullptr && has_fair_time(*usual, problem)) times["no_table_us"] = usual->time_us();

  Problem twin = problem;
  twin.geometry.precision = MLA_PRECISION_FAST;
  if (const auto found = inexact_.find(json_text(problem_json(twin)));
      twin != problem && found != inexact_.end())
    times["inexact_peers_us"] = best_peer_times(records_of(*found->second), twin);
  return times;
}

}  // namespace mla
