# What the largest deployments run on one GPU: all of DeepSeek's heads, or large batches of GQA on small pages.
name: large
workloads:
  - &mla {op: mla, heads: 128, kv_format: bf16, batch: [32, 128], kv_len: 4k, q_len: [1, 2]}
  - {<<: *mla, kv_format: fp8, precision: fast}  # The best exact kernel is timed too.
  - &gqa {op: gqa, heads: 32, kv_heads: 8, head_dim: 128, kv_format: [bf16, fp8], page_size: 16, batch: [32, 128], kv_len: 4k}
  - {<<: *gqa, heads: 8, kv_heads: 1}
