#include "tuning/applied_candidate.hpp"

#include "kernels/catalog.hpp"
#include "kernels/common/also_sparse.hpp"
#include "kernels/common/plan_params.hpp"
#include "kernels/common/split_counts.hpp"
#include "kernels/hip/fused/launch.hpp"

namespace mla {
namespace {

using Cut = AppliedCandidate::Cut;

class Application {
 public:
  Application(const Candidate& candidate, const Problem& problem, const mla_device_info& device)
      : problem_(problem),
        config_(
            tokens_as_sequences({.device = device, .geometry = problem.geometry, .step = problem.step()})),
        candidate_(candidate),
        result_{candidate} {}

  AppliedCandidate result() && {
    if (!is_project_kernel(candidate_.kernel)) return result_;
    if (candidate_.params.contains(kSplitsParam.name)) cut_evenly();
    if (candidate_.params.contains(kMaxSplitsParam.name)) cut_by_plan();
    if (result_.cut != Cut::kBalanced && result_.most == 1) drop("merge");
    return result_;
  }

 private:
  bool on_cpu() const { return config_.device.backend == MLA_BACKEND_CPU; }
  bool knows_lengths() const { return problem_.kv_capacity == 0; }
  void drop(const char* name) { result_.settings.params.erase(name); }

  // A table that was made by hand may lack a parameter.
  int positive(const char* name) const {
    const auto found = candidate_.params.find(name);
    return found == candidate_.params.end() ? 1 : std::max(found->second, 1);
  }

  // The CTAs or tasks that work on one split.
  int row_tiles() const {
    const mla_geometry& geometry = config_.geometry;
    if (on_cpu()) return kernel_matches("verify", candidate_.kernel) ? geometry.kv_heads : 1;
    if (config_.device.backend == MLA_BACKEND_HIP)
      return hip::row_tiles(config_, {.rows = std::max(positive("rows"), hip::kTileRows)});
    return ceil_div(geometry.kv_heads, positive("heads")) *
           ceil_div(geometry.heads / geometry.kv_heads * config_.step.q_len, positive("rows"));
  }

  // In a sparse layer each query token is one.
  std::vector<Sequence> sequences() const {
    std::vector<Sequence> all;
    for (const int32_t kv_len : problem_.kv_lens()) {
      if (!is_sparse(problem_.geometry)) {
        all.push_back({.kv_len = kv_len, .q_len = problem_.q_len});
        continue;
      }
      for (int later = problem_.q_len - 1; later >= 0; --later) {
        const int64_t entries = listed_entries(problem_.geometry, std::max(kv_len - later, 0));
        all.push_back({.kv_len = static_cast<int32_t>(entries), .q_len = 1});
      }
    }
    return all;
  }

  void count(int splits) {
    result_.fewest = result_.cut == Cut::kCounted ? std::min(result_.fewest, splits) : splits;
    result_.most = std::max(result_.most, splits);
    result_.cut = Cut::kCounted;
  }

  void cut_evenly() {
    const auto ctas = candidate_.params.find(kCtasParam.name);
    const SplitCount limits{positive(kSplitsParam.name), ctas == candidate_.params.end() ? 0 : ctas->second};
    const int tile = positive("tile");
    const int wanted = limits.resolve(int64_t{config_.step.batch} * row_tiles(),
                                      ceil_div(visible_tokens(config_, config_.step.kv_capacity), tile));
    const int splits = on_cpu() ? wanted : std::max(wanted, least_splits(config_));
    if (knows_lengths()) {
      for (const Sequence& sequence : sequences())
        count(
            even_split(sequence, config_.geometry.window, Divisor::of(tile), Divisor::of(splits), 0).splits);
    } else {
      result_.cut = splits == 1 ? Cut::kCounted : Cut::kAtMost;
      result_.fewest = 1;
      result_.most = splits;
    }
    drop(kSplitsParam.name);
    drop(kCtasParam.name);
    if (!on_cpu() && result_.most == 1) drop("tile");  // There it only places the cuts.
  }

  void cut_by_plan() {
    PlanParams params{positive(kCtasPerSmParam.name), positive(kMaxSplitsParam.name),
                      positive(kMinChunkParam.name)};
    if (params.min_chunk == 1) drop(kMinChunkParam.name);
    if (params.max_splits == kMaxSplits) drop(kMaxSplitsParam.name);
    if (!on_cpu()) params.max_splits = std::max(params.max_splits, least_splits(config_));
    if (params.max_splits == 1) {
      count(1);
    } else if (knows_lengths() && config_.device.backend != MLA_BACKEND_CUDA) {
      count_planned(params.shape(config_, row_tiles()));
    } else {
      result_.cut = Cut::kBalanced;  // CUDA's planner chooses among several plans as it runs.
      return;
    }
    drop(kMaxSplitsParam.name);
  }

  void count_planned(const PlanShape& shape) {
    const std::vector<Sequence> all = sequences();
    int64_t total = 0;
    for (const Sequence& sequence : all) total += sequence_cost(shape, sequence);
    int64_t start = 0;
    for (const Sequence& sequence : all) {
      count(SequenceCutter(shape, sequence, start, total).splits());
      start += sequence_cost(shape, sequence);
    }
  }

  const Problem& problem_;
  mla_config config_;
  const Candidate& candidate_;
  AppliedCandidate result_;
};

}  // namespace

std::string AppliedCandidate::splits_text() const {
  if (cut == Cut::kUnknown) return "-";
  if (cut == Cut::kBalanced) return "balanced";
  if (cut == Cut::kAtMost) return fmt::format("up to {}", most);
  return fewest == most ? std::to_string(most) : fmt::format("{}-{}", fewest, most);
}

std::string AppliedCandidate::text() const {
  if (cut == Cut::kUnknown) return settings.text();
  return fmt::format("{}, {} split{}", settings.text(), splits_text(), most == 1 ? "" : "s");
}

AppliedCandidate apply_candidate(const Candidate& candidate, const Problem& problem,
                                 const mla_device_info& device) {
  return Application(candidate, problem, device).result();
}

bool is_project_kernel(const std::string& name) {
  static const std::vector<std::string> on_cuda = [] {
    std::vector<std::string> patterns{"verify_sm[89]0", "bmm_cublas", "persistent_indexer_sm[89]0",
                                      "persistent_indexer_sm90_fast"};
    for (const char* family : {"splitk", "persistent"}) {
      for (const char* form : {"sm[89]0", "sm90_fast", "gqa_sm[89]0", "sparse_sm[89]0", "blocks_sm[89]0"})
        patterns.push_back(fmt::format("{}_{}", family, form));
    }
    return patterns;
  }();
  return is_built_in(name) || std::ranges::any_of(on_cuda, [&](const std::string& pattern) {
           return kernel_matches(pattern, name);
         });
}

}  // namespace mla
