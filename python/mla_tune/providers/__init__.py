"""Other packages' decode kernels, in the paged form of `mla_tune.paged`.

Each module imports without its package, lists its kernels in `TUNE`, and has `version(device)`, which returns
the package's version or raises NotImplementedError with the reason why it cannot run on that device.
"""

NAMES = ("flashinfer", "flashmla", "fa3", "sdpa", "vllm_triton", "deepgemm", "aiter")
