"""The index tensors of one step: mla_sequences."""

from typing import NamedTuple

import torch
from torch import Tensor

from mla_tune import _abi, paged
from mla_tune._layouts import INDEX_DTYPES, check
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry, Step


class Batch(NamedTuple):
    page_ids: Tensor  # a block table, or with kv_indptr the kv_indices
    kv_lens: Tensor | None
    kv_indptr: Tensor | None = None
    qo_indptr: Tensor | None = None
    global_lens: Tensor | None = None

    @classmethod
    def of_lists(cls, device: torch.device) -> "Batch":
        """A sparse step has no index tensors: each layer brings its lists."""
        return cls(torch.empty(0, dtype=torch.int32, device=device), None)

    def struct(self, size: int, device: torch.device) -> _abi.mla_sequences:
        sequences = _abi.mla_sequences()
        if self.kv_indptr is None:
            check("block_table", self.page_ids, device, INDEX_DTYPES, (size, "pages"))
            pages = self.page_ids.shape[1]
            sequences.table_width = self.page_ids.stride(0) if size > 1 and pages > 0 else pages
        else:
            check("kv_indices", self.page_ids, device, INDEX_DTYPES, ("pages",))
            check("kv_indptr", self.kv_indptr, device, INDEX_DTYPES, (size + 1,))
            sequences.kv_indptr = self.kv_indptr.data_ptr()
            sequences.kv_indptr_type = INDEX_DTYPES.index(self.kv_indptr.dtype)
        sequences.page_ids = self.page_ids.data_ptr()
        sequences.page_id_type = INDEX_DTYPES.index(self.page_ids.dtype)
        if self.kv_lens is not None:
            check("kv_lens", self.kv_lens, device, (torch.int32,), (size,))
            sequences.kv_lens = self.kv_lens.data_ptr()
        if self.qo_indptr is not None:
            check("qo_indptr", self.qo_indptr, device, (torch.int32,), (size + 1,))
            sequences.qo_indptr = self.qo_indptr.data_ptr()
        if self.global_lens is not None:
            check("global_lens", self.global_lens, device, (torch.int32,), (size,))
            sequences.global_lens = self.global_lens.data_ptr()
        return sequences

    def table_capacity(self, page_size: int) -> int:
        """The tokens that a row of the block table holds, or the least capacity that libmla takes."""
        return max(self.page_ids.shape[-1] * page_size, 1)

    def is_plain(self) -> bool:
        """Whether Python kernels can read it as it is."""
        return self.kv_indptr is None and self.page_ids.dtype == torch.int32

    def as_sequences(self, step: Step, geometry: Geometry) -> paged.Sequences:
        table, page_size = self.page_ids, geometry.page_size
        if geometry.is_sparse:
            return paged.Sequences(table, table, step.kv_capacity, step.max_kv_len)
        if self.kv_indptr is not None:
            pages = torch.arange(-(-step.kv_capacity // page_size), device=table.device)
            table = table if len(table) else table.new_zeros(1)
            table = table[(self.kv_indptr[:-1, None] + pages).clamp_(max=len(table) - 1)]
        lengths = self._lengths(page_size).int()
        return paged.Sequences(lengths, table.int(), step.kv_capacity, step.max_kv_len, self.global_lens)

    # The next two read the tensors, which would stall a GPU. On the CPU they turn a crash into an error.

    def check_lengths(self, step: Step, geometry: Geometry) -> None:
        page_size = geometry.page_size
        lengths = self._lengths(page_size)
        _check_within("the lengths", lengths, step.kv_capacity)
        if self.global_lens is not None and geometry.cp_size > 1:
            _check_within("global_lens", self.global_lens, _abi.MLA_MAX_KV_LEN)
            if bool((_held_by_rank(self.global_lens, geometry) != lengths).any()):
                raise InvalidArgumentError("the lengths are not this rank's share of global_lens")
        if self.qo_indptr is not None:
            _check_within("qo_indptr", self.qo_indptr, step.batch * step.q_len)
            _check_within("the counts of new tokens", self.qo_indptr.diff(), step.q_len)
        if self.kv_indptr is not None:
            _check_within("kv_indptr", self.kv_indptr, len(self.page_ids))
            if bool((lengths // geometry.tokens_per_row > self.kv_indptr.diff().long() * page_size).any()):
                raise InvalidArgumentError("a sequence is longer than the pages that kv_indptr gives it")

    def check_addresses(self, geometry: Geometry, q_len: int, pages: int, tokens: int) -> None:
        page_size = geometry.page_size
        if self.qo_indptr is not None:
            _check_within("qo_indptr", self.qo_indptr, tokens)
        if self.kv_indptr is None:
            starts = torch.arange(self.page_ids.shape[1], device="cpu") * page_size
            seen = starts < self._lengths(page_size)[:, None] // geometry.tokens_per_row
            if geometry.window or geometry.chunk:  # Engines free the pages before them.
                seen &= starts + page_size > self._first_seen(geometry, q_len)[:, None]
            used = self.page_ids[seen]
        else:
            used = self.page_ids[int(self.kv_indptr[0]) : int(self.kv_indptr[-1])]
        _check_within("the page ids in use", used, pages - 1)

    def _first_seen(self, geometry: Geometry, q_len: int) -> Tensor:
        lengths = self._lengths(geometry.page_size) if self.global_lens is None else self.global_lens
        own = (lengths - (q_len if self.qo_indptr is None else self.qo_indptr.diff())).clamp(min=0)
        first = own - own % geometry.chunk if geometry.chunk else torch.zeros_like(own)
        return _held_by_rank(first.maximum(own - geometry.window + 1) if geometry.window else first, geometry)

    def _lengths(self, page_size: int) -> Tensor:
        if self.kv_lens is not None:
            return self.kv_lens
        if self.kv_indptr is None:
            raise InvalidArgumentError("a block_table needs kv_lens")
        return self.kv_indptr.diff().long() * page_size


def _held_by_rank(tokens: Tensor, geometry: Geometry) -> Tensor:
    run: int = geometry.cp_interleave or 1
    turn: int = run * (geometry.cp_size or 1)
    before: int = run * geometry.cp_rank
    return tokens // turn * run + (tokens % turn - before).clamp(0, run)


def _check_within(name: str, values: Tensor, most: int) -> None:
    if values.numel() == 0:
        return
    low, high = (int(end) for end in values.aminmax())
    if low < 0 or high > most:
        raise InvalidArgumentError(f"{name} must be from 0 to {most}, not from {low} to {high}")
