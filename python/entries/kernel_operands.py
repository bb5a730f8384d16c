"""The harness's operands of a call, as tensors on its own memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mla_tune import _abi, paged
from mla_tune._batch import Batch
from mla_tune._layouts import CACHE_DTYPES, INDEX_DTYPES, QUERY_DTYPES, Cache, in_usual_form, row_width
from mla_tune.routes import Geometry, Step


class Operands:
    def __init__(self, view: Callable[..., Tensor], geometry: Geometry, step: Step) -> None:
        """`view` takes an address, a type and sizes."""
        self._view, self._geometry, self._step = view, geometry, step
        self._tokens = step.batch * step.q_len

    def batch(self, sequences: Any) -> Batch:
        size = self._step.batch
        kv_indptr = self._optional(sequences.kv_indptr, INDEX_DTYPES[sequences.kv_indptr_type], size + 1)
        shape = (size, sequences.table_width) if kv_indptr is None else (int(kv_indptr[-1]),)
        return Batch(
            self._view(sequences.page_ids, INDEX_DTYPES[sequences.page_id_type], *shape),
            self._optional(sequences.kv_lens, torch.int32, size),
            kv_indptr,
            self._optional(sequences.qo_indptr, torch.int32, size + 1),
            self._optional(sequences.global_lens, torch.int32, size),
        )

    def layer(self, tensors: Any, pages: int) -> paged.Layer:
        """`pages` is how many the block table names, where there is one."""
        geometry = self._geometry
        q_dtype = QUERY_DTYPES[geometry._struct().q_dtype]
        q = self._view(tensors.q.data, q_dtype, self._tokens, geometry.heads, geometry.qk_dim)
        more: dict[str, Any] = {
            "sinks": self._optional(tensors.sinks, torch.float32, geometry.heads),
            "q_scale": self._optional(tensors.q_scale, torch.float32, 1),
            "weights": self._optional(tensors.weights, torch.float32, self._tokens, geometry.heads),
        }
        if geometry.is_sparse:
            *first, more["indices"], more["index_lens"] = self._listed(
                tensors.k, tensors.k_scale.data, tensors.lists, geometry.page_size
            )
            stored = Cache(*first)
        elif geometry.op == "indexer":
            stored = Cache(self._rows(tensors.k, pages, geometry.page_size))
        else:
            stored = self._dense(tensors, pages)
        if geometry.is_sparse and geometry.compress:
            second = self._listed(tensors.k2, tensors.k2_scale, tensors.lists2, tensors.page_size2)
            more |= zip(("cache2", "cache2_scale", "indices2", "index_lens2"), second, strict=True)
        if geometry.index_block:
            shape = (self._tokens, geometry.index_lists, tensors.lists.width)
            more["blocks"] = self._view(tensors.lists.indices, torch.int32, *shape)
        return paged.Layer(q, *stored, tensors.sm_scale, False, **more)

    def _optional(self, address: int | None, dtype: torch.dtype, *shape: int) -> Tensor | None:
        return self._view(address, dtype, *shape) if address else None

    def _rows(self, codes: Any, pages: int, page_size: int) -> Tensor:
        """Of a cache with one head, whose pages may be padded."""
        kv_format = self._geometry.kv_format
        dtype, width = CACHE_DTYPES[kv_format][0], row_width(kv_format, self._geometry.qk_dim)
        whole = self._view(codes.data, dtype, pages, codes.page_stride_bytes // dtype.itemsize)
        return whole[:, : page_size * width].view(pages, page_size, width)

    def _listed(self, codes: Any, scale: int | None, lists: Any, page_size: int) -> tuple[Any, ...]:
        has_scale = _abi.FORMATS[self._geometry.kv_format].scaling == "tensor"
        return (
            self._rows(codes, lists.slot_count // page_size, page_size),
            self._view(scale, torch.float32, 1) if has_scale else None,
            self._view(lists.indices, torch.int32, self._tokens, lists.width),
            self._optional(lists.lens, torch.int32, self._tokens),
        )

    def _dense(self, tensors: Any, pages: int) -> Cache:
        geometry, kv_format = self._geometry, _abi.FORMATS[self._geometry.kv_format]
        rows = (pages, geometry.page_size, geometry.kv_heads)

        def side(codes: Any, scales: Any, codec: str, dim: int) -> tuple[Tensor, Tensor | None]:
            shape, dtype = {
                "tensor": ((geometry.kv_heads if geometry.head_scales else 1,), torch.float32),
                "token": (rows, torch.float32),
                "block": ((*rows, scales.head_stride_bytes), torch.uint8),
            }.get(kv_format.scaling, ((), torch.uint8))
            stored = self._view(codes.data, CACHE_DTYPES[codec][0], *rows, row_width(codec, dim))
            return stored, self._view(scales.data, dtype, *shape) if shape else None

        parts = [*side(tensors.k, tensors.k_scale, geometry.kv_format, geometry.qk_dim)]
        if geometry.op == "gqa":
            parts += side(tensors.v, tensors.v_scale, kv_format.value_codec, geometry.v_dim)
        return in_usual_form(Cache._make([*parts, None, None][:4]), geometry)
