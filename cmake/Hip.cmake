# The compiler for AMD's cards. Sets MLA_HIP_TARGETS, to those that it can build, and MLA_HAS_EMULATOR.
#
# The host side of the backend needs nothing of ROCm's, and is always built. CMake's HIP language is not used: it
# needs a whole ROCm, where any recent clang with lld will do.
set(MLA_HIP AUTO CACHE STRING "Build the kernels for AMD's cards, and their emulator: AUTO, ON or OFF")
set(MLA_HIP_COMPILER "" CACHE FILEPATH "The clang++ for them. By default conda's, ROCm's or Debian's")

# Fused multiply-adds would change the bits of generated inputs, and unbalance `score - peak`. LDS, not registers,
# limits gfx942 to one wave for each SIMD, which clang reports as a failed pass.
set(MLA_HIP_FLAGS -x hip -std=c++20 -O3 --offload-device-only --no-gpu-bundle-output -nogpuinc -nogpulib
  -mcode-object-version=5 -ffp-contract=off -fno-strict-aliasing -Wall -Wextra -Wno-pass-failed
  -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
  -include kernels/hip/device/prelude.hpp)

set(MLA_HIP_TARGETS "")
set(MLA_HAS_EMULATOR OFF)
# The sanitizers cannot follow the emulator's fibers.
if(MLA_HIP AND NOT MLA_SANITIZERS)
  # As a glob, so that installing one of these later configures again.
  file(GLOB found CONFIGURE_DEPENDS $ENV{ROCM_PATH}/llvm/bin/clang++ /opt/rocm/llvm/bin/clang++
    /usr/lib/llvm-2[1-9]/bin/clang++ /usr/lib/llvm-2[1-9]/bin/lld /usr/lib/*/libboost_context.a)
  list(FILTER found INCLUDE REGEX "^/usr/lib/llvm.*clang")
  list(REVERSE found)
  set(compilers $ENV{ROCM_PATH}/llvm/bin/clang++ /opt/rocm/llvm/bin/clang++ ${found})
  if(DEFINED ENV{CONDA_PREFIX})  # as environment.yml installs it
    list(PREPEND compilers $ENV{CONDA_PREFIX}/bin/clang++-22)
  endif()
  if(MLA_HIP_COMPILER)
    set(compilers ${MLA_HIP_COMPILER})
  endif()
  foreach(compiler IN LISTS compilers)
    if(MLA_HIP_TARGETS OR NOT EXISTS ${compiler})
      continue()
    endif()
    set(MLA_HIP_CLANG ${compiler})
    execute_process(COMMAND ${compiler} --version OUTPUT_VARIABLE MLA_HIP_CLANG_VERSION)
    string(REGEX MATCH "version [0-9.]+" MLA_HIP_CLANG_VERSION "${MLA_HIP_CLANG_VERSION}")
    foreach(arch 942 950)
      # This file uses every instruction.
      execute_process(RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint
        COMMAND ${compiler} ${MLA_HIP_FLAGS} --offload-arch=gfx${arch} -DMLA_ARCH=${arch} -DMLA_GFX=gfx${arch}
                ${PROJECT_SOURCE_DIR}/kernels/hip/self_test/forms.hip -o ${PROJECT_BINARY_DIR}/CMakeFiles/hip-trial)
      if(failed)
        string(REGEX MATCH "error: [^\n]*" complaint "${complaint}")
        message(STATUS "${compiler} cannot build gfx${arch}: ${complaint}")
      else()
        list(APPEND MLA_HIP_TARGETS ${arch})
      endif()
    endforeach()
  endforeach()

  find_path(BOOST_CONTEXT_INCLUDE_DIR boost/context/fiber.hpp)
  find_library(BOOST_CONTEXT_LIBRARY NAMES libboost_context.a boost_context NAMES_PER_DIR)
  # The emulator is for work on the kernels, so packages leave it out.
  if(MLA_HIP_TARGETS AND BOOST_CONTEXT_INCLUDE_DIR AND BOOST_CONTEXT_LIBRARY AND NOT MLA_SELF_CONTAINED)
    set(MLA_HAS_EMULATOR ON)
  elseif(NOT MLA_HIP_TARGETS AND NOT MLA_HIP STREQUAL AUTO)
    message(FATAL_ERROR "MLA_HIP is ${MLA_HIP}, but neither ROCm nor clang 22 with lld was found")
  endif()
endif()
list(JOIN MLA_HIP_TARGETS " " listed)
message(STATUS "HIP targets: [${listed}], emulator: ${MLA_HAS_EMULATOR}")

# mla_hip_sources(TARGET GLOB) builds each matching NAME.hip into hsaco/NAME.gfxARCH.hsaco, and gives the target the
# function NAME_image(arch), which returns that code or null.
function(mla_hip_sources target glob)
  file(GLOB sources CONFIGURE_DEPENDS ${glob})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/hsaco)
  set(text "")
  set(objects "")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    set(choices "")
    foreach(arch IN LISTS MLA_HIP_TARGETS)
      set(object ${PROJECT_BINARY_DIR}/hsaco/${name}.gfx${arch}.hsaco)
      string(REPLACE " " "\\ " rule "${object}")
      # The driver ignores -MD in this mode.
      add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM COMMAND_EXPAND_LISTS
        COMMENT "Building ${name}.hip for gfx${arch}"
        COMMAND ${MLA_HIP_CLANG} ${MLA_HIP_FLAGS} $<$<BOOL:${MLA_WERROR}>:-Werror> --offload-arch=gfx${arch}
                -DMLA_ARCH=${arch} -DMLA_GFX=gfx${arch} -Xclang -dependency-file -Xclang ${object}.d
                -Xclang -MT -Xclang ${rule} ${source} -o ${object})
      list(APPEND objects ${object})
      set(symbol mla_${name}_gfx${arch})
      string(APPEND text "asm(R\"(.pushsection .rodata\n.balign 64\n${symbol}:\n.incbin \"${object}\"\n.popsection)\");\n"
        "extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${symbol}[];\n")
      string(APPEND choices "arch == ${arch} ? ${symbol} : ")
    endforeach()
    string(APPEND text "namespace mla::hip { const void* ${name}_image([[maybe_unused]] int arch) { "
      "return ${choices}nullptr; } }\n")
  endforeach()
  set(embedding ${CMAKE_CURRENT_BINARY_DIR}/hip_images.cpp)
  file(CONFIGURE OUTPUT ${embedding} CONTENT "${text}" @ONLY)
  set_source_files_properties(${embedding} PROPERTIES OBJECT_DEPENDS "${objects}" SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE ${embedding} ${objects})
endfunction()
