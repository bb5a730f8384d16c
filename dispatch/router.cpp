#include "dispatch/router.hpp"

#include <algorithm>
#include <set>

#include "dispatch/table_file.hpp"
#include "kernels/common/batch_classes.hpp"
#include "kernels/loaded_plugins.hpp"
#include "spec/sparsity.hpp"

namespace mla {
namespace {

// A kernel that is sized by the capacity runs only where that is near the length it was measured for.
constexpr int64_t kCapacitySlack = 2;

std::string table_miss(const DeviceDescription& device, const mla_geometry& geometry,
                       const Router::Options& options) {
  if (!options.table)
    return fmt::format("no routing table was given, and none is built in for {}", device.name);
  const TableOrigin& origin = options.table->origin();
  if (!origin.device.stands_for(device)) {
    return fmt::format("the table was measured on another device ({}, not {})", origin.device.fingerprint(),
                       device.fingerprint());
  }
  if (options.mode && *options.mode != origin.mode) {
    return fmt::format("the table was timed in mode {}, not {}", kModes.of(origin.mode),
                       kModes.of(*options.mode));
  }
  if (!options.table->place_of(geometry)) return "the table has no routes for " + geometry_text(geometry);
  return {};
}

void check_is_supported(const Kernel& kernel, const mla_config& config) {
  if (const auto refusal = kernel.unsupported(config))
    fail(MLA_ERROR_UNSUPPORTED, "only {} computes this layer, and it {}", kernel.name(), *refusal);
}

}  // namespace

Router::Router(const DeviceDescription& device, const mla_geometry& geometry, Options options)
    : base_{.device = device.info, .geometry = geometry}, batch_invariant_(options.batch_invariant) {
  check_geometry_is_valid(geometry);
  for (int q_len = 1; q_len <= MLA_MAX_Q_LEN; ++q_len) {
    for (const int batch : kLeastBatches) fallbacks_.push_back(default_for(batch, q_len));
    if (q_len == 1) fallback(q_len, 0);
  }
  table_miss_ = table_miss(device, geometry, options);
  if (batch_invariant_ || !table_miss_.empty()) return;
  table_ = std::move(options.table);
  geometry_place_ = table_->place_of(geometry).value();
  for (const Route& route : table_->routes()) {
    if (route.geometry == table_->index().geometries[geometry_place_] && !route.served.is_empty())
      bound_.emplace(&route, bind_runnable(route));
  }
}

Router::Bound Router::bind_runnable(const Route& route) const {
  Bound bound = bind_route(route);
  if (bound.kernel != nullptr || !route.native) return bound;
  Bound native = bind(*route.native, route.served.batch.min, route.q_len);
  native.remark = fmt::format("the best built-in kernel here, since {}", bound.remark);
  return native.kernel == nullptr ? bound : native;
}

Router::Bound Router::bind_route(const Route& route) const {
  Bound bound = bind(route.candidate, route.served.batch.min, route.q_len);
  if (bound.kernel == nullptr) return bound;
  const std::string& timed = table_->kernel_hash(route);
  const bool other_build = !timed.empty() && timed != bound.kernel->source_hash();
  // Built-in kernels pass their release's tests. Nothing vouches for a plugin's other builds.
  if (other_build && !is_built_in(route.candidate.kernel)) {
    bound.kernel = nullptr;
    bound.remark = fmt::format("the table was made with another build of the plugin {}; tune with this one",
                               route.candidate.kernel);
    return bound;
  }
  std::vector<std::string> doubts;
  if (other_build) doubts.emplace_back("another build of this kernel");
  if (const int threads = table_->origin().device.info.units; threads != base_.device.units)
    doubts.push_back(fmt::format("another thread count ({}, not {})", threads, base_.device.units));
  if (!doubts.empty()) bound.remark = fmt::format("routed by times from {}", fmt::join(doubts, " and "));
  return bound;
}

Router::Bound Router::bind(const Candidate& candidate, int batch, int q_len) const {
  Bound bound{find_loaded_kernel(candidate.kernel), candidate, base_, {}};
  try {
    if (bound.kernel == nullptr)
      fail(MLA_ERROR_UNSUPPORTED, "this library has no such kernel, nor has a loaded plugin");
    bound.kernel->bind(candidate.params, bound.config);
    bound.config.step = {.batch = batch, .q_len = q_len, .kv_capacity = q_len};
    auto reason = bound.kernel->unavailable(base_.device);
    if (!reason) reason = bound.kernel->unsupported(bound.config);
    if (reason) throw Error(MLA_ERROR_UNSUPPORTED, *reason);
  } catch (const Error& error) {
    bound.kernel = nullptr;
    bound.remark = fmt::format("the table's kernel {} cannot run: {}", candidate.kernel, error.what());
  }
  return bound;
}

Router::Bound Router::first_offer(const char* family, const mla_step& step, const ParamValues& pinned) const {
  mla_config config = base_;
  config.step = step;
  std::string refusal = "none is built for this device";
  bool is_explained = false;
  for (const Kernel& kernel : built_in_kernels()) {
    if (!kernel_matches(family, kernel.name()) || kernel.precision() != MLA_PRECISION_EXACT ||
        kernel.unavailable(config.device))
      continue;
    const Kernel::Proposal proposal = kernel.propose(config, pinned, false);
    if (!proposal.candidates.empty()) return bind(proposal.candidates.front(), step.batch, step.q_len);
    // A kernel that has the layer's features knows best what is amiss.
    if (is_explained || std::ranges::count(kernel.features().words(), kOps.of(config.geometry.op)) == 0)
      continue;
    refusal = kernel.name() + " " + proposal.refusal;
    is_explained = !kernel.features().refusal(config.geometry);
  }
  return {.remark = fmt::format("no kernel computes {}: {}", geometry_text(config.geometry), refusal)};
}

Router::Bound Router::default_for(int batch, int q_len) const {
  // An indexer's choice never depends on its splits.
  if (batch_invariant_ && !is_indexer(base_.geometry)) {
    // Any fixed cut is batch-invariant. This one fills a GPU from a batch of 8 and leaves short sequences
    // whole. It must depend neither on the batch nor on q_len, which batch mates may raise.
    static const ParamValues invariant_cut{{"splits", 16}, {"ctas", 0}, {"tile", 256}, {"merge", 0}};
    Bound cut = first_offer("splitk", {1, 1, MLA_MAX_KV_LEN}, invariant_cut);
    if (cut.kernel == nullptr) return cut;
    const auto refusal = cut.kernel->features().refusal(base_.geometry, {.q_len = q_len});
    return refusal ? Bound{.remark = cut.kernel->name() + " " + *refusal} : cut;
  }
  Bound fused = first_offer("persistent", {batch, q_len, MLA_MAX_KV_LEN}, {});
  if (fused.kernel != nullptr) return fused;
  // Such a kernel may limit the capacity, so each step is checked.
  const Bound other = first_offer("*", {batch, q_len, q_len, q_len}, {});
  return other.kernel != nullptr ? other : fused;
}

const Router::Bound& Router::fallback(int q_len, size_t batch_class) const {
  const Bound& bound = fallbacks_.at((q_len - 1) * kLeastBatches.size() + batch_class);
  if (bound.kernel == nullptr) throw Error(MLA_ERROR_UNSUPPORTED, bound.remark);
  return bound;
}

const Router::Bound* Router::usable(const Route* route, const mla_step& step) const {
  if (route == nullptr) return nullptr;
  const Bound& bound = bound_.at(route);
  if (bound.kernel == nullptr) return nullptr;
  if (bound.kernel->sized_by_capacity() && step.kv_capacity > kCapacitySlack * step.max_kv_len)
    return nullptr;
  mla_config config = bound.config;
  config.step = step;
  return bound.kernel->unsupported(config) ? nullptr : &bound;
}

Choice Router::choice_of(const Bound& bound, const mla_step& step, Match match, const char* reason) {
  Choice choice{bound.kernel, &bound.candidate, bound.config, match, reason};
  choice.config.step = step;
  return choice;
}

Choice Router::choose(const mla_step& step) const {
  const auto fall_back = [&](const char* reason) {
    const Choice choice =
        choice_of(fallback(step.q_len, batch_class(step.batch)), step, Match::kFallback, reason);
    if (choice.kernel->sized_by_capacity()) check_is_supported(*choice.kernel, choice.config);
    return choice;
  };
  if (batch_invariant_) return fall_back("batch-invariant mode uses one candidate for every shape");
  if (!table_) return fall_back(table_miss_.c_str());

  const Found found = table_->find(geometry_place_, step);
  if (found.route == nullptr) return fall_back(miss_reason(step));
  if (const Bound* bound = usable(found.route, step)) {
    return choice_of(*bound, step, found.match,
                     bound->remark.empty() ? match_reason(found.match) : bound->remark.c_str());
  }
  const Bound& refused = bound_.at(found.route);
  if (refused.kernel == nullptr) return fall_back(refused.remark.c_str());

  const Found general = table_->find(
      geometry_place_, {.batch = step.batch, .q_len = step.q_len, .kv_capacity = step.kv_capacity});
  if (const Bound* bound = usable(general.route, step)) {
    return choice_of(*bound, step, Match::kNearest,
                     "the route for any length, since this length's does not suit the capacity");
  }
  return fall_back("the table's candidate does not suit this step");
}

Router::FirstChoice Router::first_choice(const mla_step& step) const {
  const Found found = table_ ? table_->find(geometry_place_, step) : Found{};
  return {found, found.route == nullptr ? "" : table_->kernel_hash(*found.route).c_str()};
}

mla_workspace_size Router::worst_workspace(const mla_step& limits) const {
  mla_workspace_size worst{};
  // Sizes do not grow steadily with the batch, since split counts fall. They do grow with the capacity.
  const auto cover = [&](const Bound& bound, Range batches, int q_len, int32_t capacity) {
    mla_config config = bound.config;
    for (int batch = batches.min; batch <= std::min(batches.max, limits.batch); ++batch) {
      config.step = {.batch = batch, .q_len = q_len, .kv_capacity = capacity};
      const mla_workspace_size size = bound.kernel->workspace_size(config);
      worst = {std::max(worst.state_bytes, size.state_bytes),
               std::max(worst.scratch_bytes, size.scratch_bytes)};
    }
  };
  for (int q_len = 1; q_len <= limits.q_len; ++q_len) {
    for (size_t index = 0; index < kLeastBatches.size(); ++index) {
      const int most = index + 1 < kLeastBatches.size() ? kLeastBatches[index + 1] - 1 : kUnbounded;
      cover(fallback(q_len, index), {kLeastBatches[index], most}, q_len, limits.kv_capacity);
    }
    for (const auto& [route, bound] : bound_) {
      const bool reaches = q_len <= kReach * route->q_len && route->q_len <= kReach * q_len;
      if (bound.kernel == nullptr || !reaches || route->served.kv_len.min > limits.kv_capacity ||
          bound.kernel->features().refusal(base_.geometry, {.q_len = q_len}))
        continue;
      const int64_t capacity =
          bound.kernel->sized_by_capacity() ? kCapacitySlack * route->served.kv_len.max : kUnbounded;
      cover(bound, route->served.batch, q_len,
            static_cast<int32_t>(std::min<int64_t>(capacity, limits.kv_capacity)));
    }
  }
  return worst;
}

std::vector<const Kernel*> Router::kernels() const {
  std::set<const Kernel*> kernels;
  for (const Bound& bound : fallbacks_) kernels.insert(bound.kernel);
  for (const auto& [route, bound] : bound_) kernels.insert(bound.kernel);
  kernels.erase(nullptr);
  return {kernels.begin(), kernels.end()};
}

std::shared_ptr<const RoutingTable> shipped_table_for(const DeviceDescription& device) {
  static const auto tables = [] {
    // A device may have several files, each for other layers.
    std::map<std::string, std::shared_ptr<const RoutingTable>> parsed;
    for (const std::string_view text : shipped_tables()) {
      RoutingTable table = parse_table(text, "a built-in table");
      auto& kept = parsed[table.origin().device.fingerprint()];
      kept = std::make_shared<const RoutingTable>(kept ? joined(*kept, table) : std::move(table));
    }
    return parsed;
  }();
  const auto found = tables.find(device.fingerprint());
  return found == tables.end() ? nullptr : found->second;
}

}  // namespace mla
