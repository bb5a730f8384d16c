# The regression gate's suite, for --table: few shapes, each leaning on another part of the kernels.
name: ci
workloads:
  - {kv_format: bf16, batch: 4, kv_len: 1k}                           # launch and merge
  - {kv_format: bf16, batch: 64, kv_len: 1k}                          # bandwidth
  - {kv_format: fp8, batch: 32, kv_len: 4k}                           # long splits
  - {kv_format: mxfp4, batch: 64, kv_len: 1k}                         # decoding
  - {kv_format: fp8, batch: 32, kv_len: 1k, q_len: 2, lengths: ragged}  # planning and masks
  - {kv_format: bf16, heads: 128, batch: 2, kv_len: 2k}               # arithmetic
