# A project of its own, since libFuzzer needs Clang. It compiles only the parsers; scripts/fuzz.sh runs it.
cmake_minimum_required(VERSION 3.22)
project(mla_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
find_package(fmt REQUIRED)
find_library(YAML_LIBRARY yaml-cpp REQUIRED)

set(patterns
  base/* spec/* device/device dispatch/json dispatch/table* workloads/* workloads/*/*
  harness/inputs/case_file harness/inputs/tensor_file
  harness/worker/channel harness/worker/interrupt harness/worker/messages)
list(TRANSFORM patterns REPLACE ".+" "${root}/\\0.cpp")
file(GLOB sources CONFIGURE_DEPENDS ${patterns})

add_executable(mla-fuzz targets.cpp ${sources})
target_include_directories(mla-fuzz PRIVATE ${root} ${root}/include)
target_compile_definitions(mla-fuzz PRIVATE _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,signed-integer-overflow,float-cast-overflow,integer-divide-by-zero,shift)
target_compile_options(mla-fuzz PRIVATE ${sanitizers} -fno-sanitize-recover=all -ffunction-sections -w)
# These files also refer to kernels and devices, which no parser calls and which take long to build.
# So a parser's helper that is missing from the patterns shows as a call to address 0.
target_link_options(mla-fuzz PRIVATE ${sanitizers} -no-pie LINKER:--unresolved-symbols=ignore-in-object-files)
target_link_libraries(mla-fuzz PRIVATE fmt::fmt ${YAML_LIBRARY})
target_precompile_headers(mla-fuzz PRIVATE <filesystem> <fstream> <set> <fmt/ranges.h> <nlohmann/json.hpp>)
