// Lets a CTA run on a plan whose lengths have changed since.
//
// Fitting each segment to the lengths as it is read would add 5% to a short call. So the warps of one role,
// which have nothing to do yet, compare the lengths with those that were planned for while the plan is on its
// way. Only if they differ is the CTA's lane fitted, into a second copy of the plan.
#pragma once

#include "kernels/cuda/common/ptx/global.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"
#include "kernels/cuda/common/work.cuh"

namespace mla::fused {

// Returns the lane's first entry in the copy. Any number of threads may do this at once, as they write the
// same.
template <typename Args>
__device__ __forceinline__ int fit_lane(const Args& args, int lane) {
  const Schedule& schedule = args.schedule;
  int index = lane;
  do {
    const Segment planned = schedule.plan[index];
    const Sequence now =
        read_sequence(args.sequences, args.page_size.value, args.q_len, planned.sequence.index);
    Segment fitted = planned.fitted_from(now, seen_by(args, now, 0).begin);
    if (fitted.next != 0) fitted.next += schedule.entries;
    schedule.plan[schedule.entries + index] = fitted;
    index = planned.next;
  } while (index != 0);
  return schedule.entries + lane;
}

// Where the words are that say whether a sequence has changed. It reads them without a branch. A page count
// is below 2^31, so the low words of a 64-bit kv_indptr will do.
class SequenceWatch {
 public:
  template <typename Args>
  __device__ SequenceWatch(const Args& args, int index) {
    const mla_sequences& all = args.sequences;
    in_pages_ = all.kv_lens == nullptr;
    lists_queries_ = all.qo_indptr != nullptr;
    kv_stride_ = in_pages_ ? 1 << all.kv_indptr_type : 1;
    kv_unit_ = in_pages_ ? args.page_size.value : 1;
    q_len_ = args.q_len;
    planned_ = planned_sequences(args.schedule.plan, args.schedule.entries);
    kv_end_ = in_pages_ ? static_cast<const int32_t*>(all.kv_indptr) + kv_stride_ : all.kv_lens;
    queries_ = all.qo_indptr;
    move_to(index);
  }

  __device__ void move_to(int index) {
    const int step = index - index_;
    index_ = index;
    planned_ += step;
    kv_end_ += step * kv_stride_;
    queries_ += step;
  }

  __device__ bool has_changed() const {
    const Sequence planned = *planned_;
    const uint32_t kv_end = *kv_end_;
    const uint32_t kv_begin = in_pages_ ? kv_end_[-kv_stride_] : 0;
    const int q_begin = lists_queries_ ? queries_[0] : index_ * q_len_;
    const int q_end = lists_queries_ ? queries_[1] : (index_ + 1) * q_len_;
    return (((kv_end - kv_begin) * kv_unit_ ^ planned.kv_len) | (q_begin ^ planned.q_begin) |
            (q_end - q_begin - planned.q_len)) != 0;
  }

 private:
  bool in_pages_;
  bool lists_queries_;
  int kv_stride_;
  uint32_t kv_unit_;
  int q_len_;
  int index_ = 0;
  const Sequence* planned_;
  const int32_t* kv_end_;
  const int32_t* queries_;
};

// Returns the CTA's first entry of the plan. It waits for the kernel before, and then calls `meanwhile`. With
// even splits a CTA serves one known sequence, and otherwise any.
template <typename Args, typename Meanwhile>
__device__ __forceinline__ int check_plan(const Args& args, int thread, int threads, Meanwhile&& meanwhile) {
  const int lane = cta_lane(args);
  const bool even = args.schedule.even_splits.value > 0;
  SequenceWatch watch(args, even ? args.schedule.even_splits.quotient(lane) : min(thread, args.batch - 1));
  const int count = even ? 1 : args.batch;
  ptx::follow_previous_kernel();
  meanwhile();
  bool changed = !kIsPlain<Args> && args.extras.masking.follows_other_ranks();
  int checked = 0;
#pragma unroll 1
  do {
    changed |= watch.has_changed();
    checked += threads;
    watch.move_to(min(checked + thread, args.batch - 1));
  } while (checked < count);
  const bool stale = ptx::any_of_threads<kPlanCheckBarrier>(blockDim.x, changed);
  // The vote tells the compiler that a warp walks the plan as one.
  if (__any_sync(ptx::kAllLanes, stale)) {
    fit_lane(args, lane);
    ptx::sync_threads<kPlanCheckBarrier>(blockDim.x);
    return args.schedule.entries + lane;
  }
  return lane;
}

}  // namespace mla::fused
