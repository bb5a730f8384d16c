mla_layer(store USES mla_harness sqlitecpp PRIVATE Threads::Threads m)
target_compile_definitions(mla_store PUBLIC MLA_VERSION="${PROJECT_VERSION}")
