#include "tuning/stored_fit.hpp"

#include <algorithm>

#include "store/current.hpp"
#include "tuning/fit.hpp"

namespace mla {

Fit refit(Store& store, const Run& run) {
  const int64_t revision = store.revision(run.series);
  std::vector<History> histories = current_trials(store, run.series);
  RoutingTable table = fit_routes(run.series, histories);
  store.store_routes(run, table, revision);
  return {std::move(histories), std::move(table)};
}

RoutingTable current_table(const Store& store, const Series& series) {
  if (std::optional<RoutingTable> stored = store.stored_routes(series)) {
    const auto wrong = wrong_builds(store, series.device);
    const auto is_wrong = [&](const Route& route) {
      return wrong.contains({route.candidate.kernel, stored->kernel_hash(route)});
    };
    if (std::ranges::none_of(stored->routes(), is_wrong)) return std::move(*stored);
  }
  return fit_routes(series, current_trials(store, series));
}

}  // namespace mla
