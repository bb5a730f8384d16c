mla_layer(kernels USES mla_device PRIVATE ${HIGHWAY_LIBRARY})
target_include_directories(mla_kernels PRIVATE ${HIGHWAY_INCLUDE_DIR})
# Scalable vectors cannot be kept in arrays, which the register blocking needs.
target_compile_definitions(mla_kernels PRIVATE "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

mla_cuda_sources(mla_kernels cuda/*/instances/hopper_*.cu ${MLA_HOPPER_CODE})
mla_cuda_sources(mla_kernels cuda/*/instances/ampere_*.cu ${MLA_AMPERE_CODE})
mla_cuda_sources(mla_kernels cuda/*/*.cu ${MLA_GENERAL_CODE})
if(MLA_HAS_CUDA)
  set_source_files_properties(cuda/bmm/gemm.cpp PROPERTIES
    COMPILE_DEFINITIONS MLA_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
endif()
mla_hip_sources(mla_kernels hip/*/*.hip)

# hash_family(SYMBOL FOLDER...) defines a constant of source_hashes.hpp from the files in those folders.
function(hash_family symbol)
  list(TRANSFORM ARGN APPEND "/*" OUTPUT_VARIABLE globs)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${globs} common/* formats/*)
  list(APPEND files ${PROJECT_SOURCE_DIR}/base/portable.hpp ${PROJECT_SOURCE_DIR}/spec/formats.hpp
    ${PROJECT_SOURCE_DIR}/cmake/Toolchain.cmake)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  if(symbol MATCHES Cuda)
    set(toolchain "${CMAKE_CUDA_COMPILER_VERSION} ${CMAKE_CUDA_FLAGS} ${CMAKE_CUDA_FLAGS_${type}}")
  elseif(symbol MATCHES Hip)
    list(APPEND files ${PROJECT_SOURCE_DIR}/cmake/Hip.cmake ${PROJECT_SOURCE_DIR}/spec/sparsity.hpp)
    set(toolchain "${MLA_HIP_CLANG_VERSION}")
  else()
    list(APPEND files ${CMAKE_CURRENT_SOURCE_DIR}/cpu/call.hpp ${CMAKE_CURRENT_SOURCE_DIR}/cpu/listed_rows.hpp
      ${PROJECT_SOURCE_DIR}/spec/sparsity.hpp)
    set(toolchain "${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}} ${MLA_SANITIZERS}")
  endif()
  list(JOIN files "|" joined)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.cpp)
  add_custom_command(OUTPUT ${output} DEPENDS ${files} COMMENT "Hashing sources for ${symbol}" VERBATIM
    COMMAND ${CMAKE_COMMAND} -DSYMBOL=${symbol} "-DTOOLCHAIN=${toolchain}" "-DFILES=${joined}" -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/cmake/HashSources.cmake)
  target_sources(mla_kernels PRIVATE ${output})
endfunction()

hash_family(kCpuBmmHash cpu/bmm cpu/vectors)
hash_family(kCpuSplitkHash cpu/splitk cpu/fused cpu/vectors)
hash_family(kCpuPersistentHash cpu/persistent cpu/fused cpu/vectors)
hash_family(kHipBmmHash hip/bmm hip/device)
hash_family(kHipSplitkHash hip/splitk hip/fused hip/device)
hash_family(kHipPersistentHash hip/persistent hip/fused hip/device)
if(MLA_HAS_CUDA)
  hash_family(kCudaBmmHash cuda/bmm cuda/common/ptx)
  hash_family(kCudaMlaHash cuda/mla cuda/common)
  hash_family(kCudaGqaHash cuda/gqa cuda/common)
endif()
