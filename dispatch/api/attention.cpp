#include "dispatch/api/boundary.hpp"
#include "dispatch/api/checks.hpp"
#include "dispatch/api/tables.hpp"
#include "dispatch/router.hpp"
#include "kernels/cuda/common/padding.hpp"
#include "kernels/hip/families.hpp"
#include "spec/sparsity.hpp"

using namespace mla;
using namespace mla::api;

struct mla_attention {
  Router router;
  bool refuses_fallbacks;
  mla_config without_step;
};

namespace {

// What mla_step_plan.opaque holds.
struct Planned {
  static constexpr uint64_t kSeal = 0x6E616C705F616C6D;  // tells a plan from uninitialised memory

  uint64_t seal;
  const Kernel* kernel;  // null for an empty batch
  mla_config config;
};
static_assert(sizeof(Planned) <= sizeof(mla_step_plan::opaque));
static_assert(sizeof(mla_step_plan) == 1024, "its size is part of the ABI");

Planned planned_in(const mla_step_plan& plan) {
  Planned planned;
  std::memcpy(&planned, plan.opaque, sizeof planned);
  if (planned.seal != Planned::kSeal) reject("the plan was not filled in; call mla_plan first");
  return planned;
}

mla_step_plan choose(const mla_attention& attention, const mla_step& given) {
  const mla_step step = checked_step(given);
  mla_step_plan plan{.route = no_route(kEmptyBatch)};
  Planned planned{.seal = Planned::kSeal, .config = attention.without_step};
  if (step.batch > 0) {
    const Choice choice = attention.router.choose(step);
    if (attention.refuses_fallbacks && choice.match == Match::kFallback)
      fail(MLA_ERROR_NO_ROUTE, "no route for batch {}, q_len {}: {}", step.batch, step.q_len, choice.reason);
    plan.route = route_to(*choice.candidate, choice.match, choice.reason);
    plan.workspace = choice.kernel->workspace_size(choice.config);
    planned.kernel = choice.kernel;
    planned.config = choice.config;
  }
  std::memcpy(plan.opaque, &planned, sizeof planned);
  return plan;
}

// Loads the code, so it comes before any graph capture.
void prepare_padding(const mla_device_info& device) {
  if (device.backend == MLA_BACKEND_HIP) hip::load_padding(device.index);
#ifdef MLA_WITH_CUDA
  if (device.backend == MLA_BACKEND_CUDA) gpu_padding::load();
#endif
}

// For the kernels that leave padded rows alone. It enqueues nothing where the host can tell that there are no
// such rows.
void clear_padding(const mla_config& config, const mla_sequences& sequences, const mla_tensors& tensors,
                   void* stream) {
  if (is_indexer(config.geometry)) return;
  const Padding padding = Padding::of(sequences, tensors, config.step.batch, config.step.q_len,
                                      config.geometry.heads, config.geometry.v_dim);
  if (!padding.may_exist()) return;
  if (config.device.backend == MLA_BACKEND_CPU) padding.clear(0, 1, 0, 1);
  if (config.device.backend == MLA_BACKEND_HIP) hip::enqueue_padding(config.device.index, padding, stream);
#ifdef MLA_WITH_CUDA
  if (config.device.backend == MLA_BACKEND_CUDA) gpu_padding::enqueue(padding, stream);
#endif
}

mla_attention_options checked_options(const mla_attention_options* given) {
  const auto options =
      read_versioned(given, "options", offsetof(mla_attention_options, mode) + sizeof(int32_t));
  if (!kBackends.has(options.backend)) reject("backend has the unknown value {}", options.backend);
  if ((options.flags & ~(MLA_STRICT | MLA_BATCH_INVARIANT)) != 0)
    reject("flags {:#x} has a bit that this release does not know", options.flags);
  check_range("mode", options.mode, MLA_MODE_ANY, MLA_MODE_COLD);
  return options;
}

mla_attention* create(const mla_geometry& geometry, const mla_attention_options& options) {
  check_spare("geometry", geometry);
  check_geometry_is_valid(geometry);
  const auto device = describe_device(static_cast<mla_backend>(options.backend), options.device_index);
  Router::Options routing{
      .table = options.table == nullptr ? shipped_table_for(device) : options.table->routes,
      .batch_invariant = (options.flags & MLA_BATCH_INVARIANT) != 0};
  if (options.mode != MLA_MODE_ANY)
    routing.mode = options.mode == MLA_MODE_GRAPH ? Mode::kGraph : Mode::kCold;
  const bool refuses_fallbacks = (options.flags & MLA_STRICT) != 0 && !routing.batch_invariant;
  auto attention = std::make_unique<mla_attention>(
      mla_attention{{device, geometry, routing}, refuses_fallbacks, {device.info, geometry}});
  on_device(options.backend, options.device_index, [&] {
    for (const Kernel* kernel : attention->router.kernels()) kernel->prepare(device.info);
    prepare_padding(device.info);
  });
  return attention.release();
}

const mla_sequences& checked_sequences(const mla_config& config, const mla_sequences* given) {
  static constexpr mla_sequences kNone{};
  if (given == nullptr && is_sparse(config.geometry)) return kNone;
  check_sequences(config, required(given, "sequences"));
  return *given;
}

// An empty batch has only padding.
void run_empty_batch(const mla_config& config, const mla_tensors& tensors, void* stream) {
  if (tensors.rows == 0) return;
  check_output(config, {}, tensors);
  on_device(config.device.backend, config.device.index, [&] { clear_padding(config, {}, tensors, stream); });
}

}  // namespace

mla_status mla_attention_create(const mla_geometry* geometry, const mla_attention_options* options,
                                mla_attention** attention) {
  return guarded([&] {
    mla_attention*& result = required(attention, "attention");
    result = create(in_usual_form(required(geometry, "geometry")), checked_options(options));
  });
}

void mla_attention_destroy(mla_attention* attention) { delete attention; }

mla_status mla_worst_workspace(const mla_attention* attention, const mla_step* limits,
                               mla_workspace_size* size) {
  return guarded([&] {
    const Router& router = required(attention, "attention").router;
    const mla_step most = checked_step(required(limits, "limits"));
    required(size, "size") = most.batch == 0 ? mla_workspace_size{} : router.worst_workspace(most);
  });
}

mla_status mla_choose(const mla_attention* attention, const mla_step* step, mla_step_plan* plan) {
  return guarded(
      [&] { required(plan, "plan") = choose(required(attention, "attention"), required(step, "step")); });
}

mla_status mla_first_choice(const mla_attention* attention, const mla_step* step, mla_route* route,
                            const char** build) {
  return guarded([&] {
    mla_route& result = required(route, "route");
    const auto found =
        required(attention, "attention").router.first_choice(checked_step(required(step, "step")));
    required(build, "build") = found.kernel_hash;
    result = found.route == nullptr
                 ? no_route("the table does not decide this step")
                 : route_to(found.route->candidate, found.match, match_reason(found.match));
  });
}

mla_status mla_plan(const mla_attention* attention, const mla_step* step, const mla_sequences* sequences,
                    const mla_workspace* workspace, void* stream, mla_step_plan* plan) {
  return guarded([&] {
    mla_step_plan& result = required(plan, "plan");
    const mla_step_plan chosen = choose(required(attention, "attention"), required(step, "step"));
    if (const Planned planned = planned_in(chosen); planned.kernel != nullptr) {
      const mla_config& config = planned.config;
      const mla_sequences& batch = checked_sequences(config, sequences);
      check_workspace(config, required(workspace, "workspace"), chosen.workspace);
      on_device(config.device.backend, config.device.index,
                [&] { planned.kernel->plan(config, batch, *workspace, stream); });
    }
    result = chosen;
  });
}

mla_status mla_run(const mla_step_plan* plan, const mla_sequences* sequences, const mla_tensors* tensors,
                   const mla_workspace* workspace, void* stream) {
  return guarded([&] {
    const Planned planned = planned_in(required(plan, "plan"));
    const mla_config& config = planned.config;
    if (planned.kernel == nullptr) {
      if (tensors != nullptr) run_empty_batch(config, *tensors, stream);
      return;
    }
    const mla_sequences& batch = checked_sequences(config, sequences);
    const mla_tensors& layer = required(tensors, "tensors");
    check_tensors(config, batch, layer);
    check_workspace(config, required(workspace, "workspace"), plan->workspace);
    on_device(config.device.backend, config.device.index, [&] {
      const Kernel& kernel = *planned.kernel;
      if (!kernel.outlives_plan()) kernel.plan(config, batch, *workspace, stream);
      kernel.run(config, batch, layer, *workspace, stream);
      if (!kernel.clears_padding()) clear_padding(config, batch, layer, stream);
    });
  });
}
