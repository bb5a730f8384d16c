# The CUDA kernels' host code, with its calls diverted to a double.
add_executable(mla-cuda-limits-tests limits_test.cpp runtime_double.cpp)
mla_test_code(mla-cuda-limits-tests mla_harness)
foreach(call cudaGetDevice cudaGetLastError cudaGetErrorString cudaFuncGetAttributes cudaFuncSetAttribute
    cudaLaunchKernelExC cudaMemsetAsync __cudaPushCallConfiguration cudaDeviceGetAttribute)
  target_link_options(mla-cuda-limits-tests PRIVATE LINKER:--wrap=${call})
endforeach()
add_test(NAME cuda_limits COMMAND mla-cuda-limits-tests)

add_executable(mla-cuda-timer-tests pinning_test.cpp)
mla_cuda_sources(mla-cuda-timer-tests pointer_chase.cu ${MLA_GENERAL_CODE})
mla_test_code(mla-cuda-timer-tests mla_harness)
add_test(NAME cuda_timer COMMAND mla-cuda-timer-tests)
