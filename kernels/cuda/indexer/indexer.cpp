// The host side of the indexer: its parameters, its workspace and its launches.
#include "kernels/common/describe.hpp"
#include "kernels/common/plan_params.hpp"
#include "kernels/cuda/common/enqueue.hpp"
#include "kernels/cuda/families.hpp"
#include "kernels/cuda/indexer/arguments.hpp"
#include "kernels/formats/packed.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::gpu_indexer {
namespace {

using fused::Path;

constexpr int kFused = 0;
constexpr int kMostParts = 16;

struct IndexerParams {
  int32_t ctas_per_sm;
  int32_t min_chunk;
  int32_t parts;
};

const std::vector<Scorer>& scorers_of(Path path) {
  static const std::array by_path{ampere_scorers(), hopper_scorers(), hopper_fast_scorers()};
  return by_path.at(static_cast<size_t>(path));
}

const Scorer& scorer_for(Path path, int heads) {
  const std::vector<Scorer>& scorers = scorers_of(path);
  return heads <= scorers.front().heads ? scorers.front() : scorers.back();
}

// The tiles of heads that a CTA holds. Beyond 256 heads the products take longer than reading the keys again.
int most_products(const Scorer& scorer, const mla_device_info& device) {
  const int64_t room = fused::shared_limit_bytes(scorer.path, device) - scorer.fixed_bytes;
  return static_cast<int>(std::min<int64_t>(room / scorer.product_bytes, 256 / scorer.heads));
}

// All of a call that the step decides. With a null workspace it only knows its sizes.
struct Call {
  const Scorer& scorer;
  Arguments arguments{};
  mla_workspace_size size{};

  Call(Path path, const mla_config& config, const IndexerParams& params, const mla_workspace& workspace)
      : scorer(scorer_for(path, config.geometry.heads)) {
    const mla_geometry& geometry = config.geometry;
    const mla_step& step = config.step;
    const int head_tiles = ceil_div(geometry.heads, scorer.heads);
    const int tasks = ceil_div(step.q_len, most_products(scorer, config.device) / head_tiles);
    const int rows = step.batch * step.q_len;
    const int most_keys = keys_to_score(geometry, step.kv_capacity);
    // A part that finds nothing to do still holds an SM while it reads its length, so there is one wave at
    // most.
    const int parts =
        choosers_for(most_keys, geometry.topk, std::min(params.parts, config.device.units / rows));
    Arena state(workspace.state);
    Arena scratch(workspace.scratch);
    const auto take_rows = [&](int length) {
      const int64_t stride = round_up(length, 32);  // whole lines, of which L1 then holds no stale part
      return GradeRows{scratch.take<uint32_t>(rows * stride), stride};
    };
    arguments = {
        .geometry = geometry,
        .scales_offset = static_cast<int32_t>(packed_scales_offset(geometry.kv_format, geometry.page_size)),
        .page_size = Divisor::of(geometry.page_size),
        .batch = step.batch,
        .q_len = step.q_len,
        .head_tiles = head_tiles,
        .task_queries = ceil_div(step.q_len, tasks),
        .tasks = Divisor::of(tasks),
        .lanes = std::max(params.ctas_per_sm * config.device.units / tasks, 1),
        .min_chunk = params.min_chunk,
        .most_parts = params.parts == kFused ? 0 : parts,
        .arrivals = state.take<int32_t>(rows),
        .keys = take_rows(most_keys),
        .finalists = take_rows(parts > 1 ? parts * geometry.topk : 0)};
    arguments.finalist_positions = scratch.take<int32_t>(rows * arguments.finalists.stride);
    size = {state.used_bytes(), scratch.used_bytes()};
  }
};

template <Path ThePath>
struct Indexer {
  using Params = IndexerParams;
  static constexpr std::array kParams{
      kCtasPerSmParam, mla_param{"min_chunk", "the least work of a CTA, in tiles of 128 keys", 1, 1024},
      mla_param{"parts",
                "the most CTAs of a second kernel that share a new token's choice; 0 chooses in the first",
                kFused, kMostParts}};

  static void available(const mla_device_info& device) { fused::check_device(ThePath, device); }

  static std::vector<Params> propose(const mla_config& config, const Params& pinned, bool exhaustive) {
    std::vector proposals{pinned};
    vary(proposals, &Params::ctas_per_sm, exhaustive ? std::vector{2, 1, 4} : std::vector{2});
    vary(proposals, &Params::min_chunk, exhaustive ? std::vector{1, 2, 4} : std::vector{1});
    vary(proposals, &Params::parts, {kMostParts, 1, kFused});
    if (fused::is_second_choice(ThePath, config) && !exhaustive) return {proposals.front()};
    return proposals;
  }

  static void check(const mla_config& config, const Params& /*params*/) {
    const Scorer& scorer = scorer_for(ThePath, config.geometry.heads);
    const int most_heads = most_products(scorer, config.device) * scorer.heads;
    require(config.geometry.heads <= most_heads, "takes at most {} heads", most_heads);
  }

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    return Call(ThePath, config, params, {}).size;
  }

  static void prepare(const mla_device_info& device) {
    const CurrentGpu gpu(device.index);
    for (const Scorer& scorer : scorers_of(ThePath))
      fused::allow_shared_memory(scorer.function, fused::shared_limit_bytes(ThePath, device));
    fused::allow_shared_memory(choosing_kernel(), 0);
  }

  static void plan(const mla_config& config, const Params& params, const mla_sequences& /*sequences*/,
                   const mla_workspace& workspace, void* stream) {
    check_cuda(cudaMemsetAsync(workspace.state, 0, workspace_size(config, params).state_bytes,
                               static_cast<cudaStream_t>(stream)),
               "clearing the workspace");
  }

  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* stream) {
    Call call(ThePath, config, params, workspace);
    Arguments& arguments = call.arguments;
    arguments.sequences = sequences;
    arguments.tensors = tensors;
    const int products = arguments.task_queries * arguments.head_tiles;
    fused::enqueue(call.scorer.function, arguments.lanes * arguments.tasks.value, kScoringThreads,
                   call.scorer.fixed_bytes + products * call.scorer.product_bytes, false, &arguments, stream);
    if (arguments.most_parts == 0) return;
    fused::enqueue(choosing_kernel(), arguments.batch * arguments.q_len * arguments.most_parts,
                   kChoosingThreads, 0, ThePath != Path::kAmpere, &arguments, stream);
  }
};

}  // namespace

std::vector<mla_kernel> kernels() {
  constexpr const char* kFeatures = "indexer fp8_indexer q_fp8 topk compress q_len_16";
  // The first that a layer's precision admits is its default.
  return {Described<Indexer<Path::kHopperFast>>::as("persistent_indexer_sm90_fast", kCudaIndexerHash,
                                                    MLA_BACKEND_CUDA, kFeatures, 0, MLA_PRECISION_FAST),
          Described<Indexer<Path::kHopper>>::as("persistent_indexer_sm90", kCudaIndexerHash, MLA_BACKEND_CUDA,
                                                kFeatures),
          Described<Indexer<Path::kAmpere>>::as("persistent_indexer_sm80", kCudaIndexerHash, MLA_BACKEND_CUDA,
                                                kFeatures)};
}

}  // namespace mla::gpu_indexer
