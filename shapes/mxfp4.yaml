# What mxfp4 gains over fp8: the board shapes of 256k tokens or more, with and without rounding.
name: mxfp4
workloads:
  - &long {op: mla, heads: 16, kv_format: [fp8, mxfp4], precision: [exact, fast], batch: [32, 64, 256], kv_len: 8k}
  - {<<: *long, batch: 256, kv_len: 1k}
