// The indexer, with logits and choice fused, so no logit is stored. The threads walk a work plan. One decodes
// a tile of keys once for all new tokens, and keeps each token's best; a split sequence's are merged last.
#include "kernels/common/arena.hpp"
#include "kernels/common/plan_params.hpp"
#include "kernels/cpu/call.hpp"
#include "kernels/cpu/families.hpp"
#include "kernels/cpu/indexer/best_keys.hpp"
#include "kernels/cpu/plan_walk.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::cpu {
namespace {

constexpr int kTileKeys = 32;
constexpr int kDim = packing_of(MLA_KV_FP8_INDEXER).dim;

// With null scratch it only knows its size.
class IndexerMemory {
 public:
  IndexerMemory(const mla_config& config, int slots, void* scratch)
      : q_len_(config.step.q_len),
        most_(std::clamp(stored_rows(config.geometry, config.step.kv_capacity), 1, config.geometry.topk)),
        threads_(config.device.units),
        thread_floats_(q_len_ * round_up(config.geometry.heads, kBlockRows) * (kDim + 1)) {
    Arena arena(scratch);
    queries_ = arena.take<float>(threads_ * thread_floats_);
    best_ = arena.take<uint64_t>((threads_ + slots) * q_len_ * BestKeys::words(most_));
    bytes_ = arena.used_bytes();
  }

  size_t bytes() const { return bytes_; }
  std::span<float> queries(int thread) const {
    return {queries_ + thread * thread_floats_, static_cast<size_t>(thread_floats_)};
  }
  BestKeys best_of_thread(int thread, int query) const { return best_at(thread, query); }
  BestKeys best_of_slot(int slot, int query) const { return best_at(threads_ + slot, query); }

 private:
  BestKeys best_at(ptrdiff_t place, int query) const {
    return {best_ + (place * q_len_ + query) * BestKeys::words(most_), most_};
  }

  ptrdiff_t q_len_;
  int most_;
  ptrdiff_t threads_;
  ptrdiff_t thread_floats_;
  float* queries_;
  uint64_t* best_;
  size_t bytes_;
};

struct IndexerCall {
  const mla_config& config;
  const mla_sequences& sequences;
  const mla_tensors& tensors;
  IndexerMemory memory;
  const mla_geometry& geometry = config.geometry;
  CacheSide cache = ListedCache::of(geometry, tensors, 0).side;
  ptrdiff_t blocks = ceil_div(geometry.heads, kBlockRows);  // of one new token's heads

  Sequence tokens_of(int index) const {
    return read_sequence(sequences, geometry.page_size, config.step.q_len, index);
  }

  Sequence keys_of(int index) const {
    Sequence keys = tokens_of(index);
    keys.kv_len = stored_rows(geometry, keys.kv_len);
    return keys;
  }

  void choose(const Segment& segment, int thread) const {
    const Sequence sequence = tokens_of(segment.sequence.index);
    const auto best_of = [&](int query) {
      return segment.splits == 1 ? memory.best_of_thread(thread, query)
                                 : memory.best_of_slot(segment.first_slot + segment.split, query);
    };
    const std::span<float> queries = memory.queries(thread);
    read_queries(sequence, queries);
    for (int query = 0; query < sequence.q_len; ++query) best_of(query).clear();
    Tile tile{};
    for (int begin = segment.token_begin; begin < segment.token_end; begin += kTileKeys) {
      const int count = std::min(kTileKeys, segment.token_end - begin);
      read_keys(sequence.index, begin, count, tile);
      for (int query = 0; query < sequence.q_len; ++query) {
        const int seen = std::min(count, stored_rows(geometry, sequence.position_of(query) + 1) - begin);
        if (seen > 0) offer_keys(tile, begin, seen, &queries[query * blocks * kBlockFloats], best_of(query));
      }
    }
    for (int query = 0; segment.splits == 1 && query < sequence.q_len; ++query)
      write_choice(sequence, query, best_of(query).best());
  }

  void merge(const Segment& segment) const {
    for (int query = 0; query < segment.sequence.q_len; ++query) {
      const BestKeys merged = memory.best_of_slot(segment.first_slot, query);
      for (int split = 1; split < segment.splits; ++split) {
        for (const uint64_t rank : memory.best_of_slot(segment.first_slot + split, query).best())
          merged.offer(rank);
      }
      write_choice(segment.sequence, query, merged.best());
    }
  }

 private:
  // A block of heads has its Q as [column][head], and then its weights.
  static constexpr ptrdiff_t kWeightsAt = ptrdiff_t{kDim} * kBlockRows;
  static constexpr ptrdiff_t kBlockFloats = kWeightsAt + kBlockRows;

  struct Tile {
    std::array<float, size_t{kTileKeys} * kDim> keys;
    std::array<float, kTileKeys> scales;
  };

  void read_queries(const Sequence& sequence, std::span<float> queries) const {
    std::ranges::fill(queries, 0.0F);
    for (int query = 0; query < sequence.q_len; ++query) {
      const int64_t token = sequence.q_begin + query;
      for (int head = 0; head < geometry.heads; ++head) {
        float* own = &queries[(query * blocks + head / kBlockRows) * kBlockFloats + head % kBlockRows];
        const uint8_t* codes = query_codes(tensors, kDim, token, head, 0);
        for (ptrdiff_t column = 0; column < kDim; ++column)
          own[column * kBlockRows] = Fp8::decode(codes[column]);
        own[kWeightsAt] = tensors.weights[token * geometry.heads + head];
      }
    }
  }

  void read_keys(int sequence, int begin, int count, Tile& tile) const {
    constexpr RowFormat kCodes{MLA_KV_FP8, Scaling::kNone, kDim};
    for (int key = 0; key < count; ++key) {
      const Slot slot = find_slot(sequences, geometry.page_size, sequence, begin + key);
      decode_row(kCodes, cache.codes_at(slot, 0), nullptr, &tile.keys[static_cast<size_t>(key) * kDim]);
      tile.scales[key] = packed_scale(MLA_KV_FP8_INDEXER, cache.scales_at(slot, 0), 0);
    }
  }

  void offer_keys(const Tile& tile, int begin, int count, const float* query, const BestKeys& best) const {
    std::array<float, size_t{kTileKeys} * kBlockRows> scores;
    std::array<float, kTileKeys> logits{};
    for (const float* block = query; block < query + blocks * kBlockFloats; block += kBlockFloats) {
      score_tokens(tile.keys.data(), round_up(count, kTokenGroup), kDim, block, scores.data(), {});
      add_rectified(scores.data(), count, block + kWeightsAt, logits.data());
    }
    for (int key = 0; key < count; ++key) best.offer(rank_of(logits[key] * tile.scales[key], begin + key));
  }

  // In the order of the sequence, which is how attention reads them fastest.
  void write_choice(const Sequence& sequence, int query, std::span<uint64_t> ranks) const {
    std::ranges::sort(ranks, {}, position_in);
    const int64_t first = int64_t{sequence.q_begin + query} * geometry.topk;
    for (int place = 0; place < geometry.topk; ++place) {
      const int32_t position = place < std::ssize(ranks) ? position_in(ranks[place]) : -1;
      if (tensors.positions != nullptr) tensors.positions[first + place] = position;
      if (tensors.slots == nullptr) continue;
      const Slot slot =
          position < 0 ? Slot{0, -1} : find_slot(sequences, geometry.page_size, sequence.index, position);
      tensors.slots[first + place] = static_cast<int32_t>(slot.page * geometry.page_size + slot.offset);
    }
  }
};

struct Indexer {
  using Params = PlanParams;

  static constexpr std::array kParams{kCtasPerSmParam, kMaxSplitsParam, kMinChunkParam};

  static std::vector<Params> propose(const mla_config& /*config*/, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals{pinned};
    vary(proposals, &Params::ctas_per_sm, exhaustive ? std::vector{1, 2, 4} : std::vector{1, 4});
    vary(proposals, &Params::max_splits, {kMaxSplits});
    vary(proposals, &Params::min_chunk, exhaustive ? std::vector{4, 1, 32} : std::vector{4});
    return proposals;
  }

  static void check(const mla_config& /*config*/, const Params& /*params*/) {}

  static mla_workspace_size workspace_size(const mla_config& config, const Params& params) {
    const PlanShape shape = params.shape(config, 1);
    return {shape.entries() * sizeof(Segment), IndexerMemory(config, shape.slots(), nullptr).bytes()};
  }

  // Planning takes less time than a tile does, so each run plans.
  static void run(const mla_config& config, const Params& params, const mla_sequences& sequences,
                  const mla_tensors& tensors, const mla_workspace& workspace, void* /*stream*/) {
    const PlanShape shape = params.shape(config, 1);
    const IndexerCall call{config, sequences, tensors, {config, shape.slots(), workspace.scratch}};
    auto* plan = static_cast<Segment*>(workspace.state);
    plan_sequences(
        shape, [&](int index) { return call.keys_of(index); }, plan);
    walk_plan(
        config, shape, plan, [&](const Segment& segment, int thread) { call.choose(segment, thread); },
        [&](const Segment& segment) { call.merge(segment); });
  }
};

}  // namespace

std::vector<mla_kernel> indexer_kernels() {
  return {Described<Indexer>::as("persistent_indexer_cpu", kCpuIndexerHash, MLA_BACKEND_CPU,
                                 "indexer fp8_indexer q_fp8 topk compress q_len_16")};
}

}  // namespace mla::cpu
