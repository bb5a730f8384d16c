"""Calls that repeat the layout of an earlier one, and so skip its checks."""

from typing import Any

import pytest
import torch
from torch import Tensor

from mla_tune import (
    Geometry,
    Indexer,
    InvalidArgumentError,
    _streams,
    flash_mla,
    flash_mla_with_kvcache,
    get_mla_metadata,
    pack_into,
)
from mla_tune._calls import KnownCalls
from mla_tune._handle import Handle
from reference import SM_SCALE, assert_matches, attend, ints, moved, normal, paged
from test_attention import attention_for
from test_flash_mla import decode, expected_of
from test_sparse import FP8, as_flash_mla_gives, attend_listed, random_lists, some_sinks, stored


def calls_of(monkeypatch: pytest.MonkeyPatch, owner: object, name: str) -> list[None]:
    """Grows by one with each call."""
    calls: list[None] = []
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(None), function(*given))[1])
    return calls


def forget(monkeypatch: pytest.MonkeyPatch, name: str) -> None:
    monkeypatch.setattr(flash_mla, name, KnownCalls(getattr(flash_mla, name)._places))


def widened(tensor: Tensor) -> Tensor:
    """The same values, with other strides."""
    return torch.cat([tensor, torch.zeros_like(tensor)], -1)[..., : tensor.shape[-1]]


def test_other_hints_need_no_new_checks_but_another_q_len_does(device: str, monkeypatch: Any) -> None:
    attention, data, q = attention_for(device), paged(device, [70, 3]), normal(device, 2, 16, 576)
    checks = calls_of(monkeypatch, Handle, "_describe_anew")
    for hint in (70, 71):
        attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, max_kv_len=hint)
        assert_matches(attention.run(q, data.cache, sm_scale=SM_SCALE), attend(q, data, [1, 1]))
    assert len(checks) == 1
    attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, q_len=2)
    with pytest.raises(InvalidArgumentError, match="q has shape"):
        attention.run(q, data.cache, sm_scale=SM_SCALE)


@pytest.mark.parametrize(("q_len", "causal"), [(1, True), (3, True), (3, False)])
def test_dense_flash_mla(device: str, q_len: int, causal: bool, monkeypatch: Any) -> None:
    layers = [(normal(device, 3, q_len, 7, 576), paged(device, [130, 0, 5])) for _ in range(3)]
    metadata = get_mla_metadata()
    decode(*layers[0], metadata, causal=causal)
    monkeypatch.setattr(metadata[0]._plan[0].handle, "checks_values", False)  # as on a GPU
    forget(monkeypatch, "_known_dense")
    checks = calls_of(monkeypatch, flash_mla, "_attend")
    q, data = layers[0]
    layers.insert(2, (q, data._replace(cache=widened(data.cache))))
    results = [decode(*layer, metadata, causal=causal) for layer in layers]
    assert len(checks) == 2
    for (out, lse), layer in zip(results, layers, strict=True):
        assert_matches((out, lse), expected_of(*layer, causal))
        assert (out.is_contiguous(), lse.is_contiguous(), lse.dtype) == (True, True, torch.float32)
    with pytest.raises(InvalidArgumentError, match=r"cache_seqlens is torch\.int64"):
        decode(q, data._replace(kv_lens=data.kv_lens.long()), metadata, causal=causal)


@pytest.mark.parametrize(("q_len", "checked"), [(1, 1), (2, 3)], ids=["in place", "lengths copied"])
def test_sparse_flash_mla(device: str, q_len: int, checked: int, monkeypatch: Any) -> None:
    forget(monkeypatch, "_known_sparse")
    checks, given = calls_of(monkeypatch, flash_mla, "_sparse_format"), (None, None, 512, *get_mla_metadata())
    held = []  # so that no layer has the addresses of another
    for layer in range(3):
        first, second = stored("fp8_dsv4", 3, 64, 512), stored("fp8_dsv4", 40, 2, 512)
        q, sinks = normal("cpu", 2, q_len, 7, 512), some_sinks(7)
        indices, lens = random_lists(first, 2, q_len, 50), ints("cpu", [50 - 9 * layer, 0])
        indices2, lens2 = random_lists(second, 2, q_len, 30), ints("cpu", [1 + 9 * layer, 0])
        held.append(
            moved(
                device,
                (q, first.cache[:, :, None], indices, sinks, second.cache[:, :, None], indices2, lens, lens2),
            )
        )
        arguments = [*held[-1][:2], *given, SM_SCALE, False, True, *held[-1][2:]]
        caches: Any = [
            (data, lists.flatten(0, 1), counts.repeat_interleave(q_len))
            for data, lists, counts in ((first, indices, lens), (second, indices2, lens2))
        ]
        expected = as_flash_mla_gives(attend_listed(q.flatten(0, 1), caches, sinks), q)
        assert_matches(flash_mla_with_kvcache(*arguments), expected)
    assert len(checks) == checked
    with pytest.raises(InvalidArgumentError, match=r"extra_topk_length is torch\.int64"):
        flash_mla_with_kvcache(*arguments[:-1], arguments[-1].long())


@pytest.mark.parametrize("slots", [False, True])
def test_the_indexer(device: str, slots: bool, monkeypatch: Any) -> None:
    def planned() -> Indexer:
        indexer = Indexer(
            Geometry.indexer(heads=8, topk=9, page_size=16), device=device, max_batch=2, kv_capacity=32
        )
        indexer.plan(kv_lens=lengths, block_table=table)
        return indexer

    def operands() -> Any:
        cache = torch.zeros(4, 16, 132, dtype=torch.uint8)
        pack_into(normal("cpu", 64, 128), cache, "fp8_indexer")
        return moved(device, (normal("cpu", 2, 8, 128).to(FP8), cache, torch.randn(2, 8)))

    lengths, table = ints(device, [30, 17]), ints(device, [[3, 1], [0, 2]])
    layers = [operands() for _ in range(2)]
    expected = [planned().run(*layer, slots=slots).sort().values for layer in layers]
    indexer = planned()
    indexer.run(*layers[0], slots=not slots)
    checks = calls_of(monkeypatch, Handle, "_describe_choice_anew")
    chosen = [indexer.run(*layer, slots=slots) for layer in layers]
    assert [keys.sort().values.tolist() for keys in chosen] == [keys.tolist() for keys in expected]
    assert len(checks) == 1
    q, cache, weights = layers[1]
    with pytest.raises(InvalidArgumentError, match="weights has strides"):
        indexer.run(q, cache, widened(weights), slots=slots)
    if device == "cpu":
        table[0, 0] = 4
        with pytest.raises(InvalidArgumentError, match="page ids in use"):
            indexer.run(q, cache, weights, slots=slots)


@pytest.mark.parametrize(("stream", "capture"), [(0, None), (64, 7)])
def test_only_the_default_stream_is_not_asked_for_a_capture(
    stream: int, capture: int | None, monkeypatch: Any
) -> None:
    monkeypatch.setattr(_streams, "stream_of", lambda _: stream)
    monkeypatch.setattr(_streams, "capture_of", lambda _: 7)
    assert _streams.stream_and_capture(torch.device("cuda", 0)) == (stream, capture)
