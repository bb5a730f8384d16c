mla_layer(leaderboard USES mla_tuning)
mla_cuda_sources(mla_leaderboard worker/*.cu ${MLA_GENERAL_CODE})

# Two batches, since the library for Python entries links only the worker's.
file(GLOB parent_side *.cpp)
file(GLOB worker_side worker/*.cpp)
set_source_files_properties(${parent_side} PROPERTIES UNITY_GROUP parent)
set_source_files_properties(${worker_side} PROPERTIES UNITY_GROUP worker)
set_target_properties(mla_leaderboard PROPERTIES UNITY_BUILD_MODE GROUP)
