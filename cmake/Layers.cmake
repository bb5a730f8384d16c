set(MLA_PRECOMPILED <algorithm> <chrono> <filesystem> <functional> <map> <optional> <random> <set> <span>
  <fmt/format.h> <fmt/ranges.h> <nlohmann/json.hpp>)
list(TRANSFORM MLA_PRECOMPILED REPLACE "<(.*)>" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")

# mla_precompiled(TARGET) gives TARGET those headers as dispatch/ has precompiled them, which was with -fPIC.
function(mla_precompiled target)
  target_precompile_headers(${target} REUSE_FROM mla_dispatch)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fPIC>)
endfunction()

# mla_layer(NAME [TEXT] [USES target...] [PRIVATE target...]) makes the current folder the static library mla_NAME.
#
# Its headers are included as "NAME/file.hpp" through a folder that holds only a link to it, so that including
# a layer which is not among USES fails to build. CUDA sources are left for the caller to add. TEXT marks a layer that
# mostly formats text, which gains nothing from more than -O1.
function(mla_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "TEXT" "" "USES;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(FILTER sources EXCLUDE REGEX "main\\.cpp$")
  if(NOT MLA_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "cuda")
  endif()
  if(NOT MLA_HAS_EMULATOR)
    list(FILTER sources EXCLUDE REGEX "^emulator/")
  endif()
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${name} SYMBOLIC)

  add_library(mla_${name} STATIC ${sources})
  target_include_directories(mla_${name} PUBLIC ${view})
  target_link_libraries(mla_${name} PUBLIC ${layer_USES} PRIVATE ${layer_PRIVATE})
  # Parsing nlohmann_json is half the cost of most files from dispatch/ on.
  if(name STREQUAL dispatch)
    target_precompile_headers(mla_${name} PRIVATE ${MLA_PRECOMPILED})
  elseif(TARGET mla_dispatch)
    target_precompile_headers(mla_${name} REUSE_FROM mla_dispatch)
  endif()
  # Instantiating it is most of the rest, which files that are compiled together share.
  if(MLA_UNITY AND TARGET mla_dispatch)
    set_target_properties(mla_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  endif()
  # With -Og, instrumented code compiles much faster, and the folders after harness/ compute little.
  if(MLA_SANITIZERS AND TARGET mla_store)
    target_compile_options(mla_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Og>)
  elseif(layer_TEXT)
    target_compile_options(mla_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()

# mla_cuda_sources(TARGET GLOB FLAG...) adds the matching CUDA files, built for the given architectures.
function(mla_cuda_sources target glob)
  if(MLA_HAS_CUDA)
    file(GLOB sources CONFIGURE_DEPENDS ${glob})
    target_sources(${target} PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${ARGN}")
  endif()
endfunction()
