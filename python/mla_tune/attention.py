"""Plan once per step, run once per layer.

Under torch.compile both are custom ops. Eager calls go straight to the library, since an op costs more host
time than a short kernel takes.
"""

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from mla_tune import _abi
from mla_tune._batch import Batch
from mla_tune._handle import Handle, Layer
from mla_tune._layouts import Cache
from mla_tune._lists import Lists
from mla_tune._planner import Planner
from mla_tune._python_routes import PythonRoutes
from mla_tune.errors import InvalidArgumentError, MlaError
from mla_tune.paged import PROMISES
from mla_tune.routes import Geometry, Route, Step, TableSource, as_table

# An op takes only tensors and numbers, so it finds its Attention by a number.
_instances: "weakref.WeakValueDictionary[int, Attention]" = weakref.WeakValueDictionary()
_keys = itertools.count()


class Attention:
    """Decode attention for one geometry on one device. It holds one plan, the latest.

    `table` is a Table or its path; by default the one built in for the device. `strict` raises NoRouteError
    where the table would not decide a step. With `batch_invariant`, a sequence's bits do not depend on its
    batch mates. `mode` ("graph" or "cold") makes a table that was timed otherwise a miss. `promises` are
    words of paged.PROMISES, and let routes run to the Python kernels that assume them.
    """

    def __init__(
        self,
        geometry: Geometry,
        *,
        device: torch.device | str,
        max_batch: int,
        kv_capacity: int,
        max_q_len: int = 1,
        table: TableSource = None,
        strict: bool = False,
        batch_invariant: bool = False,
        mode: str | None = None,
        promises: Iterable[str] = (),
    ) -> None:
        self.geometry = geometry
        self.device = torch.empty(0, device=device).device  # as tensors spell it
        flags = (_abi.MLA_STRICT if strict else 0) | (_abi.MLA_BATCH_INVARIANT if batch_invariant else 0)
        self._handle = Handle(geometry, self.device, as_table(table), flags, mode)
        if not strict:  # A strict plan raises instead.
            self._handle.warn_of_foreign_table(stacklevel=2)
        self._kv_capacity = kv_capacity
        self._is_sparse = geometry.is_sparse
        promised = frozenset(promises)
        for word in promised:
            _abi.value_of("a promise", word, list(PROMISES))
        # The built-in tables have only libmla's kernels.
        python = None if table is None else PythonRoutes(self._handle, promised)
        self._planner = Planner(self._handle, Step(max_batch, max_q_len, kv_capacity), python)
        # Compiled code is specialised on the numbers that it reads, so it sees a plan only as tensors.
        self._planned: tuple[Tensor, Batch] | None = None
        self._order = torch.zeros(1, dtype=torch.uint8, device=self.device)
        self._key = next(_keys)
        _instances[self._key] = self

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Attention cannot be copied or pickled; create another")

    @property
    def route(self) -> Route:
        """What serves the latest plan, and why."""
        self._latest_plan()
        return self._planner.route()

    def plan(
        self,
        *,
        kv_lens: Tensor | None = None,
        block_table: Tensor | None = None,
        kv_indptr: Tensor | None = None,
        kv_indices: Tensor | None = None,
        qo_indptr: Tensor | None = None,
        batch: int | None = None,
        q_len: int = 1,
        max_kv_len: int = 0,
        total_kv_len: int = 0,
        kv_capacity: int | None = None,
    ) -> None:
        """Prepares a step. Runs read the tensors as they are then, and the plan balances their work.

        Give `kv_lens` and `block_table`; or `kv_indptr` and `kv_indices`, with `kv_lens` unless every page is
        full. Each sequence has `q_len` new tokens, or with `qo_indptr` at most that many. The hints
        `max_kv_len` and `total_kv_len` affect only the speed; without them the route suits any length.

        For a sparse geometry give `batch` and no tensor. Its runs bring their own lists.
        """
        capacity = self._kv_capacity if kv_capacity is None else kv_capacity or 1
        if self._is_sparse:
            tensors = (kv_lens, block_table, kv_indptr, kv_indices, qo_indptr)
            if batch is None or any(tensor is not None for tensor in tensors):
                raise InvalidArgumentError("a sparse geometry is planned with batch and q_len, and no tensor")
            pages, size = Batch.of_lists(self.device), batch
        elif batch is not None:
            raise InvalidArgumentError("batch is for a sparse geometry; here the tensors tell it")
        elif block_table is not None and kv_lens is not None and kv_indptr is None and kv_indices is None:
            pages, size = Batch(block_table, kv_lens, None, qo_indptr), kv_lens.numel()
            capacity = min(capacity, pages.table_capacity(self.geometry.page_size))
        elif block_table is None and kv_indptr is not None and kv_indices is not None:
            pages, size = Batch(kv_indices, kv_lens, kv_indptr, qo_indptr), kv_indptr.numel() - 1
        else:
            raise InvalidArgumentError("give kv_lens and block_table, or kv_indptr and kv_indices")
        step = Step(size, q_len, capacity, max_kv_len, total_kv_len)
        if torch.compiler.is_compiling():
            bounds = self._order.new_empty((0, size, q_len, capacity))
            _plan_op(self._key, self._order, bounds, list(step), *pages)
            self._planned = (bounds, pages)
            return
        with self._planner.lock:
            self._planner.plan(step, pages)
            self._planned = (self._order.new_empty((0, size, q_len, capacity)), pages)

    def run(
        self,
        q: Tensor,
        cache: Tensor,
        *,
        sm_scale: float,
        q_rope: Tensor | None = None,
        cache_scale: Tensor | None = None,
        v_cache: Tensor | None = None,
        v_scale: Tensor | None = None,
        out: Tensor | None = None,
        sinks: Tensor | None = None,
        indices: Tensor | None = None,
        index_lens: Tensor | None = None,
        cache2: Tensor | None = None,
        cache2_scale: Tensor | None = None,
        indices2: Tensor | None = None,
        index_lens2: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the output [tokens, heads, v_dim] and the fp32 log-sum-exp [tokens, heads].

        `q` is [tokens, heads, qk_dim], or its first v_dim columns with the rest in `q_rope`. `cache` is
        [pages, page_size, row], with or without a KV head of 1 before the row. `cache_scale` is one fp32 for
        fp8, and [pages, page_size, qk_dim / 32] bytes for mxfp4.

        For GQA, `cache` is K and `v_cache` is V, both [pages, page_size, kv_heads, row], and `v_scale` is V's
        scale. The scales of int4_fp8 are fp32 [pages, page_size, kv_heads]. Any tensor may be a strided view.

        `sinks` is fp32 [heads]. A sparse geometry reads the slots in int32 `indices` [tokens, width], up to
        `index_lens` [tokens] if given, and skips -1. With `compress` it also reads `cache2` in that way. A
        packed cache is bytes, with a row of 656 (fp8_dsv32) or 584 (fp8_dsv4).
        """
        stored = Cache(cache, cache_scale, v_cache, v_scale)
        listed = (indices, index_lens, cache2, cache2_scale, indices2, index_lens2)
        if not torch.compiler.is_compiling():
            layer = Layer(q, q_rope, stored, sm_scale, sinks, Lists.if_any(listed))
            with self._planner.lock:
                return self._planner.run(*self._latest_plan(), layer, out)
        bounds, batch = self._latest_plan()
        v_dim = self.geometry.v_dim
        result, lse = _run_op(
            q, v_dim, self._key, self._order, bounds, *batch, q_rope, *stored, sm_scale, sinks, listed
        )
        return (result if out is None else out.copy_(result)), lse

    def _latest_plan(self) -> tuple[Tensor, Batch]:
        if self._planned is None:
            raise MlaError("nothing is planned; call plan first")
        return self._planned


# Plans claim to write `order` and runs to read it, so that the compiler keeps each run after its plan.
@torch.library.custom_op("mla_tune::plan", mutates_args=("order",))
def _plan_op(
    key: int,
    order: Tensor,
    bounds: Tensor,
    step: Sequence[int],
    page_ids: Tensor,
    kv_lens: Tensor | None,
    kv_indptr: Tensor | None,
    qo_indptr: Tensor | None,
) -> None:
    planner = _instances[key]._planner
    with planner.lock:
        planner.plan(Step(*step), Batch(page_ids, kv_lens, kv_indptr, qo_indptr))
        planner.sign(bounds)


@torch.library.custom_op("mla_tune::run", mutates_args=())
def _run_op(
    q: Tensor,
    v_dim: int,
    key: int,
    order: Tensor,
    bounds: Tensor,
    page_ids: Tensor,
    kv_lens: Tensor | None,
    kv_indptr: Tensor | None,
    qo_indptr: Tensor | None,
    q_rope: Tensor | None,
    cache: Tensor,
    cache_scale: Tensor | None,
    v_cache: Tensor | None,
    v_scale: Tensor | None,
    sm_scale: float,
    sinks: Tensor | None,
    listed: Sequence[Tensor | None],
) -> tuple[Tensor, Tensor]:
    planner = _instances[key]._planner
    batch = Batch(page_ids, kv_lens, kv_indptr, qo_indptr)
    layer = Layer(
        q, q_rope, Cache(cache, cache_scale, v_cache, v_scale), sm_scale, sinks, Lists.if_any(listed)
    )
    with planner.lock:
        output, lse = planner.run(bounds, batch, layer)
    return output.contiguous(), lse.contiguous()  # A Python kernel's may be views.


@_run_op.register_fake
def _run_shapes(q: Tensor, v_dim: int, *_others: object) -> tuple[Tensor, Tensor]:
    return q.new_empty((*q.shape[:2], v_dim)), q.new_empty(q.shape[:2], dtype=torch.float32)
