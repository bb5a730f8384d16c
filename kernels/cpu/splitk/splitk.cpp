// Every sequence is cut into the same number of even splits, which the threads take from a queue.
//
// `splitk` gives a thread all KV heads of a split. `verify` gives it one, for the few short sequences of
// speculative decoding: the threads then need fewer splits, each of which loads and merges every draft row.
#include <omp.h>

#include "kernels/common/also_sparse.hpp"
#include "kernels/common/split_counts.hpp"
#include "kernels/cpu/families.hpp"
#include "kernels/cpu/fused/attention.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::cpu {
namespace {

template <bool TaskPerHead>
struct SplitK {
  struct Params {
    SplitCount count;
    int32_t tile;
  };

  static constexpr std::array kParams{kSplitsParam, kCtasParam, kTileParam};
  static constexpr auto kAttend = TaskPerHead ? &FusedAttention::attend_alone : &FusedAttention::attend;
  static constexpr auto kMerge = TaskPerHead ? &FusedAttention::merge_head : &FusedAttention::merge;

  static int head_tasks(const mla_config& config) { return TaskPerHead ? config.geometry.kv_heads : 1; }
  static int64_t whole_tasks(const mla_config& config) {
    return int64_t{config.step.batch} * head_tasks(config);
  }

  static int splits(const mla_config& config, const Params& params) {
    return params.count.resolve(whole_tasks(config),
                                ceil_div(visible_tokens(config, config.step.kv_capacity), params.tile));
  }

  static FusedAttention attention(const mla_config& config, const Params& params, void* scratch) {
    const int64_t count = splits(config, params);
    return {config, params.tile, count > 1 ? count * config.step.batch : 0, scratch};
  }

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    const auto counts = propose_split_counts(
        pinned.count, whole_tasks(config), config.device.units,
        ceil_div(visible_tokens(config, longest_expected(config.step)), 32), exhaustive ? kMaxSplits : 1);
    std::vector<Params> proposals;
    for (const SplitCount& count : counts) {
      const bool likeliest = &count == &counts.front();
      const auto tiles = exhaustive                  ? std::vector{32, 8, 16, 64, 128}
                         : likeliest && !TaskPerHead ? std::vector{32, 64}
                                                     : std::vector{32};
      for (const int tile : unless_pinned(pinned.tile, tiles)) proposals.push_back({count, tile});
    }
    return thinned(proposals, config, pinned.count, exhaustive);
  }

  static void check(const mla_config& config, const Params& /*params*/) { check_geometry(config.geometry); }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    return {0, attention(config, params, nullptr).scratch_bytes()};
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* /*stream*/) {
    const Call call{config, sequences, tensors};
    const FusedAttention fused = attention(config, params, workspace.scratch);
    const int count = splits(config, params);
    const Divisor tile = Divisor::of(params.tile);
    const Divisor parts = Divisor::of(count);
    const int heads = head_tasks(config);
    const int64_t tasks = whole_tasks(config);
    const auto call_of = [&](int64_t task) { return call.of_head(static_cast<int>(task % heads)); };
    const auto split_of = [&](int64_t task, int split) {
      return even_split(call.sequence(static_cast<int>(task / heads)), 0, tile, parts, split);
    };
#pragma omp parallel num_threads(config.device.units)
    {
#pragma omp for schedule(dynamic)
      for (int64_t item = 0; item < tasks * count; ++item) {
        const Segment segment = split_of(item / count, static_cast<int>(item % count));
        if (segment.exists()) (fused.*kAttend)(call_of(item / count), segment, omp_get_thread_num());
      }
#pragma omp for nowait
      for (int64_t task = 0; task < tasks; ++task) {
        const Segment segment = split_of(task, 0);
        if (segment.splits > 1) (fused.*kMerge)(call_of(task), segment);
      }
    }
  }
};

}  // namespace

std::vector<mla_kernel> splitk_kernels() {
  constexpr const char* kGqaOnly =
      "gqa q_bf16 q_fp16 bf16 fp16 fp8 fp8_fnuz mxfp4 int4_fp8 topk index_block index_lists " MLA_CPU_OPTIONS;
  return {
      Described<AlsoSparse<SplitK<false>>>::as("splitk_cpu", kCpuSplitkHash, MLA_BACKEND_CPU, kFusedFeatures),
      Described<SplitK<true>>::as("verify_cpu", kCpuSplitkHash, MLA_BACKEND_CPU, kGqaOnly)};
}

}  // namespace mla::cpu
