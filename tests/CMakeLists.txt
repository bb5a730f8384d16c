file(GLOB sources CONFIGURE_DEPENDS support/*.cpp spec/*.cpp device/*.cpp kernels/*.cpp dispatch/*.cpp
  workloads/*.cpp harness/*.cpp store/*.cpp tuning/*.cpp leaderboard/*.cpp regression/*.cpp reports/*.cpp)
add_executable(mla-tests ${sources})
target_include_directories(mla-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${HIGHWAY_INCLUDE_DIR})
target_link_libraries(mla-tests PRIVATE mla_reports sqlite ${HIGHWAY_LIBRARY} GTest::gtest_main)
target_compile_options(mla-tests PRIVATE -O1)
target_precompile_headers(mla-tests PRIVATE ${MLA_PRECOMPILED} <gtest/gtest.h>)
# One process for all of them, since opening a GPU takes longer than most of the tests.
add_test(NAME unit COMMAND mla-tests)

add_library(faulty_plugin MODULE plugins/faulty.cpp)
target_link_libraries(faulty_plugin PRIVATE mla_kernels)

add_subdirectory(serving)
add_subdirectory(api)
add_subdirectory(doubles)
if(MLA_HAS_EMULATOR)
  add_subdirectory(hip)
endif()
if(MLA_HAS_CUDA)
  add_subdirectory(cuda)
endif()
