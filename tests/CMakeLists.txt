# One precompiled header serves all tests, so all are compiled alike.
file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
add_library(test_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled.cpp)
target_precompile_headers(test_headers PRIVATE ${MLA_PRECOMPILED} "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>")
target_include_directories(test_headers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${HIGHWAY_INCLUDE_DIR})
target_compile_options(test_headers PUBLIC "$<$<COMPILE_LANGUAGE:CXX>:-Og;-fPIC>")
target_link_libraries(test_headers PUBLIC GTest::gtest_main fmt::fmt nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

# mla_test_code(TARGET LIBRARY...) compiles TARGET as test code that uses these libraries.
function(mla_test_code target)
  target_link_libraries(${target} PUBLIC ${ARGN} test_headers)
  target_precompile_headers(${target} REUSE_FROM test_headers)
endfunction()

add_library(test_support STATIC support/cases.cpp)
mla_test_code(test_support mla_harness)
set_source_files_properties(support/cases.cpp PROPERTIES COMPILE_OPTIONS -O1)  # It fills whole caches.

# One process for the unit tests of all folders, since opening a GPU takes longer than most of them.
add_executable(mla-tests)
add_test(NAME unit COMMAND mla-tests)

# mla_unit_tests(FOLDER LIBRARY...) adds FOLDER/*_test.cpp to mla-tests. The program mla-tests-FOLDER has them
# alone, and is built only on request.
function(mla_unit_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*_test.cpp)
  if(sources)
    add_library(${folder}_tests OBJECT ${sources})
    mla_test_code(${folder}_tests ${ARGN})
    add_executable(mla-tests-${folder} EXCLUDE_FROM_ALL)
    target_link_libraries(mla-tests-${folder} PRIVATE ${folder}_tests)
    target_link_libraries(mla-tests PRIVATE ${folder}_tests)
  endif()
endfunction()

foreach(folder base spec device dispatch workloads tuning leaderboard regression serving)
  mla_unit_tests(${folder} mla_${folder})
endforeach()
mla_unit_tests(kernels test_support ${HIGHWAY_LIBRARY})
mla_unit_tests(harness test_support)
mla_unit_tests(store mla_store sqlite)
mla_unit_tests(reports mla_reports test_support)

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
