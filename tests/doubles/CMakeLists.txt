add_executable(mla-tune-three-cards three_cards.cpp)
target_link_libraries(mla-tune-three-cards PRIVATE mla_main)
target_link_options(mla-tune-three-cards PRIVATE LINKER:--wrap=_ZN3mla11open_deviceE11mla_backendi)

set(kernel_run _ZNK3mla6Kernel3runERK10mla_configRK13mla_sequencesRK11mla_tensorsRK13mla_workspacePv)
add_executable(mla-tune-slowed slowed.cpp)
mla_cuda_sources(mla-tune-slowed slowed_cuda.cu ${MLA_GENERAL_CODE})
target_compile_definitions(mla-tune-slowed PRIVATE MLA_RUN_SYMBOL="${kernel_run}")
target_link_libraries(mla-tune-slowed PRIVATE mla_main)
target_link_options(mla-tune-slowed PRIVATE LINKER:--wrap=${kernel_run})

# Whoever builds the plugin is about to run the command tests.
add_dependencies(faulty_plugin mla-tune-three-cards mla-tune-slowed mla-bench)
