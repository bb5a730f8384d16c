#!/usr/bin/env python3
"""Times the host's part of an eager call: ours beside FlashInfer's and FlashMLA's, where they are installed.

The kernels are short and nothing waits for them, so the time is that of Python and of the launch.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import mla_tune
from mla_tune.providers import flashinfer, flashmla

BATCH, HEADS, PAGES = 4, 16, 2  # for each sequence
ROUNDS, CALLS = 30, 100


def host_us(call: Callable[[], object]) -> float:
    """Of the fastest round, since other programs can only add time."""
    rounds = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        begin = time.perf_counter()
        for _ in range(CALLS):
            call()
        rounds.append(1e6 * (time.perf_counter() - begin) / CALLS)
    return min(rounds)


def calls() -> Iterator[tuple[str, Callable[[], object]]]:
    q = torch.randn(BATCH, HEADS, 576, dtype=torch.bfloat16, device="cuda")
    cache = torch.randn(BATCH * PAGES, 64, 576, dtype=torch.bfloat16, device="cuda")
    table = torch.arange(BATCH * PAGES, dtype=torch.int32, device="cuda").view(BATCH, PAGES)
    lengths = torch.full((BATCH,), 64 * PAGES, dtype=torch.int32, device="cuda")
    geometry = mla_tune.Geometry(heads=HEADS)
    attention = mla_tune.Attention(geometry, device="cuda", max_batch=BATCH, kv_capacity=64 * PAGES)
    attention.plan(kv_lens=lengths, block_table=table)
    yield "Attention.run", lambda: attention.run(q, cache, sm_scale=0.1)

    def as_flash_mla(package: Any) -> Callable[[], object]:
        operands = (q[:, None], cache[:, :, None], table, lengths, 512, *package.get_mla_metadata())
        return lambda: package.flash_mla_with_kvcache(*operands, softmax_scale=0.1, causal=True)

    yield "our flash_mla_with_kvcache", as_flash_mla(mla_tune)
    try:
        yield "FlashMLA's", as_flash_mla(flashmla._dense_package())
        package = flashinfer._package()
    except NotImplementedError as reason:
        print(f"A peer is left out: {reason}")
        return
    wrapper = package.mla.BatchMLAPagedAttentionWrapper(q.new_zeros(128 << 20, dtype=torch.uint8))
    offsets = torch.arange(BATCH + 1, dtype=torch.int32)
    wrapper.plan(
        metadata=package.mla.MLAPlanMetadata.csr(offsets, offsets * PAGES, table.flatten(), lengths.cpu()),
        num_heads=HEADS,
        head_dim_ckv=512,
        head_dim_kpe=64,
        page_size=64,
        causal=False,
        sm_scale=0.1,
        q_data_type=q.dtype,
        kv_data_type=q.dtype,
        lse_mode="basee",
    )
    yield (
        "FlashInfer's run",
        lambda: wrapper.run(query=q, kv_cache=cache, return_lse=True, return_lse_base_on_e=True),
    )


def main() -> None:
    for name, call in calls():
        print(f"{name:<28}{host_us(call):6.1f} us")


if __name__ == "__main__":
    main()
