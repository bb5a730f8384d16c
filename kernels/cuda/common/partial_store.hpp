// The part of a workspace where splits leave their results.
#pragma once

#include "device/cuda_check.hpp"
#include "kernels/common/arena.hpp"
#include "kernels/cuda/common/schedule.hpp"
#include "mla/kernel.h"

namespace mla::fused {

enum Merge : uint8_t { kSecondKernel, kSameLaunch };
inline constexpr mla_param kMergeParam{"merge", "0: in a second kernel; 1: in the same launch", 0, 1};

class PartialStore {
 public:
  PartialStore() = default;

  // Mailboxes must be vacant between runs, so they are state and not scratch.
  PartialStore(int rows, int v_dim, size_t slots, int merge, Arena& state, Arena& scratch)
      : partials_{.rows = rows, .panels = v_dim / kPanelColumns},
        needs_second_kernel_(slots > 0 && merge == kSecondKernel) {
    const bool mailboxes = slots > 0 && merge == kSameLaunch;
    const size_t units = slots * rows * partials_.panels;
    const size_t earlier_bytes = state.used_bytes();
    Arena& home = mailboxes ? state : scratch;
    partials_.packets = home.take<uint4>(units * kPanelColumns * sizeof(uint16_t) / sizeof(uint4));
    partials_.lses = home.take<uint32_t>(units);
    partials_.meetings = mailboxes ? state.take<uint32_t>(2 * slots) : nullptr;
    mailbox_bytes_ = state.used_bytes() - earlier_bytes;
  }

  const Partials& partials() const { return partials_; }
  bool needs_second_kernel() const { return needs_second_kernel_; }

  void vacate_mailboxes(void* stream) const {
    if (mailbox_bytes_ == 0) return;
    check_cuda(cudaMemsetAsync(partials_.packets, 0xFF, mailbox_bytes_, static_cast<cudaStream_t>(stream)),
               "clearing the workspace");
  }

 private:
  Partials partials_{};
  size_t mailbox_bytes_ = 0;
  bool needs_second_kernel_ = false;
};

}  // namespace mla::fused
