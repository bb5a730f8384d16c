add_executable(mla-serving-bench serving_bench.cpp)
target_link_libraries(mla-serving-bench PRIVATE mla_serving benchmark::benchmark)
mla_precompiled(mla-serving-bench)
