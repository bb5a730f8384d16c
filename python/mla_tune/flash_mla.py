"""FlashMLA's two decoding functions, computed by libmla."""

import functools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mla_tune import _abi, _layouts, _streams
from mla_tune._batch import Batch
from mla_tune._calls import Call, KnownCalls, places
from mla_tune._handle import Handle, Workspace
from mla_tune._layer import Layer
from mla_tune._layouts import check
from mla_tune.errors import InvalidArgumentError, UnsupportedError
from mla_tune.routes import Geometry, Route, Step, Table, TableSource, as_table, read_route

# As in DeepSeek V4 under vLLM.
SECOND_PAGE_TOKENS = 256
WHOLLY_READ_RATIO = 128

_table: Table | None = None

_Note = tuple[Handle, Step, tuple[int, int, int, int]]  # with the shape of the output
_known_dense = KnownCalls[_Note](places("page_ids kv_lens", "q.data k.data"))
_known_sparse = KnownCalls[_Note](
    places("", "q.data k.data lists.indices sinks lists.lens k2.data lists2.indices lists2.lens")
)
_NO_BATCH = Batch.of_lists(torch.device("cpu"))  # A sparse call reads none of it.


class _Planned(NamedTuple):
    """A call takes over the plan of an earlier one if all of these are the same."""

    handle: Handle
    step: Step
    lengths_address: int
    thread: int  # Neither two threads nor two streams can share a workspace.
    stream: int | None
    capture: int | None  # Each graph must hold its own plan.


@dataclass
class FlashMLASchedMeta:
    """Carries a step's plan from its first layer to the others. An old plan is right, but may be slower."""

    _plan: tuple[_Planned, Workspace] | None = field(default=None, repr=False)

    @property
    def route(self) -> Route | None:
        """What served the latest eager call, and why."""
        plan = self._plan
        return None if plan is None else read_route(plan[0].handle.choose(plan[0].step).route)


def use_table(table: TableSource) -> None:
    """Routes later calls by this table, or with None by the built-in one."""
    global _table
    _table = as_table(table)


def get_mla_metadata(cache_seqlens: Tensor | None = None, *_sizes: Any, **_options: Any) -> tuple[Any, Any]:
    """Returns the `tile_scheduler_metadata` and `num_splits` to pass on.

    Without arguments they are a FlashMLASchedMeta and None. With the older convention's arguments they are
    int32 tensors, because engines copy them into their own buffers. They hold nothing, and each call plans.
    """
    if cache_seqlens is None:
        return FlashMLASchedMeta(), None
    zeros = cache_seqlens.new_zeros(8 + cache_seqlens.numel() + 1, dtype=torch.int32)
    return zeros[:8].view(1, 8), zeros[8:]


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta | Tensor,
    num_splits: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Attends `q` [batch, q_len, heads, dim] to `k_cache` [pages, page_size, kv_heads, dim].

    Returns the output [batch, q_len, heads, head_dim_v] and the fp32 log-sum-exp [batch, heads, q_len]. As in
    FlashMLA, a query that sees no token gives zeros and +inf.

    With `indices` [batch, q_len, topk] it reads those slots.
    """
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    is_compiling = torch.compiler.is_compiling()
    given = tile_scheduler_metadata
    meta = given if isinstance(given, FlashMLASchedMeta) else FlashMLASchedMeta()
    results: tuple[Tensor, Tensor]
    if indices is not None:
        if causal:
            raise InvalidArgumentError("indices say all that a query sees; leave causal False")
        if is_fp8_kvcache != (k_cache.element_size() == 1):
            raise InvalidArgumentError(f"is_fp8_kvcache is {is_fp8_kvcache}, and k_cache is {k_cache.dtype}")
        optional = (attn_sink, topk_length, extra_k_cache, extra_indices_in_kvcache, extra_topk_length)
        sparse = (q, k_cache, indices, head_dim_v, scale, optional)
        results = _sparse_op(*sparse) if is_compiling else _decode_sparse(*sparse, meta)
        return results
    if is_fp8_kvcache or not (
        attn_sink is None
        and topk_length is None
        and extra_k_cache is None
        and extra_indices_in_kvcache is None
        and extra_topk_length is None
    ):
        raise UnsupportedError(
            "without indices, only dense bf16 and fp16 decoding is offered here; Attention reads fp8 caches"
        )
    if block_table is None or cache_seqlens is None:
        raise InvalidArgumentError("dense decoding needs block_table and cache_seqlens")
    dense = (q, k_cache, block_table, cache_seqlens, head_dim_v, scale, causal)
    results = _decode_op(*dense) if is_compiling else _decode(*dense, meta)
    return results


@functools.lru_cache(maxsize=256)  # Engines have several widths of list.
def _handle_for(device: torch.device, table: Table | None, **fields: Any) -> Handle:
    handle = Handle(Geometry(**fields), device, table)
    handle.warn_of_foreign_table(stacklevel=4 if handle.geometry.is_sparse else 5)
    return handle


def _decode(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    v_dim: int,
    scale: float,
    causal: bool,
    meta: FlashMLASchedMeta,
) -> tuple[Tensor, Tensor]:
    batch = Batch(block_table, lengths)
    if known := _known_dense.find((v_dim, causal, _table), (block_table, lengths, q, cache)):
        return _repeat(known, q, batch, scale, meta)

    check("q", q, q.device, _layouts.HALF_DTYPES, ("batch", "q_len", "heads", "dim"))
    size, _, heads, dim = q.shape
    check("k_cache", cache, q.device, (q.dtype,), ("pages", "page_size", "kv_heads", dim))
    check("block_table", block_table, q.device, _layouts.INDEX_DTYPES, (size, "pages"))
    check("cache_seqlens", lengths, q.device, (torch.int32,), (size,))
    kv_heads = cache.shape[2]
    if kv_heads == 0 or heads % kv_heads != 0:
        raise InvalidArgumentError(f"k_cache has {kv_heads} heads; use a divisor of the {heads} of q")

    if kv_heads == 1:
        out, lse = _attend(q, cache, batch, v_dim, scale, causal, meta)
    else:
        groups = zip(q.chunk(kv_heads, dim=2), cache.chunk(kv_heads, dim=2), strict=True)
        parts = [_attend(*group, batch, v_dim, scale, causal, meta) for group in groups]
        out, lse = (torch.cat(halves, dim=2) for halves in zip(*parts, strict=True))
    return out, _by_head(lse)


def _repeat(
    known: tuple[Call, _Note], q: Tensor, batch: Batch, scale: float, meta: FlashMLASchedMeta
) -> tuple[Tensor, Tensor]:
    call, (handle, step, (size, q_len, heads, v_dim)) = known
    workspace, stream = _planned_workspace(handle, step, batch, meta)
    out = q.new_empty(size, q_len, heads, v_dim)
    if q_len == 1:  # Then libmla's order is FlashMLA's too, so one tensor serves.
        lse = q.new_empty(size, heads, 1, dtype=torch.float32)
        handle.launch(step, call, workspace, stream, scale, out, lse)
        return out, torch.nan_to_num_(lse, math.nan, math.inf, math.inf)
    lse = q.new_empty(size, q_len, heads, dtype=torch.float32)
    handle.launch(step, call, workspace, stream, scale, out, lse)
    return out, _by_head(lse)


def _by_head(lse: Tensor) -> Tensor:
    """From [batch, q_len, heads], with FlashMLA's +inf for a query that sees nothing."""
    size, q_len, heads = lse.shape
    return torch.nan_to_num(lse.mT, math.nan, math.inf, math.inf, out=lse.new_empty(size, heads, q_len))


def _sparse_format(cache: Tensor, dim: int) -> str:
    if cache.element_size() > 1:
        check("k_cache", cache, cache.device, _layouts.HALF_DTYPES, ("pages", "page_size", 1, dim))
        return _layouts.dtype_name(cache.dtype)
    packed: dict[tuple[int, int], str] = {
        (row.dim, _layouts.row_width(name, dim)): name
        for name, row in _abi.FORMATS.items()
        if row.scaling == "packed"
    }
    if cache.dim() != 4 or (dim, cache.shape[-1]) not in packed:
        known = " or ".join(f"{width} bytes for {values} values" for values, width in packed)
        raise UnsupportedError(f"k_cache has shape {list(cache.shape)}; a token of an fp8 cache has {known}")
    return packed[dim, cache.shape[-1]]


def _decode_sparse(
    q: Tensor,
    cache: Tensor,
    indices: Tensor,
    v_dim: int,
    scale: float,
    optional: Sequence[Tensor | None],
    meta: FlashMLASchedMeta,
) -> tuple[Tensor, Tensor]:
    context, operands = (v_dim, _table), (q, cache, indices, *optional)
    if known := _known_sparse.find(context, operands):
        return _repeat(known, q, _NO_BATCH, scale, meta)

    sinks, lengths, cache2, indices2, lengths2 = optional
    check("q", q, q.device, _layouts.HALF_DTYPES, ("batch", "q_len", "heads", "dim"))
    size, q_len, heads, dim = q.shape

    def by_token(
        name: str, lists: Tensor, lens_name: str, lens: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        check(name, lists, q.device, (torch.int32,), (size, q_len, "topk"))
        if lens is not None:
            check(lens_name, lens, q.device, (torch.int32,), (size,))
        return lists.flatten(0, 1), lens if lens is None or q_len == 1 else lens.repeat_interleave(q_len)

    slots, lens = by_token("indices", indices, "topk_length", lengths)
    layer = Layer(scale, q.flatten(0, 1), cache, sinks=sinks, indices=slots, index_lens=lens)
    width, capacity = max(indices.shape[2], 1), _abi.MLA_MAX_KV_LEN
    if cache2 is not None and indices2 is not None:
        slots, lens = by_token("extra_indices_in_kvcache", indices2, "extra_topk_length", lengths2)
        check("extra_k_cache", cache2, q.device, (cache.dtype,), ("pages", "page_size", 1, cache.shape[-1]))
        # These choose the route, and no result depends on them.
        ratio, entries = max(SECOND_PAGE_TOKENS // max(cache2.shape[1], 1), 1), max(indices2.shape[2], 1)
        if ratio >= WHOLLY_READ_RATIO:
            entries, capacity = 0, min(entries * ratio, capacity)
        layer = layer._replace(cache2=cache2, indices2=slots, index_lens2=lens)
        sparsity = (width, entries, ratio)
    elif cache2 is None and indices2 is None and lengths2 is None:
        sparsity = (0, width, 0)
    else:
        raise InvalidArgumentError("a second cache needs both extra_k_cache and extra_indices_in_kvcache")
    handle = _handle_for(
        q.device,
        _table,
        heads=heads,
        qk_dim=dim,
        v_dim=v_dim,
        q_dtype=_layouts.dtype_name(q.dtype),
        kv_format=_sparse_format(cache, dim),
        page_size=cache.shape[1],
        sinks=sinks is not None,
        **dict(zip(("window", "topk", "compress"), sparsity, strict=True)),
    )
    # Each query token has its own lists, so any number of them can stand as sequences.
    shape = (size, q_len) if 0 < q_len <= _abi.MLA_BASIC_Q_LEN else (size * q_len, 1)
    step = Step(*shape, capacity)
    out, lse = handle.run(step, _NO_BATCH, *_planned_workspace(handle, step, _NO_BATCH, meta), layer)
    if q.numel() > 0:
        call = handle.describe(step, _NO_BATCH, layer, None)
        _known_sparse.keep(context, operands, call, (handle, step, (size, q_len, heads, v_dim)))
    return out.view(size, q_len, heads, v_dim), _by_head(lse.view(size, q_len, heads))


def _attend(
    q: Tensor, cache: Tensor, batch: Batch, v_dim: int, scale: float, causal: bool, meta: FlashMLASchedMeta
) -> tuple[Tensor, Tensor]:
    """For one KV head. The results are [batch, q_len, heads, ...]."""
    size, q_len, heads, dim = q.shape
    if q_len == 1 or (causal and q_len <= _abi.MLA_BASIC_Q_LEN):
        shaped = q
    elif not causal and q_len * heads <= _abi.FIELDS["heads"].most:
        shaped = q.reshape(size, 1, q_len * heads, dim)  # They all see the same tokens, as heads do.
    else:
        shaped, batch = q.reshape(size * q_len, 1, heads, dim), _sequence_per_query(batch, q_len, causal)
        meta._plan = None  # These lengths are a temporary, whose address says nothing.

    page_size = cache.shape[1]
    handle = _handle_for(
        q.device,
        _table,
        heads=shaped.shape[2],
        qk_dim=dim,
        v_dim=v_dim,
        kv_format=_layouts.dtype_name(q.dtype),
        page_size=page_size,
    )
    step = Step(shaped.shape[0], shaped.shape[1], batch.table_capacity(page_size))
    layer = Layer(scale, shaped.flatten(0, 1), cache)
    out, lse = handle.run(step, batch, *_planned_workspace(handle, step, batch, meta), layer)
    if not handle.checks_values and step.batch == size and q.numel() > 0 and cache.numel() > 0:
        call, note = handle.describe(step, batch, layer, None), (handle, step, (size, q_len, heads, v_dim))
        _known_dense.keep((v_dim, causal, _table), (batch.page_ids, batch.kv_lens, q, cache), call, note)
    return out.view(size, q_len, heads, v_dim), lse.view(size, q_len, heads)


def _sequence_per_query(batch: Batch, q_len: int, causal: bool) -> Batch:
    assert batch.kv_lens is not None
    hidden = torch.arange(q_len - 1, -1, -1, dtype=torch.int32, device=batch.kv_lens.device) * int(causal)
    lengths = (batch.kv_lens[:, None] - hidden).clamp(min=0)
    return Batch(batch.page_ids.repeat_interleave(q_len, dim=0), lengths.flatten())


def _planned_workspace(
    handle: Handle, step: Step, batch: Batch, meta: FlashMLASchedMeta
) -> tuple[Workspace, int | None]:
    """With the stream that it is for."""
    lengths_address = 0 if batch.kv_lens is None else batch.kv_lens.data_ptr()
    stream, capture = _streams.stream_and_capture(handle.device)
    planned = (handle, step, lengths_address, threading.get_ident(), stream, capture)
    plan = meta._plan  # read once, as another thread may replace it
    if plan is None or plan[0] != planned:
        plan = (_Planned(*planned), Workspace.allocate(handle.choose(step).workspace, handle.device))
        handle.plan(step, batch, plan[1])
        meta._plan = plan
    return plan[1], stream


@torch.library.custom_op("mla_tune::flash_decode", mutates_args=())
def _decode_op(
    q: Tensor, cache: Tensor, block_table: Tensor, lengths: Tensor, v_dim: int, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    return _decode(q, cache, block_table, lengths, v_dim, scale, causal, FlashMLASchedMeta())


@torch.library.custom_op("mla_tune::flash_sparse_decode", mutates_args=())
def _sparse_op(
    q: Tensor, cache: Tensor, indices: Tensor, v_dim: int, scale: float, optional: Sequence[Tensor | None]
) -> tuple[Tensor, Tensor]:
    return _decode_sparse(q, cache, indices, v_dim, scale, optional, FlashMLASchedMeta())


@_decode_op.register_fake
def _decode_shapes(
    q: Tensor, cache: Tensor, block_table: Tensor, lengths: Tensor, v_dim: int, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    return _empty_results(q, v_dim)


@_sparse_op.register_fake
def _sparse_shapes(
    q: Tensor, cache: Tensor, indices: Tensor, v_dim: int, *_others: object
) -> tuple[Tensor, Tensor]:
    return _empty_results(q, v_dim)


def _empty_results(q: Tensor, v_dim: int) -> tuple[Tensor, Tensor]:
    size, q_len, heads, _ = q.shape
    return q.new_empty((size, q_len, heads, v_dim)), q.new_empty((size, heads, q_len), dtype=torch.float32)
