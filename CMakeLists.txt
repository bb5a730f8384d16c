cmake_minimum_required(VERSION 3.22)
project(mla_tune VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "Autotuner and dispatcher for LLM decode attention")

set(MLA_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO, ON or OFF")
set(MLA_CUDA_EXTRA_ARCHITECTURES "" CACHE STRING "Machine code beside sm_80 and sm_90a, for example 89;100;120")
set(MLA_SANITIZERS "" CACHE STRING "For example address,undefined")
option(MLA_SELF_CONTAINED "Install every library that manylinux_2_28 lacks. scripts/release.sh sets it" OFF)
option(MLA_TESTS "Build the tests and benchmarks" ON)
option(MLA_UNITY "Compile files in batches, which makes a full build faster and a small change slower" ON)
option(MLA_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Portability.cmake)
include(cmake/Hip.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# In dependency order: a folder uses only those before it.
foreach(folder base spec device kernels dispatch workloads harness store tuning leaderboard regression reports
    serving cli)
  add_subdirectory(${folder})
endforeach()

include(cmake/Entries.cmake)
include(cmake/Install.cmake OPTIONAL)
if(MLA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
