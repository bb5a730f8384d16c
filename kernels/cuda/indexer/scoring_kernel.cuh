// The kernel that writes the logits. Sequences are laid end to end, and each CTA takes an equal stretch.
// Logits need no merge, so there is no plan: every CTA finds its stretch from the lengths as they are.
#pragma once

#include "kernels/cuda/indexer/choice.cuh"
#include "kernels/cuda/indexer/logits.cuh"

namespace mla::gpu_indexer {

// The products follow it.
struct ScoringMemory {
  union {
    KeyStages stages[kScoringThreads / 32];
    SelectMemory select;
  };
  WarpSums costs;
  // What a walk needs between its segments, whose loops have no register to spare.
  int64_t begin;
  int64_t end;
  int64_t laid_out;
  Sequence sequences[kScoringThreads];  // of one round
  int2 own_tiles[kScoringThreads];
};

// Calls `body(sequence, tiles)` for each sequence in this CTA's stretch, with its first tile there and the
// one after its last.
class Stretch {
  static constexpr int kSegmentTiles = 2;  // Bringing Q and the first keys takes as long as this many tiles.

 public:
  __device__ Stretch(const Arguments& args, ScoringMemory& memory) : args_(args), memory_(memory) {}

  // A CTA that is to choose needs a tile even where there is nothing to score.
  __device__ int tiles_of(const Sequence& sequence) const {
    if (sequence.q_len == 0) return 0;
    return max(ceil_div(keys_to_score(args_.geometry, sequence.kv_len), kTileKeys),
               args_.most_parts == 0 ? 1 : 0);
  }

  template <typename Body>
  __device__ void for_each_segment(int lane, Body&& body) {
    Place own{};
    for (int first = 0; first < args_.batch; first += kScoringThreads) own = lay_out(first, own.round_end);
    const int64_t share = greater<int64_t>(ceil_div<int64_t>(own.round_end, args_.lanes), args_.min_chunk);
    int64_t begin = lane * share;
    int64_t end = begin + share;
    if (args_.batch > kScoringThreads) own = lay_out(0, 0);
    for (int first = 0;;) {
      const auto tile_at = [&](int64_t place) {
        return static_cast<int>(
            lesser<int64_t>(greater<int64_t>(place - own.start - kSegmentTiles, 0), own.tiles));
      };
      memory_.own_tiles[threadIdx.x] = {tile_at(begin), tile_at(end)};
      if (threadIdx.x == 0) memory_.begin = begin, memory_.end = end, memory_.laid_out = own.round_end;
      const int stop = __syncthreads_count(own.start < lesser(end, own.round_end));
      for (int index = max(__syncthreads_count(own.start <= begin) - 1, 0); index < stop; ++index) {
        const int2 tiles = memory_.own_tiles[index];
        if (__any_sync(ptx::kAllLanes, tiles.x < tiles.y))
          body(memory_.sequences[index], memory_.own_tiles[index]);
      }
      first += kScoringThreads;
      begin = memory_.begin;
      end = memory_.end;
      if (first >= args_.batch || __any_sync(ptx::kAllLanes, memory_.laid_out >= end)) return;
      own = lay_out(first, memory_.laid_out);
    }
  }

 private:
  // Of a thread's sequence.
  struct Place {
    int64_t start;
    int64_t round_end;
    int tiles;
  };

  // Places a round of sequences from `start` on.
  __device__ Place lay_out(int first, int64_t start) {
    const int index = first + threadIdx.x;
    const Sequence sequence = index < args_.batch
                                  ? read_sequence(args_.sequences, args_.page_size.value, args_.q_len, index)
                                  : Sequence{};
    const int tiles = tiles_of(sequence);
    const int cost = tiles > 0 ? tiles + kSegmentTiles : 0;
    const int in_warp = sum_up_to_lane(cost);
    const WarpSums::Result round = memory_.costs.add<kScoringThreads>(in_warp);
    memory_.sequences[threadIdx.x] = sequence;
    __syncthreads();
    // A round's costs may pass 2^31, but not 2^32.
    return {start + static_cast<uint32_t>(round.before) + in_warp - cost,
            start + static_cast<uint32_t>(round.all), tiles};
  }

  const Arguments& args_;
  ScoringMemory& memory_;
};

template <typename Scores>
__global__ void __launch_bounds__(kScoringThreads, 2) score_keys(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint8_t bytes[];
  auto& memory = *reinterpret_cast<ScoringMemory*>(bytes);
  auto* products = reinterpret_cast<typename Scores::Product*>(&memory + 1);
  ptx::follow_previous_kernel();
  const int lane = args.tasks.quotient(blockIdx.x);
  const int task = blockIdx.x - lane * args.tasks.value;
  const int first_query = task * args.task_queries;
  Stretch stretch(args, memory);
  stretch.for_each_segment(lane, [&](const Sequence& sequence, const int2& tiles) {
    const int keys = uniform(keys_to_score(args.geometry, sequence.kv_len));
    const int q_len = uniform(sequence.q_len);
    if (first_query >= q_len) return;
    if (keys > 0) {
      Scores(args, products, {uniform(sequence.index), sequence.kv_len, sequence.q_begin, q_len}, first_query)
          .write(memory.stages[uniform(threadIdx.x / 32)], uniform(tiles.x * kTileKeys),
                 uniform(min(tiles.y * kTileKeys, keys)));
    }
    ptx::wait_for_copies();
    __syncthreads();
    if (args.most_parts > 0) return;
    int32_t* arrivals = args.arrivals + sequence.index * args.tasks.value + task;
    if (arrives_last(arrivals, tiles.y - tiles.x, stretch.tiles_of(sequence), memory.select.is_last)) {
      for (int query = first_query; query < min(first_query + args.task_queries, q_len); ++query)
        TokenChoice<kScoringThreads>(args, memory.select, sequence, query).choose(0);
    }
    __syncthreads();
  });
}

template <typename Engine, typename Operands, int Heads>
Scorer scorer_of() {
  using Scores = Logits<Engine, Operands, Heads>;
  return {reinterpret_cast<const void*>(score_keys<Scores>),
          Engine::kHopper ? fused::Path::kHopper : fused::Path::kAmpere, Heads, sizeof(ScoringMemory),
          sizeof(typename Scores::Product)};
}

}  // namespace mla::gpu_indexer
