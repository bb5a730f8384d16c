// A kernel (describe.hpp) that reads lists, from a cut (part_cuts.hpp) and from `Lists`, which has:
//
//   Pipeline, kParams                     its own parameters
//   by_token(config)                      the step with a sequence for each query token
//   prepare(path, device), check(path, config, pipeline)
//   propose(path, config, pinned, follows_the_batch, exhaustive)    the likeliest first
//   for_each_form(path, config, pipeline, visit)    the pipelines among which a step chooses
//   load(config, pipeline)                a ListLoad
//   store(path, config, pipeline, slots, state)
//   run(path, config, pipeline, schedule, parts, store, sequences, tensors, stream)
//
// All but `run` get the config by token.
#pragma once

#include <tuple>

#include "kernels/cuda/common/part_cuts.hpp"
#include "kernels/cuda/common/partial_store.hpp"
#include "kernels/cuda/common/path.hpp"

namespace mla::fused {

template <typename Lists, typename Cut, Path ThePath>
struct ListKernel {
  using Pipeline = typename Lists::Pipeline;

  struct Params {
    Cut cut;
    Pipeline pipeline;
  };

  static constexpr uint32_t kFlags = MLA_KERNEL_CLEARS_PADDING;
  static constexpr auto kParams = joined(Cut::kParams, Lists::kParams);

  static void available(const mla_device_info& device) { check_device(ThePath, device); }
  static void prepare(const mla_device_info& device) { Lists::prepare(ThePath, device); }

  static std::vector<Params> propose(const mla_config& given, const Params& pinned, bool exhaustive) {
    const mla_config config = Lists::by_token(given);
    const bool few = wants_few(config, exhaustive);
    // Even splits that fill the device are among what `persistent` considers.
    if constexpr (!Cut::kFollowsTheBatch) {
      if (few && pinned.cut.count.splits == MLA_PARAM_FREE) return {};
    }
    std::vector<Params> proposals;
    for (const Pipeline& pipeline :
         Lists::propose(ThePath, config, pinned.pipeline, Cut::kFollowsTheBatch, exhaustive)) {
      std::vector<Cut> cuts;
      Lists::for_each_form(ThePath, config, pipeline, [&](const Pipeline& form) {
        cuts = pinned.cut.propose(Lists::load(config, form), few, exhaustive);
      });
      if (!exhaustive && !proposals.empty() && !cuts.empty()) cuts = {cuts.front()};
      for (const Cut& cut : cuts) proposals.push_back({cut, pipeline});
    }
    if (is_second_choice(ThePath, config) && !exhaustive && !proposals.empty()) return {proposals.front()};
    return proposals;
  }

  static void check(const mla_config& given, const Params& params) {
    const mla_config config = Lists::by_token(given);
    Lists::check(ThePath, config, params.pipeline);
    require(config.step.batch <= INT32_MAX / kMaxSplits, "takes at most {} query tokens",
            INT32_MAX / kMaxSplits);
    const Call call = choose(config, params);
    require(int64_t{call.parts.lanes()} * call.load.row_tiles <= INT32_MAX,
            "needs more CTAs than a grid has");
  }

  // A longer capacity must never need less, so `persistent` always has room for a full wave.
  static mla_workspace_size workspace_size(const mla_config& given, const Params& params) {
    const mla_config config = Lists::by_token(given);
    size_t bytes = 0;
    Lists::for_each_form(ThePath, config, params.pipeline, [&](const Pipeline& form) {
      Call call = call_of(config, params.cut, form);
      if (Cut::kFollowsTheBatch)
        call.slots = std::max<int64_t>(call.slots, 2 * std::max(call.load.units, call.load.row_tiles));
      Arena state(nullptr);
      Lists::store(ThePath, config, form, call.slots, state);
      bytes = std::max(bytes, state.used_bytes());
    });
    return {bytes, 0};
  }

  static void plan(const mla_config& given, const Params& params, const mla_sequences& /*sequences*/,
                   const mla_workspace& workspace, void* stream) {
    const mla_config config = Lists::by_token(given);
    store_of(config, choose(config, params), workspace).vacate_mailboxes(stream);
  }

  static void run(const mla_config& given, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    const mla_config config = Lists::by_token(given);
    const Call call = choose(config, params);
    const Schedule schedule{.row_tiles = Divisor::of(call.load.row_tiles),
                            .ctas = call.parts.lanes() * call.load.row_tiles};
    Lists::run(ThePath, given, call.pipeline, schedule, call.parts, store_of(config, call, workspace),
               sequences, tensors, stream);
  }

 private:
  struct Call {
    Pipeline pipeline;
    ListLoad load;
    Parts parts;
    int64_t slots;
  };

  static Call call_of(const mla_config& config, const Cut& cut, const Pipeline& form) {
    const ListLoad load = Lists::load(config, form);
    const Parts parts = cut.parts(load);
    const int64_t slots = int64_t{parts.lanes()} * parts.slots_of_lane() * load.row_tiles;
    return {form, load, parts, parts.splits_tokens() ? slots : 0};
  }

  static Call choose(const mla_config& config, const Params& params) {
    Call best{};
    float least_time = INFINITY;
    Lists::for_each_form(ThePath, config, params.pipeline, [&](const Pipeline& form) {
      const Call call = call_of(config, params.cut, form);
      const float time = call.load.time_of(call.parts);
      if (time < least_time) std::tie(best, least_time) = std::tie(call, time);
    });
    return best;
  }

  static PartialStore store_of(const mla_config& config, const Call& call, const mla_workspace& workspace) {
    Arena state(workspace.state);
    return Lists::store(ThePath, config, call.pipeline, call.slots, state);
  }
};

// `splitk` and `persistent` for Hopper, and then for sm_80.
template <typename Lists>
std::vector<mla_kernel> describe_list_kernels(const std::array<const char*, 4>& names, const char* hash,
                                              const char* features) {
  return {
      Described<ListKernel<Lists, EvenCut, Path::kHopper>>::as(names[0], hash, MLA_BACKEND_CUDA, features),
      Described<ListKernel<Lists, BalancedCut, Path::kHopper>>::as(names[1], hash, MLA_BACKEND_CUDA,
                                                                   features),
      Described<ListKernel<Lists, EvenCut, Path::kAmpere>>::as(names[2], hash, MLA_BACKEND_CUDA, features),
      Described<ListKernel<Lists, BalancedCut, Path::kAmpere>>::as(names[3], hash, MLA_BACKEND_CUDA,
                                                                   features)};
}

}  // namespace mla::fused
