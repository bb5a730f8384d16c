// Shared memory by 32-bit address, and the barriers that order it.
#pragma once

#include <cstdint>

namespace mla::ptx {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <typename T>
__device__ __forceinline__ T& shared_at(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

template <int Id>
__device__ __forceinline__ void sync_threads(int threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "r"(threads) : "memory");
}

// For a barrier that is chosen at run time.
__device__ __forceinline__ void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Also a barrier.
template <int Id>
__device__ __forceinline__ bool any_of_threads(int threads, bool vote) {
  uint32_t result;
  asm volatile(
      "{ .reg .pred vote, any; setp.ne.u32 vote, %1, 0; bar.red.or.pred any, %2, %3, vote; selp.u32 %0, 1, "
      "0, "
      "any; }"
      : "=r"(result)
      : "r"(static_cast<uint32_t>(vote)), "n"(Id), "r"(threads)
      : "memory");
  return result != 0;
}

// A barrier among `Threads` threads of the CTA.
template <int Id, int Threads>
struct NamedBarrier {
  __device__ static void sync() { asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory"); }
  __device__ static bool any(bool vote) { return any_of_threads<Id>(Threads, vote); }
};

// An mbarrier. It lives in shared memory.
class PhaseBarrier {
 public:
  __device__ uint32_t address() const { return shared_address(&word_); }

  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()) : "memory");
  }

  __device__ static void arrive_unless_null(uint32_t address) {
    asm volatile(
        "{ .reg .b64 state; .reg .pred p; setp.ne.u32 p, %0, 0; @p mbarrier.arrive.shared.b64 state, [%0]; "
        "}" ::"r"(address)
        : "memory");
  }

  // At this barrier of a CTA of the cluster.
  __device__ void arrive_at(uint32_t cta) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
        "[there]; }" ::"r"(address()),
        "r"(cta)
        : "memory");
  }

  // Arrives once this thread's cp.async copies have landed.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Holds the phase open until this thread's cp.async copies have landed, without counting as an arrival.
  __device__ void expect_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Holds the phase open until TMA has delivered that many bytes.
  __device__ void expect_bytes(uint32_t bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  // Whether the phase with this parity is over. On a new barrier, parity 1 is over already.
  __device__ bool has_ended(uint32_t parity) const { return test<false>(parity); }

  __device__ void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
    while (!test<true>(parity)) {
    }
#else
    while (!has_ended(parity)) __nanosleep(20);  // Spinning would take issue slots from working warps.
#endif
  }

 private:
  template <bool MaySuspend>
  __device__ bool test(uint32_t parity) const {
    uint32_t over;
#define MLA_TEST_PHASE(HOW)                                                    \
  asm volatile("{ .reg .pred over; mbarrier." HOW                              \
               ".parity.shared.b64 over, [%1], %2; selp.u32 %0, 1, 0, over; }" \
               : "=r"(over)                                                    \
               : "r"(address()), "r"(parity)                                   \
               : "memory")
    if constexpr (MaySuspend) {
      MLA_TEST_PHASE("try_wait");
    } else {
      MLA_TEST_PHASE("test_wait");
    }
#undef MLA_TEST_PHASE
    return over != 0;
  }

  uint64_t word_;
};

template <int Count>
__device__ __forceinline__ void init_all(PhaseBarrier (&barriers)[Count], int arrivals) {
#pragma unroll
  for (PhaseBarrier& barrier : barriers) barrier.init(arrivals);
}

// A place in a ring of buffers that PhaseBarriers guard.
struct RingCursor {
  int index = 0;
  uint32_t parity = 0;

  __device__ void advance(int size) {
    if (++index == size) {
      index = 0;
      parity ^= 1;
    }
  }

  // By at most `size`.
  __device__ void skip(int count, int size) {
    if ((index += count) >= size) {
      index -= size;
      parity ^= 1;
    }
  }
};

// All threads of the cluster. Afterwards its CTAs may use each other's mbarriers.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}

// Makes this thread's stores visible to wgmma and TMA.
__device__ __forceinline__ void publish_to_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

}  // namespace mla::ptx
