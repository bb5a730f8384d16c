// The score warps' end of the ring of messages to the value warps.
#pragma once

#include "kernels/cuda/mla/shape.cuh"

namespace mla::fused::latent {

template <typename S>
class MessageSender {
 public:
  __device__ int index() const { return next_.index; }

  __device__ typename S::Message& await_empty(typename S::Shared& shared) const {
    shared.message_empty[next_.index].wait(next_.parity ^ 1);
    return shared.messages[next_.index];
  }

  __device__ void send(typename S::Shared& shared) {
    shared.message_full[next_.index].arrive();
    pass();
  }

  // For a message that is sent later, or by other warps.
  __device__ void pass() { next_.advance(S::kMessages); }

 private:
  ptx::RingCursor next_;
};

}  // namespace mla::fused::latent
