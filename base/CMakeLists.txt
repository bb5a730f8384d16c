mla_layer(base USES fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(mla_base
  PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${XXHASH_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})

# conda's include folder has GNU libiconv's header, which would hide the C library's and need one more library.
if(EXISTS "$ENV{CONDA_BUILD_SYSROOT}/usr/include/iconv.h" AND DEFINED ENV{CONDA_BUILD_SYSROOT})
  configure_file($ENV{CONDA_BUILD_SYSROOT}/usr/include/iconv.h libc/iconv.h COPYONLY)
  target_include_directories(mla_base PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/libc)
endif()
