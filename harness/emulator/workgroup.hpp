// Runs a kernel with a fiber for each lane.
//
// A wave runs alone until it reaches a barrier, and the order of waves changes from one workgroup to the
// next. So a missing barrier reads stale LDS, which starts as NaN. Lanes that disagree at a wave operation or
// a barrier fail the launch. A direct load spoils its place in LDS at once, and lands as late as it may.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "kernels/hip/device/vectors.hpp"

namespace mla::hip::emulator {

struct KernelCode {
  void (*body)(const void* arguments);
  size_t argument_bytes;
  int threads = kThreads;
};
using Kernels = std::map<std::string, KernelCode>;

// Throws MLA_ERROR_DEVICE if the kernel breaks a rule.
void run_grid(const KernelCode& kernel, const void* arguments, int groups);

// The rest is for a running lane.
struct Running {
  int thread;
  int group;
  std::byte* lds;
  size_t lds_bytes;  // that the kernel has asked for
};
inline thread_local Running running{};

// Gets each lane's own operands, and leaves its results in them.
using WaveOperation = void (*)(void* const* operands);

void join_wave(WaveOperation operation, void* operands);
void join_barrier(int line);

// Fails the launch unless these bytes are in the kernel's LDS, and aligned to their size.
void require_lds(const void* address, size_t bytes);

// One lane's part of a load from global memory into LDS.
struct DirectLoad {
  void* place;
  size_t place_bytes;
  std::array<std::byte, 16> bytes;
};

void start_direct_load(const DirectLoad& load);
void land_direct_loads(int left_pending);

}  // namespace mla::hip::emulator
