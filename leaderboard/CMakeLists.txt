mla_layer(leaderboard USES mla_tuning)
mla_cuda_sources(mla_leaderboard worker/*.cu ${MLA_GENERAL_CODE})
