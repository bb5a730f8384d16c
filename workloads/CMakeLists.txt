mla_layer(workloads USES mla_dispatch PRIVATE yaml)
target_include_directories(mla_workloads SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR} ${BOOST_TOKENIZER_INCLUDE_DIR})
