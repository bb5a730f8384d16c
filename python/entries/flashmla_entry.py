"""The ready-made entry `flashmla`: dense decoding on the bf16 cache, planned once for each set of lengths."""

from typing import Any

import flash_mla  # type: ignore[import-not-found, unused-ignore]
import torch
from _plan_keys import plan_key
from task import input_t, output_t
from torch import Tensor

PAGE_SIZE = 64  # the only one that it reads

plans: dict[object, tuple[Tensor, Tensor, Any]] = {}


def plan(kv_indptr: Tensor, config: dict[str, Any]) -> tuple[Tensor, Tensor, Any]:
    lengths = kv_indptr.diff()
    if (lengths % PAGE_SIZE).any():
        raise ValueError(f"FlashMLA reads a contest's cache only where lengths are multiples of {PAGE_SIZE}")
    steps = torch.arange(config["kv_seq_len"] // PAGE_SIZE, dtype=torch.int32, device=lengths.device)
    block_table = torch.minimum(kv_indptr[:-1, None] // PAGE_SIZE + steps, kv_indptr[-1] // PAGE_SIZE - 1)
    return (
        block_table,
        lengths,
        flash_mla.get_mla_metadata(lengths, config["q_seq_len"] * config["num_heads"], 1),
    )


def custom_kernel(data: input_t) -> output_t:
    q, kv_data, _, kv_indptr, config = data
    key = plan_key(data)
    if key not in plans:
        plans[key] = plan(kv_indptr, config)
    block_table, lengths, metadata = plans[key]
    out: Tensor = flash_mla.flash_mla_with_kvcache(
        q.view(config["batch_size"], -1, *q.shape[1:]),
        kv_data["bf16"].view(-1, PAGE_SIZE, 1, q.shape[-1]),
        block_table,
        lengths,
        config["v_head_dim"],
        *metadata,
        softmax_scale=config["sm_scale"],
        causal=True,
    )[0]
    return out.flatten(0, 1)
