# The layers of real deployments, as an engine's graphs run them: no lengths are known at capture. The built-in
# tables come from this suite.
name: engines
workloads:
  - &graphs
    op: mla
    heads: [8, 16, 32, 64, 128]
    kv_format: [bf16, fp8]
    page_size: [1, 16, 64]
    q_len: [1, 2, 3, 4]
    batch: [1, 8, 32, 128, 512]  # one of each band
    kv_len: 128k
    kv_capacity: 128k
  - &gqa {<<: *graphs, op: gqa, heads: 32, kv_heads: 8, head_dim: 128, q_len: 1}
  - {<<: *gqa, heads: 8, kv_heads: [1, 2]}
  - {<<: *gqa, heads: 16, kv_heads: 2}
