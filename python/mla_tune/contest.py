"""Paged kernels on a contest's data, for exported submissions and the ready-made entries.

Its sequences lie end to end, so they are pages of any size that divides their lengths. Lengths that differ
may be others at the next call, and to read them would stall a GPU, so those are pages of one token.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mla_tune import _plugins, _streams, paged
from mla_tune._batch import Batch
from mla_tune.attention import Attention
from mla_tune.routes import Geometry, Step, Table

# q, kv_data, qo_indptr, kv_indptr, config
Data = tuple[Tensor, dict[str, Any], Tensor, Tensor, dict[str, Any]]


class _Paging:
    """Of one shape. `layouts` are the precisions and page sizes to choose from, best first."""

    def __init__(self, data: Data, kv_format: str, layouts: Sequence[tuple[str, int]]) -> None:
        q, _, _, _, config = data
        batch, kv_len, total = config["batch_size"], config["kv_seq_len"], _total(data, kv_format)
        self.uniform = total == batch * kv_len
        fitting = (layout for layout in layouts if (kv_len if self.uniform else 1) % layout[1] == 0)
        precision, page_size = next(fitting, ("exact", 1))
        self.geometry = Geometry(
            heads=config["num_heads"],
            qk_dim=config["qk_head_dim"],
            v_dim=config["v_head_dim"],
            kv_format=kv_format,
            page_size=page_size,
            precision=precision,
        )
        self.step = Step(batch, config["q_seq_len"], kv_len, kv_len, total)
        self._pages = torch.arange(total // page_size, dtype=torch.int32, device=q.device)
        self._lengths = self._pages.new_full((batch,), kv_len)

    def batch(self, data: Data) -> Batch:
        if self.uniform:
            return Batch(self._pages.view(self.step.batch, -1), self._lengths)
        return Batch(self._pages, None, data[3])

    def cache(self, data: Data) -> tuple[Tensor, Tensor | None]:
        kv_format, pages = self.geometry.kv_format, (-1, self.geometry.page_size)
        cache, scale = (data[1]["bf16"], None) if kv_format == "bf16" else data[1][kv_format]
        if scale is not None and kv_format == "mxfp4":
            scale = scale[: len(cache)].unflatten(0, pages)
        return cache[:, 0].unflatten(0, pages), scale


def _total(data: Data, kv_format: str) -> int:
    return len(data[1]["bf16"] if kv_format == "bf16" else data[1][kv_format][0])


def _shape_key(data: Data, kv_format: str) -> object:
    return (*data[4].values(), _total(data, kv_format), data[0].device)


class Tuned:
    """A table's routes for one cache format, as a function of a contest's data."""

    def __init__(self, table: Table, kv_format: str, layouts: Sequence[tuple[str, int]]) -> None:
        self._table, self._kv_format, self._layouts = table, kv_format, layouts
        self._shapes: dict[object, tuple[_Paging, Attention]] = {}

    def __call__(self, data: Data) -> Tensor:
        key = _shape_key(data, self._kv_format)
        is_new = key not in self._shapes
        if is_new:
            self._shapes[key] = self._create(data)
        paging, attention = self._shapes[key]
        if is_new or not paging.uniform:  # Otherwise the key implies the lengths, and one plan serves.
            batch = paging.batch(data)
            attention.plan(
                kv_lens=batch.kv_lens,
                block_table=batch.page_ids if paging.uniform else None,
                kv_indptr=batch.kv_indptr,
                kv_indices=None if paging.uniform else batch.page_ids,
                q_len=paging.step.q_len,
                max_kv_len=paging.step.max_kv_len,
                total_kv_len=paging.step.total_kv_len,
            )
        cache, scale = paging.cache(data)
        return attention.run(data[0], cache, sm_scale=data[4]["sm_scale"], cache_scale=scale)[0]

    def _create(self, data: Data) -> tuple[_Paging, Attention]:
        paging = _Paging(data, self._kv_format, self._layouts)
        return paging, Attention(
            paging.geometry,
            device=data[0].device,
            max_batch=paging.step.batch,
            kv_capacity=paging.step.kv_capacity,
            max_q_len=paging.step.q_len,
            table=self._table,
            promises=("no_lse", "padding", "replan"),
        )


class Provider:
    """A provider's first exact kernel that takes the shape, with its own defaults, on the bf16 cache."""

    def __init__(self, name: str, device: torch.device) -> None:
        kernels, reason = _plugins.load_provider(name, device)
        if reason:
            raise NotImplementedError(reason)
        self._kernels = [
            kernel
            for kernel in kernels
            if {"mla", "bf16"} <= set(kernel.features.split()) and kernel.declared("precision") == "exact"
        ]
        self._shapes: dict[object, tuple[_Paging, Any]] = {}
        self._sequences: dict[object, paged.Sequences] = {}

    def __call__(self, data: Data) -> Tensor:
        q, key = data[0], _shape_key(data, "bf16")
        if key not in self._shapes:
            self._shapes[key] = self._create(data)
        paging, kernel = self._shapes[key]
        # A capture follows a call with the same lengths.
        if key not in self._sequences or not (paging.uniform or _streams.is_capturing(q.device)):
            self._sequences[key] = paging.batch(data).as_sequences(paging.step, paging.geometry)
            if hasattr(kernel, "plan"):
                kernel.plan(self._sequences[key])
        layer = paged.Layer(q, *paging.cache(data), None, None, data[4]["sm_scale"], wants_lse=False)
        result = kernel.run(self._sequences[key], layer)
        output: Tensor = result[0] if isinstance(result, tuple) else result
        return output

    def _create(self, data: Data) -> tuple[_Paging, Any]:
        paging = _Paging(data, "bf16", [("exact", 64)])
        shape = paged.Shape(paging.geometry, data[0].device, paging.step.batch, paging.step.q_len)
        refusals = []
        for kernel in self._kernels:
            try:
                return paging, kernel.code(shape, **{name: each[0] for name, each in kernel.grid.items()})
            except NotImplementedError as error:
                refusals.append(f"{kernel.name}: {error}")
        raise NotImplementedError("; ".join(refusals))
