"""Runs whose plan was made for other lengths, another step or another graph."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend

from conftest import NEEDS_GPU
from mla_tune import Attention, InvalidArgumentError, _streams, get_mla_metadata
from mla_tune._handle import Handle
from reference import SM_SCALE, Paged, Results, assert_matches, attend, ints, normal, offsets, paged
from test_attention import attention_for
from test_flash_mla import decode, expected_of

LENGTHS = ([1, 64, 0], [2000, 3, 700], [0, 2000, 65])


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """As another library's kernel would, which PyTorch does not see."""
    torch.from_dlpack(tensor.__dlpack__()).copy_(values)


@pytest.mark.parametrize("compiled", [False, True])
def test_runs_follow_lengths_that_change_in_place(device: str, compiled: bool) -> None:
    attention = attention_for(device)
    with torch.inference_mode():
        data, q = paged(device, [2000] * 3), normal(device, 3, 16, 576)

        def layer() -> Results:
            return attention.run(q, data.cache, sm_scale=SM_SCALE)

        run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
        data.kv_lens.fill_(70)
        attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, max_kv_len=70)
        for lengths in LENGTHS:
            overwrite(data.kv_lens, ints(device, lengths))
            assert_matches(run(), attend(q, data, [1] * 3))


def test_runs_follow_offsets_that_change_in_place(device: str) -> None:
    attention = attention_for(device, page_size=1)
    cache, q = normal(device, 900, 1, 576), normal(device, 6, 16, 576)
    kv_indptr, qo_indptr = offsets(device, [300] * 3), offsets(device, [2] * 3)
    attention.plan(kv_indptr=kv_indptr, kv_indices=ints(device, range(900)), qo_indptr=qo_indptr, q_len=4)
    for lengths, q_lens in (([890, 4, 6], [1, 4, 1]), ([0, 100, 800], [2, 0, 4])):
        kv_indptr.copy_(offsets(device, lengths))
        qo_indptr.copy_(offsets(device, q_lens))
        pages = (kv_indptr[:-1, None] + ints(device, range(900))) % 900
        expected = attend(q, Paged(cache, pages, kv_indptr.diff()), q_lens)
        assert_matches(attention.run(q, cache, sm_scale=SM_SCALE), expected)


def test_old_metadata_follows_lengths_that_change_in_place(device: str) -> None:
    data, q = paged(device, [2000] * 3), normal(device, 3, 2, 16, 576)
    metadata = get_mla_metadata()
    for lengths in LENGTHS:
        overwrite(data.kv_lens, ints(device, lengths))
        assert_matches(decode(q, data, metadata, causal=True), expected_of(q, data, causal=True))


def test_the_cpu_refuses_lengths_that_outgrow_their_pages() -> None:
    data, q = paged("cpu", [128, 128]), normal("cpu", 2, 1, 16, 576)
    attention, metadata = attention_for("cpu"), get_mla_metadata()
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
    decode(q, data, metadata)
    data.kv_lens.add_(1)
    with pytest.raises(InvalidArgumentError, match="lengths must be from 0 to 128"):
        attention.run(q[:, 0], data.cache, sm_scale=SM_SCALE)
    with pytest.raises(InvalidArgumentError, match="lengths must be from 0 to 128"):
        decode(q, data, metadata)


class DecodeLayer(torch.nn.Module):
    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, q: Tensor, cache: Tensor) -> Results:
        return self.attention.run(q, cache, sm_scale=SM_SCALE)


@pytest.mark.parametrize(("bounded", "compilations"), [(False, 1), (True, 2)], ids=["hints", "capacity"])
def test_a_compiled_layer_follows_eager_plans(device: str, bounded: bool, compilations: int) -> None:
    """A capacity is a size, which PyTorch makes dynamic when it first changes."""
    torch.compiler.reset()
    attention, counter = attention_for(device), CompileCounterWithBackend("aot_eager")
    data, q = paged(device, [700, 700]), normal(device, 2, 16, 576)
    layer = torch.compile(DecodeLayer(attention), fullgraph=True, backend=counter)
    for longest in range(64, 700, 53):
        data = data._replace(kv_lens=ints(device, [longest // 9, longest]))
        attention.plan(
            kv_lens=data.kv_lens,
            block_table=data.block_table,
            max_kv_len=longest,
            total_kv_len=longest + longest // 9,
            kv_capacity=longest if bounded else None,
        )
        assert_matches(layer(q, data.cache), attend(q, data, [1, 1]))
    assert counter.frame_count == compilations


def planned_run(device: str, data: Paged, q: Tensor) -> Callable[[], Any]:
    attention = attention_for(device)
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)
    return lambda: attention.run(q[:, 0], data.cache, sm_scale=SM_SCALE)


def flash_call(_device: str, data: Paged, q: Tensor) -> Callable[[], Any]:
    metadata = get_mla_metadata()
    decode(q, data, metadata)
    return lambda: decode(q, data, metadata)


@pytest.mark.parametrize("prepare", [planned_run, flash_call])
def test_each_capture_plans_once(prepare: Any, monkeypatch: Any) -> None:
    layer = prepare("cpu", paged("cpu", [100, 30]), normal("cpu", 2, 1, 16, 576))
    capture, planned_in, plan = None, [], Handle.plan
    monkeypatch.setattr(_streams, "capture_of", lambda _: capture)
    monkeypatch.setattr(Handle, "plan", lambda *arguments: (planned_in.append(capture), plan(*arguments)))
    for capture in (None, 7, 7, 8, 8, None, None):  # noqa: B007
        layer()
    assert planned_in == [7, 8, None]


@NEEDS_GPU
@pytest.mark.parametrize("prepare", [planned_run, flash_call])
def test_a_second_graph_does_not_need_the_first(prepare: Any) -> None:
    data, q = paged("cuda", [2000] * 3), normal("cuda", 3, 1, 16, 576)
    layer = prepare("cuda", data, q)
    graphs = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for graph in graphs:
        with torch.cuda.graph(graph):
            results = layer()
    for lengths in LENGTHS:
        data.kv_lens.copy_(ints("cuda", lengths))
        graphs[1].replay()
        assert_matches(
            results, attend(q[:, 0], data, [1] * 3) if prepare is planned_run else expected_of(q, data)
        )


@NEEDS_GPU
@pytest.mark.parametrize("compiled", [False, True])
def test_a_graph_outlives_plans_of_other_steps(compiled: bool) -> None:
    attention = attention_for("cuda")
    data, q = paged("cuda", [2000] * 3), normal("cuda", 3, 16, 576)
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, max_kv_len=2000)

    def layer() -> Results:
        return attention.run(q, data.cache, sm_scale=SM_SCALE)

    if compiled:
        torch.compiler.reset()
        replaying = torch.compile(layer, fullgraph=True, backend="cudagraphs")
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = layer()
    for lengths in LENGTHS * 2:
        data.kv_lens.copy_(ints("cuda", lengths))
        size = 3 if compiled else 2
        attention.plan(
            kv_lens=data.kv_lens[:size], block_table=data.block_table[:size], max_kv_len=max(lengths)
        )
        if compiled:
            results = replaying()
        else:
            graph.replay()
        expected = attend(q, data, [1] * 3)
        assert_matches(results, expected)
        eager = attention.run(q[:size], data.cache, sm_scale=SM_SCALE)
        assert_matches(eager, (expected[0][:size], expected[1][:size]))
