// Merges one slice of a split sequence: a run of units, from every split, in a fixed order.
//
// In the same launch the partial results are mailboxes. No result is all ones, since the GPU's NaNs have a
// clear sign bit, so a reader polls the data itself and puts the ones back. That saves a fence and a flag's
// round trip.
#pragma once

#include <cfloat>

#include "kernels/cuda/common/plan_check.cuh"
#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/common/results.cuh"

namespace mla::fused {

template <typename Args, int Threads, int Panels, int MostRows, bool Mailboxes>
class SliceMerger {
 public:
  // Where there are fewer packets than threads, a team of lanes shares each packet's splits.
  __device__ SliceMerger(const Args& args, const MergeJob& job, int slice, int thread, MergedCache cache)
      : args_(args), job_(job), partial_(args, job.first_slot, job.splits), thread_(thread), cache_(cache) {
    const int all_units = job.rows.count * Panels;
    const int share = static_cast<int>(__fdividef(all_units + job.splits - 0.5F, job.splits));
    begin_ = min(slice * share, all_units) * kUnitPackets;
    end_ = min((slice + 1) * share, all_units) * kUnitPackets;
    const int spare_log2 = __clz(share * kUnitPackets - 1) - __clz(Threads - 1);
    team_log2_ = max(min(min(spare_log2, 30 - __clz(job.splits)), kMostTeamLog2), 0);
    splits_each_ = ((job.splits - 1) >> team_log2_) + 1;
    first_split_ = (thread % 32 >> (5 - team_log2_)) * splits_each_;
  }

  // `await` is called before the first load, when all that needs no data has been worked out. `conclude`
  // comes straight after each form of the merge, because a jump to code that has not run yet takes a quarter
  // of a microsecond.
  template <typename Await, typename Conclude>
  __device__ void merge(Await&& await, Conclude&& conclude) const {
    if (MostRows > 16 && splits_each_ <= 2 && end_ - begin_ > 2 * Threads) {
      merge_all<4, 2>(await, conclude);
    } else if (splits_each_ <= 2 && end_ - begin_ > Threads) {
      merge_all<2, 2>(await, conclude);
    } else if (splits_each_ <= 4) {
      merge_all<1, 4>(await, conclude);
    } else {
      merge_all<1, 8>(await, conclude);
    }
  }

  // Several warps read each log-sum-exp, so this comes after a barrier.
  __device__ void vacate_lses() const {
    const int end = end_ / kUnitPackets * job_.splits;
#pragma unroll 1
    for (int i = begin_ / kUnitPackets * job_.splits + thread_; i < end; i += Threads) {
      ptx::store_coherent(partial_.lses + i, kVacant);
    }
  }

 private:
  // A warp then has two neighbouring packets, and so reads and restores whole sectors.
  static constexpr int kMostTeamLog2 = 4;

  struct Sum {
    float peak = -FLT_MAX;
    float total = 0;
    float values[8] = {};

    __device__ void raise_peak(float to) {
      const float rescale = ptx::fast_exp2(peak - to);
      peak = to;
      total *= rescale;
#pragma unroll
      for (float& value : values) value *= rescale;
    }
  };

  template <int Splits>
  struct Batch {
    uint4 packets[Splits];
    uint32_t lses[Splits];
  };

  // Its loops are the same for all lanes of a warp, since shuffles in a warp that has diverged are slow.
  template <int Packets, int Splits, typename Await, typename Conclude>
  __device__ void merge_all(Await& await, Conclude& conclude) const {
    const int warp_packets = 32 >> team_log2_;
    const int stride = Threads >> team_log2_;
    for (int first = begin_ + thread_ / 32 * warp_packets; first < end_; first += Packets * stride) {
      const int packet = first + (thread_ & (warp_packets - 1));
      // With one packet the place is worked out early; with more it would take their registers.
      const OutputRow output = output_of(packet);
      await();
      Sum sums[Packets];
      const int end_split = min(first_split_ + splits_each_, job_.splits);
      for (int split = first_split_; split - first_split_ < splits_each_; split += Splits) {
        Batch<Splits> batches[Packets];
        collect(batches, packet, stride, split, end_split - split);
#pragma unroll
        for (int i = 0; i < Packets; ++i) add(sums[i], batches[i]);
        if (Splits < 8) break;
      }
#pragma unroll
      for (int i = 0; i < Packets; ++i) {
        if (Packets == 1 && team_log2_ > 0) join_team(sums[i], warp_packets);
        const int own = packet + i * stride;
        if (first_split_ == 0 && own < end_) write(i == 0 ? output : output_of(own), own, sums[i]);
      }
    }
    conclude();
  }

  __device__ OutputRow output_of(int packet) const {
    return {args_, job_.q_begin, job_.rows.first + packet / (Panels * kUnitPackets)};
  }

  __device__ static uint32_t largest_word(const uint4& packet, uint32_t lse) {
    return max(max(max(packet.x, packet.y), max(packet.z, packet.w)), lse);
  }

  template <int Packets, int Splits>
  __device__ void collect(Batch<Splits> (&batches)[Packets], int first_packet, int stride, int first_split,
                          int splits) const {
    const auto for_each_present = [&](auto&& body) {
#pragma unroll
      for (int i = 0; i < Packets; ++i) {
        const uint32_t packet = first_packet + i * stride;
        const uint32_t item = packet / kUnitPackets * job_.splits + first_split;
        uint4* packets = partial_.packets + (item * kUnitPackets + packet % kUnitPackets);
        uint32_t* lses = partial_.lses + item;
#pragma unroll
        for (int j = 0; j < Splits; ++j) {
          if (packet < end_ && j < splits)
            body(batches[i].packets[j], batches[i].lses[j], packets + j * kUnitPackets, lses + j);
        }
      }
    };
#pragma unroll
    for (int i = 0; i < Packets * Splits; ++i) {
      batches[i / Splits].packets[i % Splits] = {};
      batches[i / Splits].lses[i % Splits] = __float_as_uint(-INFINITY);
    }
    for_each_present([](const uint4&, uint32_t& lse, const uint4*, const uint32_t*) { lse = kVacant; });
    for (uint32_t largest = kVacant; __any_sync(ptx::kAllLanes, largest == kVacant);) {
      for_each_present([](uint4& packet, uint32_t& lse, const uint4* packet_at, const uint32_t* lse_at) {
        // Reading again what has come would take bandwidth from the splits that are late.
        if (largest_word(packet, lse) != kVacant) return;
        packet = ptx::load_coherent(packet_at);
        lse = ptx::load_coherent(lse_at);
      });
      if (!Mailboxes) return;
      largest = 0;
#pragma unroll
      for (int i = 0; i < Packets * Splits; ++i) {
        const Batch<Splits>& batch = batches[i / Splits];
        largest = max(largest, largest_word(batch.packets[i % Splits], batch.lses[i % Splits]));
      }
    }
    for_each_present([](uint4&, uint32_t&, uint4* packet_at, const uint32_t*) {
      ptx::store_coherent(packet_at, uint4{kVacant, kVacant, kVacant, kVacant});
    });
  }

  template <int Splits>
  __device__ void add(Sum& sum, const Batch<Splits>& batch) const {
    float peak = sum.peak;
#pragma unroll
    for (const uint32_t lse : batch.lses) peak = fmaxf(peak, __uint_as_float(lse));
    if (Splits == 8) sum.raise_peak(peak);
    sum.peak = peak;
    const auto add_as = [&](bool with_ranges) {
#pragma unroll
      for (int j = 0; j < Splits; ++j) {
        const float weight = ptx::fast_exp2(__uint_as_float(batch.lses[j]) - peak);
        uint4 packet = batch.packets[j];
        const float factor = with_ranges ? weight * Range::take_from(packet).unit() : weight;
        float values[8];
        ptx::unpack_eight(false, packet, values);
        sum.total += weight;
#pragma unroll
        for (int i = 0; i < 8; ++i) sum.values[i] += factor * values[i];
      }
    };
    partials_have_ranges(cache_.format, args_.q_is_bf16) ? add_as(true) : add_as(false);
  }

  __device__ static void join_team(Sum& sum, int first_partner) {
    __syncwarp();
    float peak = sum.peak;
#pragma unroll 1
    for (int lanes = first_partner; lanes < 32; lanes *= 2)
      peak = fmaxf(peak, __shfl_xor_sync(ptx::kAllLanes, peak, lanes));
    sum.raise_peak(peak);
#pragma unroll 1
    for (int lanes = first_partner; lanes < 32; lanes *= 2) {
      sum.total += __shfl_xor_sync(ptx::kAllLanes, sum.total, lanes);
#pragma unroll
      for (float& value : sum.values) value += __shfl_xor_sync(ptx::kAllLanes, value, lanes);
    }
  }

  __device__ void write(const OutputRow& output, uint32_t packet, Sum& sum) const {
    const float total = sum.total + output.sink_weight(args_, sum.peak);
    const float scale = sum.total == 0 ? 0
                                       : __fdividef(value_scale_of(args_, cache_, output.head),
                                                    total * partial_gain(cache_.format));
#pragma unroll
    for (float& value : sum.values) value *= scale;
    const int column = packet % (Panels * kUnitPackets);
    if (8 * column < v_dim_of(args_, Panels * kPanelColumns))
      output.packets[column] = ptx::pack_eight(args_.q_is_bf16, sum.values);
    if (column == 0) output.set_lse(sum.peak + __log2f(sum.total));
  }

  const Args& args_;
  const MergeJob job_;
  const PartialResults partial_;
  int thread_;
  MergedCache cache_;
  int begin_;  // in packets
  int end_;
  int team_log2_;
  int splits_each_;
  int first_split_;
};

// In shared memory: what the load warps settle for the warps that merge.
struct MergeAgenda {
  ptx::PhaseBarrier settled;
  MergeJob jobs[2];
  int count;

  // By the load warps, for each segment. Returns the new count of jobs.
  template <typename Args>
  __device__ int note(const Args& args, const Segment& segment, RowTile rows, int job_count, bool writes) {
    if (segment.splits == 1 || args.partials.meetings == nullptr) return job_count;
    if (writes) jobs[job_count] = MergeJob(segment, rows);
    return job_count + 1;
  }

  // By one thread. All reports go out before any wait, or two CTAs could wait for each other.
  template <typename Args>
  __device__ void settle(const Args& args, int job_count) {
    uint32_t complete = 0;
#pragma unroll 1
    for (int i = 0; i < job_count; ++i) complete |= Meeting(args, jobs[i]).report() << i;
#pragma unroll 1
    for (int i = 0; i < job_count; ++i) {
      if ((complete >> i & 1) == 0) Meeting(args, jobs[i]).await_reports();
    }
    count = job_count;
    settled.arrive();
  }

  template <int Threads, int Panels, int Rows, typename Args, typename Await>
  __device__ void merge_all(const Args& args, int thread, MergedCache cache, Await&& await) {
    using Barrier = ptx::NamedBarrier<kMergeBarrier, Threads>;
    if (args.partials.meetings == nullptr) return;
    settled.wait(0);
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
#pragma unroll 1
      for (int adopted = jobs[i].slice < 0 ? 0 : -1; adopted < jobs[i].adopted; ++adopted) {
        const Meeting meeting(args, jobs[i]);
        const int slice = adopted < 0 ? jobs[i].slice : meeting.abandoned_slice(adopted);
        __syncwarp();
        const SliceMerger<Args, Threads, Panels, Rows, true> merger(args, jobs[i], slice, thread, cache);
        const bool last = i + 1 == count && adopted + 1 == jobs[i].adopted;
        merger.merge(await, [&] {
          Barrier::sync();
          merger.vacate_lses();
          if (adopted >= 0 && thread == 0) meeting.vacate_entry(adopted);
          if (last) ptx::exit_thread();
        });
      }
    }
  }

  static constexpr int kMergeBarrier = 1;
};

// The merge as a launch of its own, with a CTA for each lane and row tile.
template <int Panels, typename Args, typename ReadScale>
__device__ __forceinline__ void merge_own_slices(const Args& args, ReadScale&& read_scale) {
  MergedCache cache{args.kv_format};
  const int first_entry = check_plan(args, threadIdx.x, kMergeThreads, [&] { cache.scale = read_scale(); });
  for_each_segment(args, first_entry, [&](const Segment& segment, RowTile rows, int /*index*/) {
    if (segment.splits == 1) return;
    SliceMerger<Args, kMergeThreads, Panels, 64, false>(args, MergeJob(segment, rows), segment.split,
                                                        threadIdx.x, cache)
        .merge([] {}, [] {});
  });
}

}  // namespace mla::fused
