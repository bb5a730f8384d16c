"""One candidate of a Python kernel on the harness's operands, in either form. What a form needs prepared is
prepared before the timing."""

import abc
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from host import contest_config, dtype_named
from torch import Tensor

from mla_tune import paged
from mla_tune._batch import Batch
from mla_tune._layouts import BLOCK, Cache
from mla_tune._plugins import PythonKernel
from mla_tune.routes import Geometry, Step


class Call(abc.ABC):
    wants_lse = False

    def __init__(
        self,
        kernel: PythonKernel,
        arguments: dict[str, Any],
        geometry: Geometry,
        step: Step,
        batch: Batch,
        is_checked: bool,
    ) -> None:
        self.kernel, self.arguments, self.geometry, self.step = kernel, arguments, geometry, step
        self.is_checked = is_checked
        self.sequences = batch.as_sequences(step, geometry)
        self.pages = 0 if geometry.is_sparse else max(int(self.sequences.block_table.max()) + 1, 1)
        self.device = batch.page_ids.device
        self._start()

    @abc.abstractmethod
    def _start(self) -> None: ...

    @abc.abstractmethod
    def operands(self, layer: paged.Layer) -> Any: ...

    @abc.abstractmethod
    def run(self, operands: Any) -> Any: ...

    def plan(self) -> None:
        return

    def excuse(self, out: Tensor, lse: Tensor) -> None:
        """Sets the rows that the kernel was promised nobody would read."""
        return


def without_nan(stored: Tensor | None, is_scale: bool) -> Any:
    if stored is None or not (stored.is_floating_point() or is_scale):
        return stored
    bits = stored.view({1: torch.uint8, 2: torch.int16, 4: torch.int32}[stored.element_size()])
    return bits.masked_fill(stored.isnan() if stored.is_floating_point() else bits == 255, 0).view(
        stored.dtype
    )


class PagedCall(Call):
    def _start(self) -> None:
        assumes = self.kernel.declared("assumes")
        self.wants_lse = self.is_checked and "no_lse" not in assumes
        self.assumes_padding = "padding" in assumes
        if self.assumes_padding:
            self.sequences = self.sequences._replace(block_table=self.sequences.block_table.clamp(min=0))
        shape = paged.Shape(self.geometry, self.device, self.step.batch, self.step.q_len)
        self.instance = self.kernel.code(shape, **self.arguments)

    def plan(self) -> None:
        if hasattr(self.instance, "plan"):
            self.instance.plan(self.sequences)

    def operands(self, layer: paged.Layer) -> paged.Layer:
        stored = (*Cache._fields, "cache2") if self.assumes_padding else ()
        padded = {name: without_nan(getattr(layer, name), "scale" in name) for name in stored}
        return layer._replace(wants_lse=self.wants_lse, **padded)

    def run(self, operands: paged.Layer) -> Any:
        return self.instance.run(self.sequences, operands)

    def excuse(self, out: Tensor, lse: Tensor) -> None:
        if self.assumes_padding and not self.geometry.is_sparse:
            empty = (self.sequences.kv_lens == 0).repeat_interleave(self.step.q_len)
            out[empty], lse[empty] = 0, -torch.inf


class ContestCaches(Mapping[str, Any]):
    """The problem's own format, and stand-ins for the others that are made when they are first asked for."""

    def __init__(self, name: str, own: Any, stand_ins: dict[str, Any]) -> None:
        self.name, self.own, self.stand_ins = name, own, stand_ins

    def __iter__(self) -> Iterator[str]:
        return iter(("bf16", "fp8", "mxfp4"))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, name: str) -> Any:
        if name == self.name:
            return self.own
        if name not in self.stand_ins and name in tuple(self):
            self.stand_ins[name] = self._stand_in(name)
        return self.stand_ins[name]

    def _stand_in(self, name: str) -> Any:
        own = codes_of(self.own)
        tokens, dim = len(own), own.shape[-1] * (2 if self.name == "mxfp4" else 1)

        def filled(value: int, dtype: str, *shape: int) -> Tensor:
            return torch.full(shape, value, dtype=torch.uint8, device=own.device).view(dtype_named(dtype))

        if name == "bf16":
            return filled(0, "bfloat16", tokens, 1, 2 * dim)
        if name == "fp8":
            return filled(0, "float8_e4m3fn", tokens, 1, dim), torch.ones(1, device=own.device)
        scales = filled(127, "float8_e8m0fnu", tokens, dim // BLOCK)
        return filled(0, "float4_e2m1fn_x2", tokens, 1, dim // 2), scales


def codes_of(cache: Any) -> Tensor:
    codes: Tensor = cache[0] if isinstance(cache, tuple) else cache
    return codes


class ContestCall(Call):
    def _start(self) -> None:
        kv_lens, table, *_ = self.sequences
        shortest, self.longest = (int(end) for end in kv_lens.aminmax())
        if shortest != self.longest and not getattr(self.kernel.code, "ragged", False):
            raise NotImplementedError(f"needs equal lengths, unless {self.kernel.name}.ragged is True")
        if shortest == 0:
            raise NotImplementedError("a contest has no empty sequences")
        self.kv_indptr = torch.nn.functional.pad(kv_lens.cumsum(0), (1, 0)).int()
        self.qo_indptr = torch.arange(len(self.kv_indptr), device=self.device).int() * self.step.q_len
        sequence = torch.repeat_interleave(kv_lens.long())
        position = torch.arange(len(sequence), device=self.device) - self.kv_indptr[sequence]
        page_size = self.geometry.page_size
        self.slots = table[sequence, position // page_size].long() * page_size + position % page_size
        self.stand_ins: dict[str, Any] = {}
        self.format_is_known = False

    def operands(self, layer: paged.Layer) -> Any:
        def end_to_end(stored: Tensor, dtype: torch.dtype) -> Tensor:
            return stored.flatten(0, 1).view(torch.uint8).index_select(0, self.slots).view(dtype)

        name = self.geometry.kv_format.removesuffix("_fnuz")
        dtype = dtype_named("float4_e2m1fn_x2") if name == "mxfp4" else layer.cache.dtype
        codes, scale = end_to_end(layer.cache, dtype)[:, None], layer.cache_scale
        if scale is not None and name == "mxfp4":
            scale = end_to_end(scale, dtype_named("float8_e8m0fnu"))
        sizes = {"batch": self.step.batch, "q_len": self.step.q_len, "kv_len": self.longest}
        config = contest_config(vars(self.geometry) | sizes | {"sm_scale": layer.sm_scale})
        caches = ContestCaches(name, codes if scale is None else (codes, scale), self.stand_ins)
        data = (layer.q, caches, self.qo_indptr, self.kv_indptr, config)
        if not self.format_is_known:
            self._check_format(data)
            self.format_is_known = True
        return data

    def run(self, operands: Any) -> Any:
        return self.kernel.code(operands, **self.arguments)

    def _check_format(self, data: Any) -> None:
        """A path may look at another cache's size, but its result must not depend on the values there."""
        first = self.run(data)
        if not self.stand_ins or not isinstance(first, Tensor):
            return
        first = first.clone()
        for name, stand_in in list(self.stand_ins.items()):
            codes_of(stand_in).view(torch.uint8).fill_(0x3C)
            second = self.run(data).float()
            if (second - first).nan_to_num().norm() > 0.02 * first.float().nan_to_num().norm():
                raise NotImplementedError(f"reads the {name} cache")
