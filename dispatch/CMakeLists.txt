mla_layer(dispatch USES mla_kernels)

# Each table in results/ becomes the default for the device that it was measured on.
file(GLOB tables CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/results/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${tables})
set(shipped_tables "")
foreach(table IN LISTS tables)
  file(READ ${table} text)
  # Baselines and timings may lie there too.
  if(text MATCHES "\"mla-tune routing table\"")
    string(APPEND shipped_tables "R\"table(${text})table\",")
  endif()
endforeach()
configure_file(shipped_tables.cpp.in shipped_tables.cpp @ONLY)
target_sources(mla_dispatch PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/shipped_tables.cpp)

# mla_spec() hands out the headers of the C interface, from which the Python package builds its binding.
set(public_headers "")
foreach(name IN ITEMS types dispatch quantise)
  set(header ${PROJECT_SOURCE_DIR}/include/mla/${name}.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(APPEND public_headers "${text}")
endforeach()
file(CONFIGURE OUTPUT public_headers.hpp @ONLY
  CONTENT [[inline constexpr const char* kPublicHeaders = R"headers(@public_headers@)headers";]])

# libmla is this layer, whose api/ folder is the C interface, and the layers under it.
set_source_files_properties(api/library.cpp PROPERTIES
  COMPILE_DEFINITIONS MLA_RELEASE="${PROJECT_VERSION}" INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)

add_library(mla SHARED $<TARGET_OBJECTS:mla_dispatch>)
target_include_directories(mla INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(mla PRIVATE mla_kernels)
target_link_options(mla PRIVATE LINKER:--version-script=${exports})
set_target_properties(mla PROPERTIES SOVERSION 2 LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})

# For installing. cmake/Install.cmake lists the outside libraries that it needs.
add_library(mla_static STATIC
  $<TARGET_OBJECTS:mla_dispatch> $<TARGET_OBJECTS:mla_kernels> $<TARGET_OBJECTS:mla_device>
  $<TARGET_OBJECTS:mla_spec> $<TARGET_OBJECTS:mla_base>)
set_target_properties(mla_static PROPERTIES
  OUTPUT_NAME mla LINKER_LANGUAGE CXX ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
