mla_layer(tuning USES mla_store mla_workloads)
