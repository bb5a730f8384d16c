# DeepSeek V4's three kinds of layer: Flash at tensor parallelism 4 and 1, then Pro, then their indexers.
#
# Every layer reads its latest 128 tokens. Most also read a compressed cache: the entries that the indexer
# chooses, or all.
name: deepseek-v4
workloads:
  - &flash
    op: mla
    heads: 64
    tp: [4, 1]
    layers: 2
    head_dim: 512
    kv_format: fp8_dsv4
    page_size: 64
    window: 128
    sinks: true
    q_len: [1, 2]
    batch: [1, 8, 32, 128]
    kv_len: 32k
  - {<<: *flash, layers: 21, compress: 4, topk: 512}
  - {<<: *flash, layers: 20, compress: 128}
  - {<<: *flash, heads: 128, tp: 1, layers: 30, compress: 4, topk: 1024}
  - {<<: *flash, heads: 128, tp: 1, layers: 31, compress: 128}
  - &indexer {op: indexer, heads: 64, compress: 4, topk: 512, layers: 21, q_len: [1, 2], batch: [1, 8, 32, 128], kv_len: [32k, 128k]}
  - {<<: *indexer, topk: 1024, layers: 30}
