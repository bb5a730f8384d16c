// Times the candidates for a route on the loads that it will serve.
#pragma once

#include "tuning/objective.hpp"
#include "tuning/sweep.hpp"

namespace mla {

// The loads of one route.
struct RouteTrial {
  Task request;
  std::vector<Outcome> outcomes;  // of the loads, in their order

  std::vector<MeasuredLoad> loads() const;
};

// The close finalists of each shape, on draws around it. Nothing is measured where the default already keeps
// the route, or where there is no choice.
std::vector<Outcome> try_on_draws(Sweep& sweep, const std::vector<Outcome>& shapes);

// A trial for each band of batch sizes that the requests touch; see any_length_loads. Those that list their
// lengths are loads themselves. Losers drop out from load to load. Where a layer comes with several page
// sizes, the built-in kernels' best candidates on the largest are their only ones on the others that
// have the same default.
std::vector<RouteTrial> try_any_length(Sweep& sweep, const std::vector<Task>& requests,
                                       const std::function<CandidateList(WorkerPool&, const Task&)>& offers,
                                       bool shares_page_sizes);

// A request for each measured batch of a layer that the suite has at both short and long lengths.
std::vector<Task> implied_requests(const std::vector<Outcome>& shapes);

}  // namespace mla
