# The emulator's machine as a library that stands in for libamdhip64 and librocblas.
add_library(hip_double MODULE runtime_double.cpp)
target_link_libraries(hip_double PRIVATE mla_harness)

mla_unit_tests(hip test_support)
add_dependencies(mla-api-tests hip_double)
add_dependencies(faulty_plugin hip_double)

# libmla on the two cards. The double allocates for each launch, and would spend a minute on the longest case.
foreach(arch IN LISTS MLA_HIP_TARGETS)
  add_test(NAME api_gfx${arch} COMMAND mla-api-tests --gtest_filter=*/hip-*AllocateNothing*:*100000*)
  set(double $<TARGET_FILE:hip_double>)
  set_tests_properties(api_gfx${arch} PROPERTIES FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests"
    ENVIRONMENT "MLA_HIP_LIBRARY=${double};MLA_ROCBLAS_LIBRARY=${double};DOUBLE_CARDS=gfx${arch};MLA_TEST_BACKEND=hip")
endforeach()
