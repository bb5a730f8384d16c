# What lets a build run on other machines than its own.

# Each card gets machine code from the PTX that its driver would otherwise compile at the first launch.
foreach(arch IN LISTS MLA_CUDA_EXTRA_ARCHITECTURES)
  if(NOT arch MATCHES "^(8[1-9]|1[0-9][0-9])$")
    message(FATAL_ERROR "MLA_CUDA_EXTRA_ARCHITECTURES has '${arch}'; write it like 89;100;120. "
      "sm_80 and sm_90a are always built")
  endif()
  list(APPEND MLA_AMPERE_CODE -gencode=arch=compute_80,code=sm_${arch})
  if(arch LESS 90)
    list(APPEND MLA_GENERAL_CODE -gencode=arch=compute_80,code=sm_${arch})
  else()
    list(APPEND MLA_GENERAL_CODE -gencode=arch=compute_90,code=sm_${arch})
  endif()
endforeach()

if(MLA_SELF_CONTAINED)
  # C++20 needs a newer libstdc++ than old systems have. A shared one would lose to the one that Python has loaded,
  # and ours is hidden so that plugins and other libraries keep the system's.
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
endif()
