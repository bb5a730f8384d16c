workloads:
  - {op: indexer, heads: 4, topk: 16, compress: [0, 4], batch: 2, kv_len: 1k, q_len: 16}
  - {kv_format: fp8_dsv4, head_dim: 512, window: 8, sinks: true, compress: 4, topk: 8, lists: uniform, batch: 1, kv_len: 99}
  - &gqa {op: gqa, heads: 4, kv_heads: 2, head_dim: 64, kv_format: fp8, q_dtype: fp8, head_scales: true, batch: 1, kv_len: 99}
  - {<<: *gqa, index_block: 8, index_lists: 2, topk: 16, causal: false}
  - {<<: *gqa, chunk: 32, cp_size: 4, cp_rank: [0, 3], cp_interleave: 2, kv_capacity: 1k}
