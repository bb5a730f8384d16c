from typing import Any

import pytest
import torch
from torch import Tensor

from any_length import any_length_table
from conftest import H100_TABLE, NEEDS_GPU
from mla_tune import UnsupportedError, flash_mla, flash_mla_with_kvcache, get_mla_metadata
from reference import Paged, Results, assert_matches, attend, ints, normal, paged


def decode(q: Tensor, data: Paged, metadata: tuple[Any, Any], **options: Any) -> Results:
    return flash_mla_with_kvcache(
        q, data.cache.unsqueeze(2), data.block_table, data.kv_lens, 512, *metadata, **options
    )


def expected_of(q: Tensor, data: Paged, causal: bool = False) -> Results:
    size, q_len = q.shape[:2]
    out, lse = attend(q.flatten(0, 1), data, [q_len] * size, causal=causal, sm_scale=576**-0.5)
    lse[lse == -torch.inf] = torch.inf
    return out.view(size, q_len, -1, 512), lse.view(size, q_len, -1).mT


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("q_len", "heads"), [(1, 16), (3, 16), (9, 128)])
def test_both_conventions_match_pytorch(device: str, q_len: int, heads: int, causal: bool) -> None:
    data, q = paged(device, [130, 0, 2]), normal(device, 3, q_len, heads, 576)
    expected = expected_of(q, data, causal)
    for metadata in (get_mla_metadata(), get_mla_metadata(data.kv_lens, q_len * heads, 1)):
        for _layer in range(2):
            out, lse = decode(q, data, metadata, causal=causal)
            assert_matches((out, lse), expected)
            assert (out.dtype, lse.dtype, lse.is_contiguous()) == (q.dtype, torch.float32, True)


def test_older_metadata_may_be_copied_into_a_buffer(device: str) -> None:
    data, q = paged(device, [900, 900]), normal(device, 2, 1, 16, 576)
    buffers = get_mla_metadata(data.kv_lens, 16, 1)
    for lengths in ([3, 900], [900, 70]):
        data.kv_lens.copy_(ints(device, lengths))
        for buffer, fresh in zip(buffers, get_mla_metadata(data.kv_lens, 16, 1), strict=True):
            buffer.copy_(fresh)
        assert_matches(decode(q, data, buffers), expected_of(q, data))


def test_two_kv_heads_in_fp16(device: str) -> None:
    data = paged(device, [100, 65])
    q = normal(device, 2, 2, 32, 576, dtype=torch.float16)
    cache = normal(device, len(data.cache), 64, 2, 576, dtype=torch.float16)
    out, lse = flash_mla_with_kvcache(q, cache, *data[1:], 512, *get_mla_metadata(), causal=True)
    for group, heads in enumerate((slice(0, 16), slice(16, 32))):
        expected = expected_of(q[:, :, heads], data._replace(cache=cache[:, :, group]), causal=True)
        assert_matches((out[:, :, heads], lse[:, heads]), expected)


def test_sparse_arguments_are_refused() -> None:
    data, q = paged("cpu", [10]), normal("cpu", 1, 1, 16, 576)
    with pytest.raises(UnsupportedError, match="only dense"):
        decode(q, data, get_mla_metadata(), attn_sink=torch.zeros(16))


def test_follows_a_given_table(device: str, tmp_path_factory: pytest.TempPathFactory) -> None:
    data, q = paged(device, [200]), normal(device, 1, 1, 16, 576)
    metadata = get_mla_metadata()
    flash_mla.use_table(any_length_table(device, tmp_path_factory.getbasetemp()))
    try:
        assert_matches(decode(q, data, metadata), expected_of(q, data))
    finally:
        flash_mla.use_table(None)
    assert metadata[0].route.match != "fallback"


def test_a_table_of_another_device_warns_once() -> None:
    data, q = paged("cpu", [200]), normal("cpu", 1, 1, 16, 576)
    flash_mla.use_table(H100_TABLE)
    try:
        with pytest.warns(RuntimeWarning, match="another device") as caught:
            results = [decode(q, data, get_mla_metadata()) for _ in range(2)]
    finally:
        flash_mla.use_table(None)
    assert_matches(results[1], expected_of(q, data))
    assert [warning.filename for warning in caught] == [__file__]


def test_empty_sequences_need_no_pages(device: str) -> None:
    data = paged(device, [64])._replace(block_table=ints(device, [[], []]), kv_lens=ints(device, [0, 0]))
    out, lse = decode(normal(device, 2, 1, 16, 576), data, get_mla_metadata())
    assert not out.any()
    assert lse.isposinf().all()


def test_compiles_as_one_graph(device: str) -> None:
    data, q = paged(device, [100, 65]), normal(device, 2, 2, 16, 576)
    step = torch.compile(lambda: decode(q, data, get_mla_metadata()), fullgraph=True, backend="aot_eager")
    assert_matches(step(), expected_of(q, data))


@NEEDS_GPU
def test_a_cuda_graph_holds_its_own_plan() -> None:
    data, q = paged("cuda", [3000, 3000]), normal("cuda", 2, 1, 16, 576)
    data.kv_lens.fill_(1)
    metadata = get_mla_metadata()
    decode(q, data, metadata)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = decode(q, data, metadata)
    data.kv_lens.copy_(ints("cuda", [3000, 65]))
    graph.replay()
    assert_matches(results, expected_of(q, data))
