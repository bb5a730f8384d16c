"""Planning a step, eagerly or as a custom op."""

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from mla_tune import _abi
from mla_tune._batch import Batch
from mla_tune._handle import Handle
from mla_tune._planner import Planner
from mla_tune._python_routes import PythonRoutes
from mla_tune.errors import InvalidArgumentError, MlaError
from mla_tune.paged import PROMISES
from mla_tune.routes import Geometry, Route, Step, TableSource, as_table

# An op takes only tensors and numbers, so it finds its instance by a number.
instances: "weakref.WeakValueDictionary[int, Planned]" = weakref.WeakValueDictionary()
_keys = itertools.count()


class Planned:
    """What an Attention and an Indexer share."""

    _is_indexer = False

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
        if (geometry.op == "indexer") != self._is_indexer:
            raise InvalidArgumentError(
                "a geometry of op indexer needs an Indexer, and any other an Attention"
            )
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
        instances[self._key] = self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"an {type(self).__name__} cannot be copied or pickled; create another")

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
        global_lens: Tensor | None = None,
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
        With `cp_size` the lengths are this rank's, and `global_lens` are those of all ranks together.

        For a sparse geometry give `batch` and no tensor. Its runs bring their own lists.
        """
        capacity = self._kv_capacity if kv_capacity is None else kv_capacity or 1
        if self._is_sparse:
            tensors = (kv_lens, block_table, kv_indptr, kv_indices, qo_indptr, global_lens)
            if batch is None or any(tensor is not None for tensor in tensors):
                raise InvalidArgumentError("a sparse geometry is planned with batch and q_len, and no tensor")
            pages, size = Batch.of_lists(self.device), batch
        elif batch is not None:
            raise InvalidArgumentError("batch is for a sparse geometry; here the tensors tell it")
        elif block_table is not None and kv_lens is not None and kv_indptr is None and kv_indices is None:
            pages, size = Batch(block_table, kv_lens, None, qo_indptr, global_lens), kv_lens.numel()
            unit = self.geometry.tokens_per_row
            capacity = min(capacity, (pages.table_capacity(self.geometry.page_size) + 1) * unit - 1)
        elif block_table is None and kv_indptr is not None and kv_indices is not None:
            pages, size = Batch(kv_indices, kv_lens, kv_indptr, qo_indptr, global_lens), kv_indptr.numel() - 1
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
    global_lens: Tensor | None,
) -> None:
    planner = instances[key]._planner
    with planner.lock:
        planner.plan(Step(*step), Batch(page_ids, kv_lens, kv_indptr, qo_indptr, global_lens))
        planner.sign(bounds)
