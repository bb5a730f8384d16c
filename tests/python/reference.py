"""Inputs, and attention in plain PyTorch."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

SM_SCALE = 0.135234
Results = tuple[Tensor, Tensor]


class Paged(NamedTuple):
    cache: Tensor
    block_table: Tensor
    kv_lens: Tensor


def normal(device: str, *shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape).to(device, dtype)


def ints(device: str, values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=device)


def moved(device: str, value: Any) -> Any:
    """Moves the tensors in it, and keeps their strides."""

    def move(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device).copy_(
            tensor
        )

    return tree_map_only(Tensor, move, value)


def paged(device: str, lengths: Sequence[int], page_size: int = 64, slot: Sequence[int] = (576,)) -> Paged:
    """Shuffled pages, and -1 in the table's unused entries."""
    counts = [math.ceil(length / page_size) for length in lengths]
    table = torch.full((len(lengths), max(counts)), -1, dtype=torch.int32)
    for row, pages in zip(table, torch.randperm(sum(counts)).split_with_sizes(counts), strict=True):
        row[: len(pages)] = pages
    return Paged(normal(device, sum(counts), page_size, *slot), table.to(device), ints(device, lengths))


def attend(
    q: Tensor, data: Paged, q_lens: Sequence[int], *, causal: bool = True, sm_scale: float = SM_SCALE
) -> Results:
    """In fp64 on the CPU, for q [tokens, heads, 576]."""
    cache, outs, lses = data.cache.cpu().double(), [], []
    sequences = zip(
        q.cpu().double().split_with_sizes(q_lens), data.block_table.cpu(), data.kv_lens.tolist(), strict=True
    )
    for queries, pages, length in sequences:
        for index, query in enumerate(queries):
            seen = max(length - len(queries) + index + 1, 0) if causal else length
            keys = cache[pages].flatten(0, 1)[:seen]
            scores = query @ keys.T * sm_scale
            outs.append(scores.softmax(-1) @ keys[:, :512])
            lses.append(scores.logsumexp(-1))
    return torch.stack(outs), torch.stack(lses)


def offsets(device: str, counts: Sequence[int]) -> Tensor:
    return ints(device, [0, *itertools.accumulate(counts)])


def assert_matches(results: Results, expected: Results) -> None:
    out, lse = (tensor.cpu().double() for tensor in results)
    assert out.shape == expected[0].shape
    assert ((out - expected[0]).norm(dim=-1) <= 0.01 * expected[0].norm(dim=-1) + 1e-6).all()
    torch.testing.assert_close(lse, expected[1], atol=0.005, rtol=0.0001)


def decode_mxfp4(codes: Tensor, scales: Tensor) -> Tensor:
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=codes.device)
    nibbles = torch.stack([codes & 15, codes >> 4], dim=-1).flatten(-2).long()
    return torch.cat([magnitudes, -magnitudes])[nibbles] * (scales.float() - 127).exp2().repeat_interleave(
        32, -1
    )


def attend_gqa(
    q: Tensor,
    data: Paged,
    values: Tensor,
    q_lens: Sequence[int],
    sm_scale: float,
    window: int = 0,
    soft_cap: float = 0,
) -> Results:
    """In fp64 on the CPU, for data.cache and values [pages, page_size, kv_heads, dim]."""
    sides = [side.cpu().double() for side in (data.cache, values)]
    outs, lses = [], []
    for queries, pages, length in zip(
        q.cpu().double().split_with_sizes(q_lens), data.block_table.cpu(), data.kv_lens.tolist(), strict=True
    ):
        k, v = (side[pages].flatten(0, 1).repeat_interleave(q.shape[1] // side.shape[2], 1) for side in sides)
        for end, query in enumerate(queries, length - len(queries) + 1):
            seen = slice(max(end - window, 0) if window else 0, max(end, 0))
            scores = torch.einsum("hd,thd->ht", query, k[seen]) * sm_scale
            scores = soft_cap * (scores / soft_cap).tanh() if soft_cap else scores
            outs.append(torch.einsum("ht,thd->hd", scores.softmax(-1), v[seen]))
            lses.append(scores.logsumexp(-1))
    return torch.stack(outs), torch.stack(lses)
