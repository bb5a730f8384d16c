mla_layer(base USES fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(mla_base
  PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${XXHASH_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})
