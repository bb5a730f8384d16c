# What `cmake --install` and CPack deliver. Every path in it is relative, so the tree may be moved.
# The component `runtime` is what the Python wheel holds; `development` adds what linking needs.
include(CMakePackageConfigHelpers)

set(bundle_dir ${CMAKE_INSTALL_LIBDIR}/mla-tune)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mla)
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

set_target_properties(mla PROPERTIES INSTALL_RPATH "$ORIGIN/mla-tune")
set_target_properties(mla-tune PROPERTIES INSTALL_RPATH "$ORIGIN/${lib_from_bin}/mla-tune")
# Otherwise CMake pads the build's search path with empty entries, which mean the working directory.
set_target_properties(mla mla-tune PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS mla-tune mla mla_static
  RUNTIME COMPONENT runtime
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  ARCHIVE COMPONENT development)
install(DIRECTORY shapes DESTINATION ${CMAKE_INSTALL_DATADIR}/mla-tune COMPONENT runtime)
install(DIRECTORY include/mla TYPE INCLUDE COMPONENT development)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/mla-tune COMPONENT development
  PATTERN __pycache__ EXCLUDE)

# Installs a shared library beside ours, under the name that the loader asks for, and sets `soname` to that.
function(mla_bundle library)
  file(REAL_PATH ${library} file)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${file} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" found "${headers}")
  install(FILES ${file} DESTINATION ${bundle_dir} RENAME ${CMAKE_MATCH_1} COMPONENT runtime)
  set(soname ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

# Highway and fmt travel with us: few machines have them, and Debian has no static builds of them.
foreach(library IN ITEMS ${HIGHWAY_LIBRARY} ${FMT_LIBRARY})
  mla_bundle(${library})
  list(APPEND bundled ${soname})
  cmake_path(GET library STEM stem)
  if(NOT MLA_SELF_CONTAINED)
    install(FILES /usr/share/doc/${stem}-dev/copyright DESTINATION ${bundle_dir} RENAME ${stem}.copyright
      COMPONENT runtime OPTIONAL)
  endif()
endforeach()

# What libmla.a needs beside those and the CUDA runtime, also when a C compiler links it.
set(static_needs ${OpenMP_CXX_LIB_NAMES} stdc++ m ${CMAKE_DL_LIBS})
list(TRANSFORM static_needs PREPEND -l OUTPUT_VARIABLE static_flags)
if(MLA_SELF_CONTAINED)
  include(cmake/SelfContained.cmake)
endif()
if(MLA_HAS_CUDA AND MLA_SELF_CONTAINED)
  list(PREPEND static_flags [[-L${libdir}/mla-tune]] -lcudart_static -lrt)
elseif(MLA_HAS_CUDA)
  list(PREPEND static_flags -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -lrt)
endif()
list(JOIN static_flags " " static_flags)

set(generated ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/mlaConfig.cmake.in ${generated}/mlaConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(${generated}/mlaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/mlaConfig.cmake ${generated}/mlaConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT development)

# The static library has a file of its own, since -lmla takes the shared one even under --static.
function(mla_pkg_config name libs)
  configure_file(cmake/mla.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)
endfunction()
mla_pkg_config(mla [[-L${libdir} -lmla]])
list(TRANSFORM bundled PREPEND [[${libdir}/mla-tune/]])
list(JOIN bundled " " bundled)
mla_pkg_config(mla-static "\${libdir}/libmla.a ${bundled} -Wl,-rpath,\${libdir}/mla-tune ${static_flags}")

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_NAME mla-tune)
set(CPACK_PACKAGE_FILE_NAME mla-tune-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
