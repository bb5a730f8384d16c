"""Threads that share an Attention or FlashMLA's metadata."""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch

from mla_tune import Attention, MlaError, get_mla_metadata
from reference import SM_SCALE, Paged, Results, assert_matches, attend, normal, paged
from test_attention import attention_for
from test_flash_mla import decode, expected_of


def in_another_thread(work: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def plan(attention: Attention, data: Paged) -> None:
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table)


def race(device: str, call: Callable[[int], Results]) -> list[list[Results]]:
    """The results of two threads that call again and again, on a GPU each on its own stream."""

    def repeat(index: int) -> list[Results]:
        with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
            results = [call(index) for _ in range(30)]
            synchronise()
        return results

    synchronise = torch.cuda.synchronize if device == "cuda" else lambda: None
    synchronise()
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(repeat, range(2)))


def test_threads_run_one_plan_on_their_own_tensors(device: str) -> None:
    attention, data = attention_for(device), paged(device, [4000, 900])
    queries = normal(device, 2, 2, 16, 576)
    plan(attention, data)
    outcomes = race(device, lambda index: attention.run(queries[index], data.cache, sm_scale=SM_SCALE))
    for q, repeated in zip(queries, outcomes, strict=True):
        expected = attend(q, data, [1, 1])
        for results in repeated:
            assert_matches(results, expected)


def test_threads_share_metadata(device: str) -> None:
    data, queries = paged(device, [4000, 900]), normal(device, 2, 2, 1, 16, 576)
    metadata = get_mla_metadata()
    decode(queries[0], data, metadata)
    outcomes = race(device, lambda index: decode(queries[index], data, metadata))
    for q, repeated in zip(queries, outcomes, strict=True):
        expected = expected_of(q, data)
        for results in repeated:
            assert_matches(results, expected)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_thread_never_runs_a_rival_plan(device: str, compiled: bool) -> None:
    attention, data, q = attention_for(device), paged(device, [200, 200]), normal(device, 2, 16, 576)
    rival = data._replace(kv_lens=data.kv_lens // 2)

    def layer() -> Results:
        return attention.run(q, data.cache, sm_scale=SM_SCALE)

    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    plan(attention, data)
    in_another_thread(lambda: plan(attention, rival))
    with pytest.raises(MlaError, match="latest plan is another thread's"):
        run()
    plan(attention, data)
    assert_matches(run(), attend(q, data, [1, 1]))
    with pytest.raises(MlaError, match="latest plan is another thread's"):
        in_another_thread(run)


def test_a_compiled_plan_that_returns_late_is_not_run() -> None:
    attention, data, q = attention_for("cpu"), paged("cpu", [200, 200]), normal("cpu", 2, 16, 576)
    rival = data._replace(kv_lens=data.kv_lens // 2)

    def overtaken(graph: Any, _inputs: Any) -> Any:
        return lambda *inputs: (graph(*inputs), pool.submit(plan, attention, data).result())[0]

    with ThreadPoolExecutor(1) as pool:
        torch.compile(plan, fullgraph=True, backend=overtaken)(attention, rival)
        with pytest.raises(MlaError, match="latest plan is another thread's"):
            pool.submit(attention.run, q, data.cache, sm_scale=SM_SCALE).result()
