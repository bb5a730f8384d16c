# DeepSeek V3.2's and V4's layers, as an engine's graphs run them. Their built-in routes come from this suite.
name: engines-sparse
workloads:
  - &v32
    op: mla
    heads: [8, 16, 64, 128]
    kv_format: fp8_dsv32
    topk: 2048
    q_len: [1, 2]
    batch: [1, 8, 32, 128]  # one of each band
    kv_len: 128k
    kv_capacity: 128k
  - {<<: *v32, op: indexer, heads: 64, kv_format: fp8_indexer, precision: [exact, fast]}
  - &v4 {<<: *v32, heads: [16, 64], head_dim: 512, kv_format: fp8_dsv4, window: 128, sinks: true, compress: 4, topk: 512}
  - {<<: *v4, heads: 128, topk: 1024}
