#include "store/renewals.hpp"

namespace mla {

void join_renewal(const Store& store, const Run& run, int64_t begun_by) {
  Statement(store.connection(), "INSERT INTO renewals VALUES (?, ?, 0)").bind(run.id, begun_by).step();
}

void finish_renewal(const Store& store, int64_t begun_by) {
  Statement(store.connection(), "INSERT INTO renewals VALUES (?1, ?1, 1)").bind(begun_by).step();
}

std::map<int64_t, Renewal> renewals_by_run(const Store& store, const Series& series) {
  Statement row =
      store.in_series(series,
                      "SELECT run, begun_by, begun_by IN (SELECT run FROM renewals WHERE finished)"
                      " FROM renewals WHERE {0}");
  std::map<int64_t, Renewal> renewals;
  while (row.step()) renewals[row.integer(0)] = {row.integer(1), row.integer(2) != 0};
  return renewals;
}

std::optional<int64_t> renewal_to_continue(const Store& store, const Series& series,
                                           const std::string& suite) {
  Statement latest =
      store.in_series(series, "SELECT max(run) FROM suites WHERE awaited AND {0} AND name = ?4", {suite});
  latest.step();
  const auto renewals = renewals_by_run(store, series);
  const auto found = renewals.find(latest.integer(0));
  return found == renewals.end() || found->second.finished ? std::nullopt
                                                           : std::optional(found->second.begun_by);
}

}  // namespace mla
