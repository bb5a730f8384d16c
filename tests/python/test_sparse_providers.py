"""The providers of sparse layers and of the indexer: against doubles, and against the packages on a GPU."""

import sys
from types import SimpleNamespace

import pytest
import torch

from mla_tune import Geometry, pack_into
from mla_tune.paged import Layer, Sequences, Shape
from mla_tune.providers import _packages, deepgemm, flashinfer, flashmla
from reference import SM_SCALE, assert_matches, ints, moved, normal
from test_sparse import DIMS, FP8, attend_listed, packed, random_lists, some_sinks

TOKENS = 4


class ListDoubles:
    """They find a packed cache's values by its address."""

    def __init__(self, caches):
        self._caches = {data.cache.data_ptr(): data for data in caches}

    def _attend(self, q, parts, sinks, sm_scale):
        assert sm_scale == SM_SCALE
        assert q.is_contiguous()
        assert all(indices.is_contiguous() and indices.shape[2] % 64 == 0 for _, indices, _ in parts)
        lists = [(self._caches[cache.data_ptr()], indices[:, 0], lens) for cache, indices, lens in parts]
        out, lse = attend_listed(q[:, 0], lists, sinks)
        return out.bfloat16()[:, None], lse.float().nan_to_num(neginf=torch.inf)[..., None]

    def flash_mla_with_kvcache(self, q, cache, _table, _lengths, _v_dim, schedule, **given):
        assert q.shape[2] in (64, 128)
        assert q.shape[3] == 512 or given["topk_length"] is None
        parts = [(cache, given["indices"], given["topk_length"])]
        if given["extra_k_cache"] is not None:
            parts.append(
                (given["extra_k_cache"], given["extra_indices_in_kvcache"], given["extra_topk_length"])
            )
        lens = [None if lens is None else lens.tolist() for *_, lens in parts]
        assert vars(schedule).setdefault("lens", lens) == lens
        return self._attend(q, parts, given["attn_sink"], given["softmax_scale"])

    def sparse_mla_decode_sm90(self, q, cache, indices, seq_lens, _workspace, *, sm_scale, backend):
        assert (q.shape, indices.shape[2], backend) == ((len(seq_lens), 1, 8, 576), 2048, "specialized")
        return self._attend(q, [(cache, indices, None)], None, sm_scale)[0]

    def install(self, monkeypatch):
        monkeypatch.setattr(_packages, "nvidia_generation", lambda device: 9)
        monkeypatch.setattr(flashinfer, "WORKSPACE_BYTES", 64)
        monkeypatch.setitem(sys.modules, "flashinfer", SimpleNamespace(mla=self))
        package = SimpleNamespace(
            __name__="flash_mla",
            get_mla_metadata=lambda: (SimpleNamespace(), None),
            flash_mla_with_kvcache=self.flash_mla_with_kvcache,
        )
        monkeypatch.setitem(sys.modules, "flash_mla", package)


def require_installed(module):
    try:
        module.version(torch.device("cuda"))
    except NotImplementedError as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize(
    ("kernel", "kv_format", "heads", "widths"),
    [
        (flashmla.flashmla_sparse_fast, "fp8_dsv32", 16, [70]),
        (flashmla.flashmla_sparse, "fp8_dsv4", 16, [128, 33]),
        (flashmla.flashmla_sparse, "fp8_dsv4", 128, [64, 64]),
        (flashinfer.flashinfer_sparse, "fp8_dsv32", 16, [70]),
    ],
)
def test_token_lists(device, kernel, kv_format, heads, widths, monkeypatch):
    dim, is_v4 = DIMS[kv_format], len(widths) == 2
    caches = [packed(normal("cpu", 3, 64, dim), kv_format) for _ in widths]
    if device == "cpu":
        ListDoubles(caches).install(monkeypatch)
    else:
        require_installed(sys.modules[kernel.__module__])
    fields = {"window": 128, "compress": 4, "sinks": True} if is_v4 else {}
    geometry = Geometry(heads=heads, qk_dim=dim, kv_format=kv_format, topk=widths[-1], **fields)
    instance = kernel(Shape(geometry, torch.empty(0, device=device).device, TOKENS // 2, 2))
    q, sinks = normal("cpu", TOKENS, heads, dim), some_sinks(heads) if is_v4 else None
    for shortest in (0, 5):
        lists = [
            (data, random_lists(data, TOKENS, width), ints("cpu", [width, shortest, 20, 1]))
            for data, width in zip(caches, widths, strict=True)
        ]
        first, *others = [(data.cache, indices, lens) for data, indices, lens in lists]
        layer = Layer(q, first[0], None, None, None, SM_SCALE, "no_lse" not in kernel.assumes, sinks=sinks)
        layer = layer._replace(indices=first[1], index_lens=first[2])
        for cache, indices, lens in others:
            layer = layer._replace(cache2=cache, indices2=indices, index_lens2=lens)
        getattr(instance, "plan", id)(None)
        result = instance.run(None, Layer._make(as_strided_on(device, part) for part in layer))
        expected = attend_listed(q, lists, sinks)
        assert_matches(result if layer.wants_lse else (result, expected[1].float()), expected)


def as_strided_on(device, value):
    """FlashMLA needs the padding between pages."""
    if not isinstance(value, torch.Tensor) or device == "cpu":
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=device).copy_(value)


def logits_of(q, cache, weights, table):
    """[tokens, keys], with a row of the table for each token."""
    codes, scales = cache.flatten(1)[table].split(128 * 64, dim=-1)
    keys = codes.reshape(len(q), -1, 128).view(FP8).double()
    sums = (weights.double()[:, None] @ (q.double() @ keys.mT).relu())[:, 0]
    return sums * scales.reshape(len(q), -1).view(torch.float32)


def install_indexer_doubles(monkeypatch):
    def paged_logits(q, cache, weights, lengths, table, schedule, longest, logits_dtype):
        assert torch.equal(schedule, lengths)
        assert q[0].shape[:2] == lengths.shape
        rows = logits_of(q[0].flatten(0, 1), cache, weights, table.repeat_interleave(lengths.shape[1], 0))
        return rows.to(logits_dtype)[:, :longest]

    def select(logits, lengths, chosen, _workspace, topk, _longest):
        for row, length, out in zip(logits, lengths.tolist(), chosen.fill_(-1), strict=True):
            out[: min(length, topk)] = row[:length].topk(min(length, topk)).indices
        return chosen

    def per_row(logits, next_n, lengths, chosen, rows, row_stride, key_stride, topk):
        assert (next_n, rows, row_stride, key_stride) == (1, len(logits), *logits.stride())
        select(logits, lengths, chosen, None, topk, None)

    def ragged(logits, offsets, lengths, topk):
        assert logits.is_contiguous()
        return select(logits, lengths, offsets.new_empty((len(logits), topk)), None, topk, None)

    ops = SimpleNamespace(cooperative_topk=select, persistent_topk=select, top_k_per_row_decode=per_row)
    monkeypatch.setattr(deepgemm, "_vllm_ops", lambda: ops)
    monkeypatch.setitem(sys.modules, "flashinfer", SimpleNamespace(top_k_ragged_transform=ragged))
    package = SimpleNamespace(
        set_pdl=bool,
        get_num_sms=lambda: 132,
        get_paged_mqa_logits_metadata=lambda lengths, _page_size, _units: lengths.clone(),
        fp8_fp4_paged_mqa_logits=paged_logits,
    )
    monkeypatch.setitem(sys.modules, "deep_gemm", package)


@pytest.mark.parametrize("top_k", deepgemm.TUNE["deepgemm_fast"]["top_k"])
@pytest.mark.parametrize(("q_len", "compress"), [(2, 0), (3, 4)])
def test_the_indexer(device, top_k, q_len, compress, monkeypatch):
    if device == "cpu":
        install_indexer_doubles(monkeypatch)
    else:
        require_installed(deepgemm)
    unit, topk, width = compress or 1, 512, 12
    lengths = [700 * unit + 1, 9]
    table = torch.randperm(2 * width, dtype=torch.int32).view(2, width)
    cache = torch.zeros(2 * width, 64, 132, dtype=torch.uint8)
    pack_into(normal("cpu", 2 * width * 64, 128), cache, "fp8_indexer")
    q, weights = normal("cpu", 2 * q_len, 32, 128).to(FP8), torch.randn(2 * q_len, 32)
    geometry = Geometry.indexer(heads=32, topk=topk, compress=compress)
    kernel = deepgemm.deepgemm_fast(Shape(geometry, torch.empty(0, device=device).device, 2, q_len), top_k)
    sequences = Sequences(ints(device, lengths), table.to(device), 750 * unit, 0)
    kernel.plan(sequences)
    layer = Layer(*moved(device, (q, cache)), None, None, None, 1.0, False, weights=weights.to(device))
    chosen = kernel.run(sequences, layer).cpu()

    seen = [(length - later) // unit for length in lengths for later in reversed(range(q_len))]
    all_logits = logits_of(q, cache, weights, table.repeat_interleave(q_len, 0))
    for keys, logits, count in zip(chosen, all_logits, seen, strict=True):
        wanted = min(count, topk)
        assert (len(set(keys[:wanted].tolist())), set(keys[wanted:].tolist()) - {-1}) == (wanted, set())
        assert 0 <= keys[:wanted].min() <= keys.max() < count
        least = logits[:count].topk(wanted).values[-1]
        assert logits[keys[:wanted]].min() >= least - 0.01 * logits[:count].square().mean().sqrt()
