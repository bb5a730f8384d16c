# What entries and Python kernels need beside the program itself.

# Headers for compiling entries, the Python side and the exported look-up are built into the program.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  ${PROJECT_SOURCE_DIR}/spec/lookup.hpp ${PROJECT_SOURCE_DIR}/include/mla/*.h
  ${PROJECT_SOURCE_DIR}/python/entries/*.py ${PROJECT_SOURCE_DIR}/python/mla_tune/*.py
  ${PROJECT_SOURCE_DIR}/python/mla_tune/providers/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
set(embedded_files "")
foreach(name IN LISTS files)
  file(READ ${PROJECT_SOURCE_DIR}/${name} text)
  string(APPEND embedded_files "{\"${name}\", R\"embedded(${text})embedded\"},")
endforeach()
configure_file(leaderboard/embedded_text.cpp.in embedded_text.cpp @ONLY)
target_sources(mla_leaderboard PRIVATE ${PROJECT_BINARY_DIR}/embedded_text.cpp)

file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(leaderboard/embedded_files.cpp TARGET_DIRECTORY mla_leaderboard
  PROPERTIES COMPILE_DEFINITIONS MLA_LIB_FROM_BIN="${lib_from_bin}")

# The harness as a library for a Python process, which cannot load a sanitized one.
if(NOT MLA_SANITIZERS)
  add_library(mla-entry MODULE
    leaderboard/worker/python_entry_main.cpp leaderboard/worker/python_kernels_main.cpp)
  set_target_properties(mla-entry PROPERTIES UNITY_BUILD ${MLA_UNITY})
  mla_precompiled(mla-entry)
  target_link_libraries(mla-entry PRIVATE mla_leaderboard)
  # PyTorch has a CUDA runtime of its own, and the two must not bind to each other.
  target_link_options(mla-entry PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  set_target_properties(mla-entry PROPERTIES
    INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(mla-tune mla-entry mla)
  install(TARGETS mla-entry LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/mla-tune COMPONENT runtime)
endif()
