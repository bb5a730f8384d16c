#!POPCORN leaderboard amd-mixed-mla
"""A tuned routing table as a contest entry, from `mla-tune export --format submission`.

It needs the package mla_tune. On another device than the table's, the library's fallback runs.
"""

from typing import Any

import torch
from task import input_t, output_t
from torch import Tensor

import mla_tune

KV_FORMAT = "bf16"
# The precisions and page sizes that were tuned.
LAYOUTS: list[tuple[str, int]] = []
TABLE = ""

table = mla_tune.Table.parse(TABLE)
plans: dict[object, mla_tune.Attention] = {}
page_ids: dict[object, Tensor] = {}


def create(data: input_t, uniform: bool) -> mla_tune.Attention:
    q, _, _, _, config = data
    batch, q_len, kv_len = config["batch_size"], config["q_seq_len"], config["kv_seq_len"]
    # Sequences lie end to end, so they are pages of any size that divides their lengths. Lengths that differ
    # may be others at the next call, and to read them would stall a GPU.
    fitting = (layout for layout in LAYOUTS if (kv_len if uniform else 1) % layout[1] == 0)
    precision, page_size = next(fitting, ("exact", 1))
    geometry = mla_tune.Geometry(
        heads=config["num_heads"],
        qk_dim=config["qk_head_dim"],
        v_dim=config["v_head_dim"],
        kv_format=KV_FORMAT,
        page_size=page_size,
        precision=precision,
    )
    return mla_tune.Attention(
        geometry, device=q.device, max_batch=batch, kv_capacity=kv_len, max_q_len=q_len, table=table
    )


def planned(data: input_t) -> mla_tune.Attention:
    q, kv_data, _, kv_indptr, config = data
    total = len(kv_data["bf16"])
    uniform = total == config["batch_size"] * config["kv_seq_len"]
    key = (*config.values(), total, q.device)
    if key not in plans:
        plans[key] = create(data, uniform)
        page_size = plans[key].geometry.page_size
        page_ids[key] = torch.arange(total // page_size, dtype=torch.int32, device=q.device)
        if uniform:  # The key then implies the lengths, so this plan serves every call.
            plan(plans[key], kv_indptr // page_size, page_ids[key], config)
    if not uniform:
        plan(plans[key], kv_indptr, page_ids[key], config)
    return plans[key]


def plan(attention: mla_tune.Attention, offsets: Tensor, pages: Tensor, config: dict[str, Any]) -> None:
    attention.plan(
        kv_indptr=offsets,
        kv_indices=pages,
        q_len=config["q_seq_len"],
        max_kv_len=config["kv_seq_len"],
        total_kv_len=len(pages) * attention.geometry.page_size,
    )


def custom_kernel(data: input_t) -> output_t:
    q, kv_data, _, _, config = data
    attention = planned(data)
    cache, scale = (kv_data["bf16"], None) if KV_FORMAT == "bf16" else kv_data[KV_FORMAT]
    pages = (-1, attention.geometry.page_size)
    if scale is not None and KV_FORMAT == "mxfp4":
        scale = scale[: len(cache)].unflatten(0, pages)
    return attention.run(q, cache[:, 0].unflatten(0, pages), sm_scale=config["sm_scale"], cache_scale=scale)[
        0
    ]
