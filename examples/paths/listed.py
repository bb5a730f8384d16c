"""Sparse MLA and its indexer in plain PyTorch, in the paged form.

mla-tune --shapes deepseek-v32 --kv-format fp8_indexer --batch 1 --kv-len 8k --plugin examples/paths/listed.py
"""

from typing import Any

import torch
from torch import Tensor

TUNE: dict[str, dict[str, list[int]]] = {"listed_rows": {}, "ranked_keys": {}}


def gather(cache: Tensor, indices: Tensor, lens: Tensor | None) -> tuple[Tensor, Tensor]:
    """The rows [tokens, width, dim], and which count. The others may hold NaN, and become zeros."""
    counts = indices >= 0
    if lens is not None:
        counts &= torch.arange(indices.shape[1], device=lens.device) < lens[:, None]
    slots = torch.where(counts, indices, 0)
    rows = cache[slots // cache.shape[1], slots % cache.shape[1]].float()
    return torch.where(counts[..., None], rows, 0), counts


class listed_rows:
    features = "mla q_bf16 bf16 topk window compress sinks"

    def __init__(self, shape: Any) -> None:
        self.v_dim = shape.geometry.v_dim

    def run(self, _sequences: Any, layer: Any) -> tuple[Tensor, Tensor]:
        parts = [gather(layer.cache, layer.indices, layer.index_lens)]
        if layer.cache2 is not None:
            parts.append(gather(layer.cache2, layer.indices2, layer.index_lens2))
        rows, counts = (torch.cat(both, dim=1) for both in zip(*parts, strict=True))
        scores = torch.where(counts[:, None], layer.q.float() @ rows.mT * layer.sm_scale, -torch.inf)
        lse = scores.logsumexp(-1)
        total = lse if layer.sinks is None else lse.logaddexp(layer.sinks)
        weights = (scores - total[..., None]).exp().nan_to_num()
        return (weights @ rows[..., : self.v_dim]).bfloat16(), lse


class ranked_keys:
    features = "indexer q_fp8 fp8_indexer topk"
    sized_by_capacity = True

    def __init__(self, shape: Any) -> None:
        self.shape = shape

    def run(self, sequences: Any, layer: Any) -> Tensor:
        geometry, device, batch, q_len = self.shape
        pages = layer.cache.flatten(1)[sequences.block_table.clamp(0, len(layer.cache) - 1)]
        codes, scales = pages.split(geometry.page_size * geometry.qk_dim, dim=-1)
        keys = codes.reshape(batch, 1, -1, geometry.qk_dim).view(torch.float8_e4m3fn).float()
        scores = (layer.q.float().view(batch, q_len, geometry.heads, -1) @ keys.mT).relu()
        logits = (layer.weights.view(batch, q_len, 1, -1) @ scores).squeeze(2)
        logits *= scales.reshape(batch, 1, -1).view(torch.float32)
        seen = sequences.kv_lens[:, None] + torch.arange(1 - q_len, 1, device=device)
        logits = torch.where(
            torch.arange(logits.shape[-1], device=device) < seen[..., None], logits, -torch.inf
        )
        best = torch.nn.functional.pad(logits, (0, geometry.topk), value=-torch.inf).topk(geometry.topk)
        chosen: Tensor = torch.where(best.values > -torch.inf, best.indices, -1)
        return chosen.int().flatten(0, 1)
