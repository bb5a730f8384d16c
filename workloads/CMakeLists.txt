mla_layer(workloads USES mla_dispatch PRIVATE yaml)
