"""Three ways to compute one contest entry. docs/your-kernels.md walks from here to a routed submission."""

import functools
import importlib
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TUNE = {
    "path_bmm": {},
    "path_splitk": {"splits": [1, 4, 8, 32], "block": [32, 64]},
    "path_persistent": {},
}

# q, kv_data, qo_indptr, kv_indptr, config
Data = tuple[Tensor, dict[str, Any], Tensor, Tensor, dict[str, Any]]


def path_bmm(data: Data) -> Tensor:
    """Two batched products on the bf16 cache. Scores in bf16 would not be exact."""
    q, kv_data, _, _, config = data
    if config["q_seq_len"] > 1:
        raise NotImplementedError("has no causal mask")
    cache = kv_data["bf16"].view(config["batch_size"], -1, q.shape[-1])
    if q.is_cuda:
        scores = torch.bmm(q, cache.mT, out_dtype=torch.float32)
    else:
        cache = cache.float()
        scores = torch.bmm(q.float(), cache.mT)
    weights = torch.softmax(scores * config["sm_scale"], dim=-1).to(cache.dtype)
    return torch.bmm(weights, cache[..., : config["v_head_dim"]]).to(q.dtype)


@triton.jit
def attend_split(q, cache, cache_scale, kv_indptr, parts, lses, sm_scale, BLOCK: tl.constexpr):
    sequence, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    first, last = tl.load(kv_indptr + sequence), tl.load(kv_indptr + sequence + 1)
    share = tl.cdiv(tl.cdiv(last - first, splits), BLOCK) * BLOCK
    begin = first + split * share
    end = tl.minimum(begin + share, last)

    heads, latent, rope = tl.arange(0, 16), tl.arange(0, 512), 512 + tl.arange(0, 64)
    rows = q + (sequence * 16 + heads[:, None]) * 576
    q_latent, q_rope = tl.load(rows + latent), tl.load(rows + rope)
    scale = tl.load(cache_scale)
    top = tl.full([16], -1e30, tl.float32)
    total = tl.zeros([16], tl.float32)
    sums = tl.zeros([16, 512], tl.float32)
    for start in range(begin, end, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        keys, inside = cache + tokens[:, None].to(tl.int64) * 576, tokens[:, None] < end
        values = tl.load(keys + latent, inside, 0.0).to(tl.bfloat16)
        k_rope = tl.load(keys + rope, inside, 0.0).to(tl.bfloat16)
        scores = tl.dot(q_rope, k_rope.T, tl.dot(q_latent, values.T)) * (scale * sm_scale)
        scores = tl.where(tokens < end, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.bfloat16), values, sums * fade[:, None])
        top = new_top

    slot = (sequence * 16 + heads) * splits + split
    tl.store(parts + slot[:, None] * 512 + latent, sums * (scale / tl.maximum(total, 1e-30))[:, None])
    tl.store(lses + slot, top + tl.log(total))


@triton.jit
def merge_splits(parts, lses, out, SPLITS: tl.constexpr):
    row = tl.program_id(0)
    slots, columns = row * SPLITS + tl.arange(0, SPLITS), tl.arange(0, 512)
    lse = tl.load(lses + slots)
    weights = tl.exp(lse - tl.max(lse))
    merged = tl.sum(tl.load(parts + slots[:, None] * 512 + columns) * weights[:, None], 0) / tl.sum(weights)
    tl.store(out + row * 512 + columns, merged.to(tl.bfloat16))


def require_board_layer(data: Data) -> None:
    q, _, _, _, config = data
    if not q.is_cuda or (q.shape[1:], config["v_head_dim"], config["q_seq_len"]) != ((16, 576), 512, 1):
        raise NotImplementedError("needs a GPU, 16 heads of 576/512, and q_len 1")


def path_splitk(data: Data, splits: int, block: int) -> Tensor:
    """Triton on the fp8 cache: each sequence in `splits` parts, and then a merge."""
    require_board_layer(data)
    q, kv_data, _, kv_indptr, config = data
    batch = len(q)
    parts = q.new_empty((batch, 16, splits, 512), dtype=torch.float32)
    lses = q.new_empty((batch, 16, splits), dtype=torch.float32)
    out = q.new_empty((batch, 16, 512))
    attend_split[batch, splits](
        q, *kv_data["fp8"], kv_indptr, parts, lses, config["sm_scale"], block, num_stages=2
    )
    merge_splits[(batch * 16,)](parts, lses, out, splits)
    return out


@functools.cache
def planned(batch: int, kv_len: int, sm_scale: float, device: torch.device) -> Any:
    try:
        flashinfer = importlib.import_module("flashinfer")
    except ImportError as error:
        raise NotImplementedError("needs FlashInfer") from error
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace(device))
    steps = torch.arange(batch + 1, dtype=torch.int32)
    tokens = torch.arange(batch * kv_len, dtype=torch.int32, device=device)
    wrapper.plan(
        metadata=flashinfer.mla.MLAPlanMetadata.csr(steps, steps * kv_len, tokens, steps.diff() * kv_len),
        num_heads=16,
        head_dim_ckv=512,
        head_dim_kpe=64,
        page_size=1,
        causal=False,
        sm_scale=sm_scale,
        q_data_type=torch.bfloat16,
        kv_data_type=torch.bfloat16,
    )
    return wrapper


@functools.cache
def workspace(device: torch.device) -> Tensor:
    return torch.empty(128 << 20, dtype=torch.uint8, device=device)


def path_persistent(data: Data) -> Tensor:
    """FlashInfer's persistent kernel on the bf16 cache, as pages of one token."""
    require_board_layer(data)
    q, kv_data, _, _, config = data
    wrapper = planned(len(q), config["kv_seq_len"], config["sm_scale"], q.device)
    out: Tensor = wrapper.run(query=q, kv_cache=kv_data["bf16"])
    return out
