"""The ready-made entry `flashinfer`: its paged MLA wrapper on the bf16 cache, with its plans kept."""

from typing import Any

import flashinfer  # type: ignore[import-not-found, unused-ignore]
import torch
from _plan_keys import plan_key
from task import input_t, output_t

WORKSPACE_BYTES = 128 << 20

plans: dict[object, tuple[Any, int]] = {}


def plan(data: input_t) -> tuple[Any, int]:
    q, kv_data, qo_indptr, kv_indptr, config = data
    lengths = kv_indptr.diff()
    page_size = 1 if (lengths % 64).any() else 64
    pages = torch.arange(len(kv_data["bf16"]) // page_size, dtype=torch.int32, device=q.device)
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(q.new_empty(WORKSPACE_BYTES, dtype=torch.uint8))
    sizes = (config["num_heads"], config["kv_lora_rank"], config["qk_rope_head_dim"], page_size)
    causal = config["q_seq_len"] > 1
    wrapper.plan(
        qo_indptr,
        kv_indptr // page_size,
        pages,
        lengths,
        *sizes,
        causal,
        config["sm_scale"],
        q.dtype,
        q.dtype,
    )
    return wrapper, page_size


def custom_kernel(data: input_t) -> output_t:
    q, kv_data, _, _, config = data
    key = plan_key(data)
    if key not in plans:
        plans[key] = plan(data)
    wrapper, page_size = plans[key]
    cache, rank = kv_data["bf16"].view(-1, page_size, q.shape[-1]), config["kv_lora_rank"]
    out: output_t = wrapper.run(q[..., :rank], q[..., rank:], cache[..., :rank], cache[..., rank:])
    return out
