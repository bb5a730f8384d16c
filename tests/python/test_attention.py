from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

import mla_tune
from conftest import H100_TABLE, NEEDS_GPU
from mla_tune import Attention, Geometry, InvalidArgumentError
from reference import SM_SCALE, Results, assert_matches, attend, decode_mxfp4, ints, normal, offsets, paged


def attention_for(device: str, kv_format: str = "bf16", page_size: int = 64, **options: Any) -> Attention:
    geometry = Geometry(heads=16, kv_format=kv_format, page_size=page_size)
    return Attention(geometry, device=device, max_batch=8, max_q_len=4, kv_capacity=4096, **options)


@pytest.mark.parametrize("kv_format", ["bf16", "fp16", "fp8", "mxfp4"])
def test_matches_pytorch(device: str, kv_format: str) -> None:
    data = paged(device, [300, 0, 65, 1])
    q, cache, scale = normal(device, 8, 16, 576), data.cache, None
    if kv_format == "fp16":
        q, cache = q.half(), cache.half()
    elif kv_format != "bf16":
        cache, scale = mla_tune.quantise(cache, kv_format)
        data = data._replace(
            cache=cache.float() * scale if kv_format == "fp8" else decode_mxfp4(cache, scale)
        )
    attention = attention_for(device, kv_format)
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, q_len=2)
    assert_matches(attention.run(q, cache, cache_scale=scale, sm_scale=SM_SCALE), attend(q, data, [2] * 4))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_takes_indices_a_split_query_and_views(device: str, dtype: torch.dtype) -> None:
    lengths, q_lens = [70, 5, 200], [1, 4, 2]
    data = paged(device, lengths, page_size=1)
    q = normal(device, 7, 16, 576)
    pool = data.cache.new_full((len(data.cache), 2, 1, 1, 640), torch.nan)
    pool[:, 1, :, 0, :576] = data.cache
    wide = q.new_zeros(7, 16, 1024)
    attention = attention_for(device, page_size=1)
    attention.plan(
        kv_indptr=offsets(device, lengths).to(dtype),
        kv_indices=data.block_table[data.block_table >= 0].to(dtype),
        qo_indptr=offsets(device, q_lens),
        q_len=4,
    )
    latent = q[..., :512].transpose(0, 1).contiguous().transpose(0, 1)
    _, lse = attention.run(
        latent, pool[:, 1, ..., :576], q_rope=q[..., 512:], sm_scale=SM_SCALE, out=wide[..., 512:]
    )
    assert_matches((wide[..., 512:], lse), attend(q, data, q_lens))
    assert not wide[..., :512].any()


def test_an_empty_batch_gives_empty_results(device: str) -> None:
    data = paged(device, [64])
    attention = attention_for(device, strict=True)
    attention.plan(kv_lens=data.kv_lens[:0], block_table=data.block_table[:0])
    out, lse = attention.run(normal(device, 0, 16, 576), data.cache, sm_scale=SM_SCALE)
    assert (out.shape, lse.shape, attention.route.kernel) == ((0, 16, 512), (0, 16), None)


@pytest.mark.parametrize("pages", [0, 2])
@pytest.mark.parametrize("form", ["kv_indices", "block_table"])
def test_empty_sequences_need_no_pages(device: str, form: str, pages: int) -> None:
    attention, nothing = attention_for(device), ints(device, [])
    if form == "kv_indices":
        attention.plan(kv_indptr=ints(device, [0] * 4), kv_indices=nothing)
    else:
        attention.plan(kv_lens=ints(device, [0] * 3), block_table=nothing.view(3, 0))
    q, cache = normal(device, 3, 16, 576), normal(device, pages, 64, 576)
    out, lse = attention.run(q, cache, sm_scale=SM_SCALE, out=q.new_ones(3, 16, 512))
    assert not out.any()
    assert lse.isneginf().all()


@pytest.mark.parametrize(("q_lens", "rows"), [([1, 2], 4), ([1, 2], 8), ([4, 4], 21), ([0, 0], 2), ([], 3)])
def test_rows_past_the_last_sequence_are_zeros(device: str, q_lens: list[int], rows: int) -> None:
    data, q, used = paged(device, [700, 30]), normal(device, rows, 16, 576), sum(q_lens)
    attention = attention_for(device)
    attention.plan(
        kv_lens=data.kv_lens[: len(q_lens)],
        block_table=data.block_table[: len(q_lens)],
        qo_indptr=offsets(device, q_lens),
        q_len=4,
    )
    memory = q.new_ones(rows + 8, 16, 512)
    out, lse = attention.run(q, data.cache, sm_scale=SM_SCALE, out=memory[:rows])
    if used:
        assert_matches((out[:used], lse[:used]), attend(q[:used], data, q_lens))
    assert not out[used:].any()
    assert lse[used:].isneginf().all()
    assert (memory[rows:] == 1).all()


def test_a_table_of_another_device_warns_once() -> None:
    data, q = paged("cpu", [100]), normal("cpu", 1, 16, 576)
    with pytest.warns(RuntimeWarning, match=r"another device \(cuda/.*H100.*, not cpu/") as caught:  # noqa: PT031
        attention = attention_for("cpu", table=H100_TABLE)
        for hint in (100, 200):
            attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, max_kv_len=hint)
            assert_matches(attention.run(q, data.cache, sm_scale=SM_SCALE), attend(q, data, [1]))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_routes_say_how_they_were_found(device: str, table: Path) -> None:
    data = paged(device, [256])
    attention = attention_for(device, table=table)
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, max_kv_len=256)
    assert attention.route.match == "measured"
    assert attention.route == mla_tune.Table(table).find(attention.geometry, batch=1, max_kv_len=256)

    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, q_len=4, max_kv_len=256)
    assert "(fallback: the table has no route near this q_len" in str(attention.route)
    strict = attention_for(device, table=table, strict=True)
    with pytest.raises(mla_tune.NoRouteError, match="no route near this q_len"):
        strict.plan(kv_lens=data.kv_lens, block_table=data.block_table, q_len=4, max_kv_len=256)


def test_batch_invariant_bits(device: str) -> None:
    data, q = paged(device, [3000, 40, 900, 2000]), normal(device, 4, 16, 576)
    attention = attention_for(device, batch_invariant=True)
    results = []
    for size in (1, 4):
        attention.plan(kv_lens=data.kv_lens[:size], block_table=data.block_table[:size])
        results.append([tensor[0] for tensor in attention.run(q[:size], data.cache, sm_scale=SM_SCALE)])
    torch.testing.assert_close(results[0], results[1], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("q", lambda q: q.float(), "q is torch.float32; use torch.bfloat16"),
        ("q", lambda q: q.to("meta"), "q is on meta"),
        ("q", lambda q: q[:, :8], r"q has shape \[2, 8, 576\]; use \[2, 16, 576\]"),
        ("q", lambda q: q.mT.contiguous().mT, "make its last dimension contiguous"),
        ("q", lambda q: q.new_zeros(2, 16, 580)[..., :576], "head_stride_bytes is 1160"),
        ("q", lambda q: q.new_zeros(2, 16, 584)[..., 4:580], "align it to 16 bytes"),
        ("cache", lambda cache: cache.view(-1, 32, 576), r"use \[pages, 64, 576\]"),
        ("cache", lambda cache: cache.bfloat16(), "cache is torch.bfloat16"),
        ("cache_scale", lambda _: None, "needs cache_scale"),
        ("cache_scale", lambda _: 0.5, "give a tensor"),
        ("sm_scale", lambda _: float("inf"), "sm_scale is inf"),
    ],
)
def test_bad_operands_write_nothing(
    device: str, name: str, spoil: Callable[[Any], Any], message: str
) -> None:
    data = paged(device, [100, 30])
    cache, scale = mla_tune.quantise(data.cache, "fp8")
    q = normal(device, 2, 16, 576)
    arguments: dict[str, Any] = {"q": q, "cache": cache, "cache_scale": scale, "sm_scale": SM_SCALE}
    arguments[name] = spoil(arguments[name])
    attention = attention_for(device, "fp8")
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
    out = q.new_zeros(2, 16, 512)
    with pytest.raises(InvalidArgumentError, match=message):
        attention.run(**arguments, out=out)
    assert not out.any()


def test_bad_plans_are_refused(device: str) -> None:
    data = paged(device, [10] * 9)
    attention = attention_for(device)
    with pytest.raises(InvalidArgumentError, match="batch is 9"):
        attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
    with pytest.raises(InvalidArgumentError, match=r"kv_lens is torch\.int64"):
        attention.plan(kv_lens=data.kv_lens[:2].long(), block_table=data.block_table[:2])
    with pytest.raises(InvalidArgumentError, match="out of range"):
        attention.plan(kv_lens=data.kv_lens[:2], block_table=data.block_table[:2], max_kv_len=2**32)
    with pytest.raises(InvalidArgumentError, match="give kv_lens and block_table"):
        attention.plan(block_table=data.block_table)
    with pytest.raises(mla_tune.MlaError, match="call plan first"):
        attention.run(normal(device, 9, 16, 576), data.cache, sm_scale=SM_SCALE)


def test_the_cpu_checks_indices_too() -> None:
    data = paged("cpu", [100, 30])
    attention = attention_for("cpu")
    with pytest.raises(InvalidArgumentError, match="lengths must be from 0 to 128"):
        attention.plan(kv_lens=ints("cpu", [129, 30]), block_table=data.block_table)
    attention.plan(kv_lens=ints("cpu", [100, 65]), block_table=data.block_table)
    with pytest.raises(InvalidArgumentError, match="page ids in use must be from 0 to 2"):
        attention.run(normal("cpu", 2, 16, 576), data.cache, sm_scale=SM_SCALE)


def test_compiles_as_one_graph(device: str) -> None:
    attention = attention_for(device, "fp8")

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(q: Tensor, values: Tensor, block_table: Tensor, kv_lens: Tensor) -> Results:
        cache, scale = mla_tune.quantise(values, "fp8")
        attention.plan(kv_lens=kv_lens, block_table=block_table)
        return attention.run(q, cache, cache_scale=scale, sm_scale=SM_SCALE)

    for lengths in ([100, 300], [500, 7, 64]):
        data, q = paged(device, lengths), normal(device, len(lengths), 16, 576)
        cache, scale = mla_tune.quantise(data.cache, "fp8")
        expected = attend(q, data._replace(cache=cache.float() * scale), [1] * len(lengths))
        assert_matches(step(q, *data), expected)


@NEEDS_GPU
@pytest.mark.parametrize("plan_inside", [True, False])
def test_a_cuda_graph_replays_at_other_lengths(plan_inside: bool) -> None:
    attention = attention_for("cuda")
    data, q = paged("cuda", [4000, 4000]), normal("cuda", 2, 16, 576)
    data.kv_lens.fill_(1)
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        if plan_inside:
            attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
        results = attention.run(q, data.cache, sm_scale=SM_SCALE)
    for lengths in ([64, 65], [4000, 3]):
        data.kv_lens.copy_(ints("cuda", lengths))
        if not plan_inside:
            attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
        graph.replay()
        assert_matches(results, attend(q, data, [1, 1]))


def test_a_known_layout_gets_new_addresses_and_any_other_is_checked(device: str) -> None:
    attention = attention_for(device)
    steps = [(normal(device, 2, 16, 576), paged(device, [70, 3])) for _ in range(2)]
    wide = normal(device, 2, 16, 1024)[..., :576]
    for q, data in [*steps, (wide, steps[0][1])]:
        attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
        for scale in (SM_SCALE, SM_SCALE / 2):
            assert_matches(
                attention.run(q, data.cache, sm_scale=scale), attend(q, data, [1, 1], sm_scale=scale)
            )
    for wrong, words in ((q.half(), "q is torch.float16"), (q[:1], "q has shape"), ([1], "q is list")):
        with pytest.raises(InvalidArgumentError, match=words):
            attention.run(wrong, data.cache, sm_scale=SM_SCALE)
