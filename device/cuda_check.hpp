#pragma once

#include <cuda_runtime_api.h>

namespace mla {

[[noreturn]] void fail_cuda(cudaError_t code, const char* action);

inline void check_cuda(cudaError_t code, const char* action) {
  if (code != cudaSuccess) fail_cuda(code, action);
}

// The calling thread's context, which is null until the thread has used a GPU.
void* current_cuda_context();
void restore_cuda_context(void* context) noexcept;

// Makes a GPU current for a scope, and leaves the caller's choice as it was.
class CurrentGpu {
 public:
  explicit CurrentGpu(int index) : index_(index) {
    check_cuda(cudaGetDevice(&previous_), "reading the current GPU");
    if (previous_ == index_) return;
    context_ = current_cuda_context();
    check_cuda(cudaSetDevice(index_), "selecting the GPU");
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  // Not cudaSetDevice, which would create a context on GPU 0 for a thread that never used it.
  ~CurrentGpu() {
    if (previous_ != index_) restore_cuda_context(context_);
  }

 private:
  int index_;
  int previous_ = 0;
  void* context_ = nullptr;
};

}  // namespace mla
