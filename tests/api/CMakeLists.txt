# `mla` comes first, so that the C API is the shared library's and not the copy under the harness.
add_executable(mla-api-tests attention_test.cpp gqa_test.cpp lengths_test.cpp quantise_test.cpp routing_test.cpp
  sparse_test.cpp)
mla_test_code(mla-api-tests mla mla_harness)
add_test(NAME api COMMAND mla-api-tests)

add_library(planning_plugin MODULE planning_plugin.c)
target_include_directories(planning_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_dependencies(mla-api-tests planning_plugin)
set_source_files_properties(lengths_test.cpp PROPERTIES
  COMPILE_DEFINITIONS MLA_PLANNING_PLUGIN="$<TARGET_FILE:planning_plugin>")

add_executable(mla-dispatch-bench dispatch_bench.cpp)
target_link_libraries(mla-dispatch-bench PRIVATE mla mla_harness benchmark::benchmark)
mla_precompiled(mla-dispatch-bench)

set_target_properties(mla-api-tests mla-dispatch-bench PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
