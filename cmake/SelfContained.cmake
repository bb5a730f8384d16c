# What the packages add to an installation, from the conda environment that they are built in.
set(prefix $ENV{CONDA_PREFIX})
if(NOT EXISTS ${prefix}/conda-meta)
  message(FATAL_ERROR "MLA_SELF_CONTAINED needs the environment of environment.yml; run scripts/release.sh")
endif()

# They keep their sonames, so that a process with PyTorch has one OpenMP runtime and not two.
foreach(name IN ITEMS gomp.so.1 sqlite3.so SQLiteCpp.so openblas.so.0 gfortran.so.5 quadmath.so.0)
  mla_bundle(${prefix}/lib/lib${name})
endforeach()
if(MLA_HAS_CUDA)
  file(REAL_PATH ${CUDA_cudart_static_LIBRARY} runtime)
  install(FILES ${runtime} DESTINATION ${bundle_dir} COMPONENT development)
  set(cuda_package cuda-cudart-static)
endif()

# The licences of those, and of what is compiled or linked into our own files.
foreach(package IN ITEMS cli11 fmt libboost-headers libgcc libgfortran5 libgomp libhwy libopenblas libsqlite libstdcxx
    nlohmann_json rapidjson sqlitecpp xxhash yaml-cpp-static ${cuda_package})
  file(GLOB record ${prefix}/conda-meta/${package}-[0-9]*.json)
  file(READ ${record} text)
  string(JSON unpacked GET "${text}" extracted_package_dir)
  if(EXISTS ${unpacked}/info/licenses)
    install(DIRECTORY ${unpacked}/info/licenses/ DESTINATION ${bundle_dir}/licences/${package} COMPONENT runtime)
  endif()
  string(JSON licence GET "${text}" license)
  string(JSON version GET "${text}" version)
  string(APPEND licences "${package} ${version}: ${licence}\n")
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/licences.txt "${licences}")
install(FILES ${PROJECT_BINARY_DIR}/licences.txt DESTINATION ${bundle_dir}/licences RENAME index.txt COMPONENT runtime)

# Runs a command on an installed file.
function(mla_patch file)
  list(JOIN ARGN "]] [[" command)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND [[${command}]] \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${file}\")" COMPONENT runtime)
endfunction()

# conda puts the environment's path into whatever it links.
find_program(PATCHELF patchelf REQUIRED)
mla_patch(${CMAKE_INSTALL_BINDIR}/mla-tune ${PATCHELF} --set-rpath $ORIGIN/${lib_from_bin}/mla-tune)
mla_patch(${CMAKE_INSTALL_LIBDIR}/libmla.so.2 ${PATCHELF} --set-rpath $ORIGIN/mla-tune)
mla_patch(${bundle_dir}/libmla-entry.so ${PATCHELF} --set-rpath $ORIGIN)
mla_patch(${bundle_dir}/libSQLiteCpp.so.0 ${PATCHELF} --replace-needed ${prefix}/lib/libsqlite3.so libsqlite3.so.0)

mla_patch(${bundle_dir}/libhwy.so.1 ${prefix}/bin/python ${PROJECT_SOURCE_DIR}/scripts/weaken_libgcc.py)
