#pragma once

#include <memory>
#include <optional>

#include "dispatch/table.hpp"
#include "kernels/kernel.hpp"

namespace mla {

// A candidate that is ready to run.
struct Choice {
  const Kernel* kernel = nullptr;
  const Candidate* candidate = nullptr;
  mla_config config{};
  Match match = Match::kFallback;
  const char* reason = "";  // lives as long as the router
};

// Turns one geometry's steps into choices on one device: the table's where it holds, and otherwise a fallback
// that says why. It is immutable, so any number of threads may share it.
class Router {
 public:
  struct Options {
    std::shared_ptr<const RoutingTable> table;  // may be null
    std::optional<Mode> mode;                   // that the table must have been timed in
    bool batch_invariant = false;
  };

  // Throws MLA_ERROR_UNSUPPORTED if no kernel computes the geometry there.
  Router(const DeviceDescription& device, const mla_geometry& geometry, Options options);

  // Throws the same where no kernel takes the step, as worst_workspace does.
  Choice choose(const mla_step& step) const;

  // The table's route, whether or not it can run here.
  struct FirstChoice : Found {
    const char* kernel_hash;
  };
  FirstChoice first_choice(const mla_step& step) const;

  // Enough for every step within `limits`, whatever its hints.
  mla_workspace_size worst_workspace(const mla_step& limits) const;

  // Every kernel that `choose` may return.
  std::vector<const Kernel*> kernels() const;

 private:
  // A candidate with its kernel found and its parameters in order, or the reason why it cannot be.
  struct Bound {
    const Kernel* kernel = nullptr;
    Candidate candidate;
    mla_config config{};
    std::string remark;
  };

  // It must support the shortest step of this batch and q_len.
  Bound bind(const Candidate& candidate, int batch, int q_len) const;
  Bound bind_runnable(const Route& route) const;
  Bound bind_route(const Route& route) const;
  Bound first_offer(const char* family, const mla_step& step, const ParamValues& pinned) const;
  Bound default_for(int batch, int q_len) const;
  // Throws MLA_ERROR_UNSUPPORTED where there is none.
  const Bound& fallback(int q_len, size_t batch_class) const;
  const Bound* usable(const Route* route, const mla_step& step) const;
  static Choice choice_of(const Bound& bound, const mla_step& step, Match match, const char* reason);

  mla_config base_;
  std::shared_ptr<const RoutingTable> table_;
  size_t geometry_place_ = 0;  // in the table
  std::string table_miss_;     // why table_ is null
  bool batch_invariant_;
  std::map<const Route*, Bound> bound_;
  std::vector<Bound> fallbacks_;  // by q_len, and then by the class of the batch
};

// The built-in table for a device, or null.
std::shared_ptr<const RoutingTable> shipped_table_for(const DeviceDescription& device);

}  // namespace mla
