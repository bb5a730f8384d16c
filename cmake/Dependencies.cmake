# scripts/packages.sh lists the Debian packages that provide these.

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_path(BOOST_TOKENIZER_INCLUDE_DIR boost/token_functions.hpp REQUIRED)

# Static archives are preferred, so that a binary runs on a GPU machine without these packages.
function(mla_find_library target header name)
  find_path(${target}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${target}_LIBRARY NAMES lib${name}.a ${name} NAMES_PER_DIR REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${target}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${target}_INCLUDE_DIR})
endfunction()

mla_find_library(sqlite sqlite3.h sqlite3)
mla_find_library(sqlitecpp SQLiteCpp/Database.h SQLiteCpp)
target_link_libraries(sqlitecpp INTERFACE sqlite)
mla_find_library(yaml yaml-cpp/yaml.h yaml-cpp)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_library(HIGHWAY_LIBRARY hwy REQUIRED)
find_library(FMT_LIBRARY fmt REQUIRED)

if(MLA_TESTS)
  find_package(GTest REQUIRED)
  find_package(benchmark REQUIRED)
endif()
