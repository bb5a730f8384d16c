# DeepSeek V3.2's sparse attention at tensor parallelism 16, 8, 2 and 1, and its indexer.
#
# Past 2048 tokens a longer sequence only spreads the same number of entries further.
name: deepseek-v32
workloads:
  - op: mla
    heads: 128
    tp: [16, 8, 2, 1]
    layers: 61
    kv_format: fp8_dsv32
    page_size: 64
    topk: 2048
    sm_scale: 0.135234
    q_len: [1, 2]
    batch: [1, 8, 32, 128]
    kv_len: [1k, 32k]
  - op: indexer
    heads: 64
    topk: 2048
    layers: 61
    precision: [exact, fast]  # The engines run it at fast.
    q_len: [1, 2]
    batch: [1, 8, 32, 128]
    kv_len: [8k, 32k, 128k]
