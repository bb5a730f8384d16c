"""Sparse MLA and its packed caches, against plain PyTorch."""

from typing import Any, NamedTuple

import pytest
import torch
from torch import Tensor

from mla_tune import (
    Attention,
    Geometry,
    InvalidArgumentError,
    UnsupportedError,
    flash_mla_with_kvcache,
    get_mla_metadata,
    pack_into,
    quantise,
)
from reference import SM_SCALE, Results, assert_matches, attend, ints, moved, normal, paged

DIMS = {"fp8_dsv32": 576, "fp8_dsv4": 512}
FP8 = torch.float8_e4m3fn


class Stored(NamedTuple):
    cache: Tensor
    values: Tensor  # [slots, dim], decoded
    scale: Tensor | None = None


def packed(rows: Tensor, kv_format: str, round_scales: bool = True) -> Stored:
    """From [pages, page_size, dim], by the engines' formulas."""
    pages, page_size, dim = rows.shape
    is_v4 = kv_format == "fp8_dsv4"
    groups = rows[..., :-64].float().unflatten(-1, (-1, 64 if is_v4 else 128))
    amax = groups.abs().amax(-1, keepdim=True)
    scales = amax / 448
    if round_scales:
        scales = (amax.clamp(min=1e-4) / 448 if is_v4 else scales.clamp(min=1e-4)).log2().ceil().exp2()
    codes = (groups * (1 / scales)).clamp(-448, 448).to(FP8)
    tail = rows[..., -64:].bfloat16().contiguous()
    values = torch.cat([(codes.float() * scales).flatten(-2), tail], -1).view(-1, dim)
    code_bytes, tail_bytes = codes.flatten(-2).view(torch.uint8), tail.view(torch.uint8)
    if not is_v4:
        return Stored(torch.cat([code_bytes, scales[..., 0].view(torch.uint8), tail_bytes], -1), values)
    exponents = torch.nn.functional.pad(scales[..., 0].log2() + 127, (0, 1)).to(torch.uint8)
    pool = torch.zeros(pages, -(-page_size * 584 // 576) * 576, dtype=torch.uint8)
    planes = [torch.cat([code_bytes, tail_bytes], -1).flatten(1), exponents.flatten(1)]
    pool[:, : page_size * 584] = torch.cat(planes, -1)
    return Stored(pool[:, : page_size * 584].view(pages, page_size, 584), values)


def stored(kv_format: str, pages: int, page_size: int, dim: int) -> Stored:
    rows = normal("cpu", pages, page_size, dim) * (0.3 + torch.rand(pages, page_size, 1)).bfloat16()
    if kv_format in DIMS:
        return packed(rows, kv_format, round_scales=kv_format == "fp8_dsv4")
    if kv_format == "bf16":
        return Stored(rows, rows.flatten(0, 1))
    codes, scale = quantise(rows, kv_format)
    return Stored(codes, codes.float().flatten(0, 1) * scale, scale)


def random_lists(data: Stored, *shape: int) -> Tensor:
    """With holes and repeats."""
    return torch.randint(-len(data.values) // 8, len(data.values), shape, dtype=torch.int32).clamp(min=-1)


def attend_listed(
    q: Tensor, caches: list[tuple[Stored, Tensor, Tensor | None]], sinks: Tensor | None
) -> Results:
    outs, lses = [], []
    for token, query in enumerate(q.double()):
        lists = [
            (data, indices[token, : None if lens is None else lens[token]]) for data, indices, lens in caches
        ]
        keys = torch.cat([data.values[slots[slots >= 0].long()].double() for data, slots in lists])
        scores = query @ keys.T * SM_SCALE
        lses.append(scores.logsumexp(-1))
        share = torch.ones(len(query)) if sinks is None else (lses[-1] - sinks).sigmoid().nan_to_num()
        outs.append(scores.softmax(-1) @ keys[:, :512] * share[:, None])
    return torch.stack(outs), torch.stack(lses)


def some_sinks(heads: int) -> Tensor:
    return torch.cat([torch.tensor([-torch.inf, torch.inf]), 8 + 2 * torch.randn(heads - 2)])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("kv_format", "round_scales"), [("fp8_dsv32", True), ("fp8_dsv32", False), ("fp8_dsv4", True)]
)
def test_packs_the_engines_bytes(device: str, kv_format: str, round_scales: bool, dtype: torch.dtype) -> None:
    dim = DIMS[kv_format]
    sizes = torch.randint(-20, 10, (40, 3, dim // 64, 1)).float().exp2()
    rows = (torch.randn(40, 3, dim // 64, 64) * sizes).flatten(-2).to(dtype)
    rows[0, 0, :128] = 448  # A scale that is a power of two already is not raised.
    rows[0, 1] *= int(not round_scales)
    expected = packed(rows, kv_format, round_scales).cache
    cache = moved(device, packed(torch.ones_like(rows), kv_format).cache)
    slots = torch.randperm(120)
    source = torch.cat([rows.flatten(0, 1)[slots], rows[0, :2]]).to(device)
    slots = torch.cat([slots, torch.tensor([-1, 120])]).to(device)
    pack_into(source, cache, kv_format, slots=slots, round_scales=round_scales)
    assert torch.equal(cache.cpu(), expected)


def test_packing_zeros_and_bad_arguments() -> None:
    rows, cache = torch.zeros(2, 576, dtype=torch.bfloat16), torch.ones(1, 2, 656, dtype=torch.uint8)
    pack_into(rows, cache, "fp8_dsv32", round_scales=False)
    assert not cache.any()
    with pytest.raises(InvalidArgumentError, match="has 576 values"):
        pack_into(rows[:, :512], cache, "fp8_dsv32")
    with pytest.raises(InvalidArgumentError, match="only those in fp32"):
        pack_into(rows[:, :512], cache.new_zeros(1, 2, 584), "fp8_dsv4", round_scales=False)
    with pytest.raises(InvalidArgumentError, match="pages contiguous"):
        pack_into(rows[:, :512], cache[..., :584], "fp8_dsv4")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("kv_format", "dim"), [*DIMS.items(), ("bf16", 512), ("fp8", 576)])
def test_two_caches_with_sinks(device: str, kv_format: str, dim: int, compiled: bool) -> None:
    fields = {"kv_format": kv_format, "qk_dim": dim, "window": 40, "compress": 4, "topk": 64, "sinks": True}
    attention = Attention(
        Geometry(heads=5, page_size=16, **fields), device=device, max_batch=2, max_q_len=2, kv_capacity=999
    )
    first, second = stored(kv_format, 5, 16, dim), stored(kv_format, 70, 3, dim)
    q, sinks = normal("cpu", 4, 5, dim), some_sinks(5)

    def step(q, sinks, first, second, indices, lens, indices2, lens2) -> Results:
        attention.plan(batch=2, q_len=2)
        return attention.run(
            q,
            first.cache,
            sm_scale=SM_SCALE,
            cache_scale=first.scale,
            sinks=sinks,
            indices=indices,
            index_lens=lens,
            cache2=second.cache,
            cache2_scale=second.scale,
            indices2=indices2,
            index_lens2=lens2,
        )

    one = (random_lists(first, 4, 50)[:, :41], ints("cpu", [41, 0, 0, 7]))
    two = (random_lists(second, 4, 301), ints("cpu", [301, 0, 5, 0]))
    torch.compiler.reset()
    run = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    results = run(*moved(device, (q, sinks, first, second, *one, *two)))
    assert_matches(results, attend_listed(q, [(first, *one), (second, *two)], sinks))


def test_nan_in_slots_that_are_not_listed_changes_no_bit(device: str) -> None:
    geometry = Geometry(heads=3, kv_format="fp8_dsv32", topk=8)
    attention = Attention(geometry, device=device, max_batch=1, kv_capacity=128)
    data, q = moved(device, stored("fp8_dsv32", 2, 64, 576)), normal(device, 1, 3, 576)
    lists: dict[str, Any] = {
        "indices": ints(device, [-1, 70, 3, -1, 70, 9]).view(1, 1, 6),
        "index_lens": ints(device, [5]),
    }
    attention.plan(batch=1)
    clean = attention.run(q, data.cache, sm_scale=SM_SCALE, **lists)
    data.cache.view(128, -1)[[slot for slot in range(128) if slot not in (3, 70)]] = 0xFF
    assert all(map(torch.equal, attention.run(q, data.cache, sm_scale=SM_SCALE, **lists), clean))


@pytest.mark.parametrize("heads", [3, 64])
@pytest.mark.parametrize("kv_format", DIMS)
def test_scales_of_any_size(device: str, kv_format: str, heads: int) -> None:
    """Each query token reads tokens of its own size, whose groups differ by up to 2^24."""
    dim, sizes = DIMS[kv_format], torch.tensor([2.0**-16, 1, 2.0**20])[:, None, None]
    groups = torch.randint(-24, 1, (3, 64, dim // 64)).float().exp2().repeat_interleave(64, -1)
    rows = (torch.randn(3, 64, dim) * groups * sizes).bfloat16()
    data = packed(rows, kv_format, round_scales=kv_format == "fp8_dsv4")
    q = (8 * torch.randn(3, heads, dim) / sizes).bfloat16()
    indices = torch.arange(192, dtype=torch.int32).view(3, 64)
    geometry = Geometry(heads=heads, qk_dim=dim, kv_format=kv_format, topk=64)
    attention = Attention(geometry, device=device, max_batch=3, kv_capacity=64)
    attention.plan(batch=3)
    out, lse = attention.run(*moved(device, (q, data.cache)), sm_scale=SM_SCALE, indices=indices.to(device))
    expected = attend_listed(q, [(data, indices, None)], None)
    assert_matches((out.cpu() / sizes, lse), (expected[0] / sizes, expected[1]))


def test_bad_arguments_are_named() -> None:
    attention = Attention(Geometry(heads=2, topk=4), device="cpu", max_batch=1, kv_capacity=64)
    q, cache, slots = normal("cpu", 1, 2, 576), normal("cpu", 1, 64, 576), ints("cpu", [0, 63])[None]
    with pytest.raises(InvalidArgumentError, match="planned with batch"):
        attention.plan(kv_lens=ints("cpu", [1]), block_table=slots)
    attention.plan(batch=1)
    mistakes: dict[str, dict[str, Any]] = {
        "needs indices": {},
        "is 64; use -1, or one of the cache's 64 slots": {"indices": slots + 1},
        "indices is torch.int64": {"indices": slots.long()},
        r"index_lens has shape \[2\]": {"indices": slots, "index_lens": slots[0]},
        "set its compress": {"indices": slots, "cache2": cache},
        "set its `sinks`": {"indices": slots, "sinks": torch.zeros(2)},
    }
    for words, given in mistakes.items():
        with pytest.raises(InvalidArgumentError, match=words):
            attention.run(q, cache, sm_scale=1, **given)


def test_a_dense_layer_takes_sinks_and_no_lists() -> None:
    attention = Attention(Geometry(heads=4, sinks=True), device="cpu", max_batch=2, kv_capacity=256)
    data, q, sinks = paged("cpu", [200, 3]), normal("cpu", 2, 4, 576), some_sinks(4)
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
    out, lse = attend(q, data, [1, 1])
    expected = (out * (lse - sinks).sigmoid()[..., None], lse)
    assert_matches(attention.run(q, data.cache, sm_scale=SM_SCALE, sinks=sinks), expected)
    with pytest.raises(InvalidArgumentError, match="the geometry is dense"):
        attention.run(q, data.cache, sm_scale=SM_SCALE, sinks=sinks, indices=data.block_table)


def as_flash_mla_gives(results: Results, q: Tensor) -> Results:
    out, lse = (result.unflatten(0, q.shape[:2]) for result in results)
    return out, lse.masked_fill(lse.isneginf(), torch.inf).mT


@pytest.mark.parametrize(("kv_format", "q_len"), [("fp8_dsv32", 2), ("fp8_dsv32", 9), ("bf16", 1)])
def test_flash_mla_on_one_cache(device: str, kv_format: str, q_len: int) -> None:
    data, q, metadata = stored(kv_format, 4, 64, 576), normal("cpu", 3, q_len, 8, 576), get_mla_metadata()
    for _layer in range(2):
        indices = random_lists(data, 3, q_len, 100)
        indices[1] = -1
        operands = moved(device, (q, data.cache[:, :, None], None, None, 512))
        results = flash_mla_with_kvcache(
            *operands, *metadata, SM_SCALE, False, kv_format != "bf16", indices.to(device)
        )
        expected = attend_listed(q.flatten(0, 1), [(data, indices.flatten(0, 1), None)], None)
        assert_matches(results, as_flash_mla_gives(expected, q))


@pytest.mark.parametrize("compiled", [False, True])
def test_flash_mla_on_two_caches(device: str, compiled: bool) -> None:
    first, second = stored("fp8_dsv4", 3, 64, 512), stored("fp8_dsv4", 40, 2, 512)
    q, sinks = normal("cpu", 3, 2, 16, 512), some_sinks(16)
    indices, lens = random_lists(first, 3, 2, 128), ints("cpu", [128, 0, 9])
    indices2, lens2 = random_lists(second, 3, 2, 64), ints("cpu", [1, 0, 64])

    def step(q, cache, *lists) -> Results:
        return flash_mla_with_kvcache(
            q, cache, None, None, 512, get_mla_metadata()[0], None, SM_SCALE, False, True, *lists
        )

    operands = (q, first.cache[:, :, None], indices, sinks, second.cache[:, :, None], indices2, lens, lens2)
    caches: list[tuple[Stored, Tensor, Tensor | None]] = [
        (first, indices.flatten(0, 1), lens.repeat_interleave(2)),
        (second, indices2.flatten(0, 1), lens2.repeat_interleave(2)),
    ]
    run = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    expected = as_flash_mla_gives(attend_listed(q.flatten(0, 1), caches, sinks), q)
    assert_matches(run(*moved(device, operands)), expected)


@pytest.mark.parametrize(("page_size", "topk", "compress"), [(64, 512, 4), (2, 0, 128)])
def test_flash_mla_looks_up_deepseek_v4s_own_layers(page_size, topk, compress):
    first, second = (stored("fp8_dsv4", 1, size, 512) for size in (64, page_size))
    meta, _ = get_mla_metadata()
    flash_mla_with_kvcache(
        *(normal("cpu", 1, 1, 2, 512), first.cache[:, :, None], None, None, 512, meta),
        is_fp8_kvcache=True,
        indices=random_lists(first, 1, 1, 128),
        extra_k_cache=second.cache[:, :, None],
        extra_indices_in_kvcache=random_lists(second, 1, 1, 512),
    )
    fields = {"window": 128, "topk": topk, "compress": compress}
    assert meta._plan[0].handle.geometry == Geometry(heads=2, qk_dim=512, kv_format="fp8_dsv4", **fields)


def test_flash_mla_refuses_other_layouts_and_half_a_second_cache() -> None:
    q, cache = normal("cpu", 1, 1, 2, 512), torch.zeros(1, 2, 1, 584, dtype=torch.uint8)
    given = (None, None, 512, get_mla_metadata()[0])
    sparse: dict[str, Any] = {"is_fp8_kvcache": True, "indices": ints("cpu", [0]).view(1, 1, 1)}
    with pytest.raises(UnsupportedError, match="584 bytes for 512 values"):
        flash_mla_with_kvcache(q, cache[..., :528], *given, **sparse)
    with pytest.raises(InvalidArgumentError, match="needs both"):
        flash_mla_with_kvcache(q, cache, *given, extra_k_cache=cache, **sparse)
    with pytest.raises(InvalidArgumentError, match="is_fp8_kvcache is False"):
        flash_mla_with_kvcache(q, cache, *given, indices=sparse["indices"])
    with pytest.raises(InvalidArgumentError, match="leave causal False"):
        flash_mla_with_kvcache(q, cache, *given, causal=True, **sparse)
