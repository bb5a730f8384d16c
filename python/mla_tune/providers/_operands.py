"""Turns the paged form's operands into what the packages take, and their results back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from mla_tune.errors import MlaError
from mla_tune.paged import Layer, Sequences, Shape
from mla_tune.providers._packages import require
from mla_tune.routes import Geometry

Result = Tensor | tuple[Tensor, Tensor]
Derived = TypeVar("Derived")

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fn,
    "fp8_fnuz": torch.float8_e4m3fnuz,
}
MLA_QK_DIM, MLA_V_DIM = 576, 512


@dataclass(frozen=True)
class Scores:
    """What a geometry does to the scores, as the packages take it."""

    FEATURES: ClassVar[str] = "window soft_cap"  # of a kernel that heeds both

    window_left: int  # the tokens before the query's own, or -1 for all
    logit_cap: float  # or 0

    @classmethod
    def of(cls, geometry: Geometry) -> "Scores":
        return cls(geometry.window - 1, geometry.soft_cap)


def q_dtype(geometry: Geometry) -> torch.dtype:
    return DTYPES[str(geometry.q_dtype)]


def cache_dtype(geometry: Geometry) -> torch.dtype:
    return DTYPES[geometry.kv_format]


def is_fp8(geometry: Geometry) -> bool:
    return cache_dtype(geometry).itemsize == 1


def require_matching_types(geometry: Geometry) -> None:
    require(
        is_fp8(geometry) or geometry.kv_format == geometry.q_dtype, "needs Q in the type of a 16-bit cache"
    )


def require_deepseek_dims(geometry: Geometry) -> None:
    dims = (geometry.qk_dim, geometry.v_dim)
    require(dims == (MLA_QK_DIM, MLA_V_DIM), f"needs qk_dim {MLA_QK_DIM} and v_dim {MLA_V_DIM}")


def keys_and_values(geometry: Geometry, layer: Layer) -> tuple[Tensor, Tensor]:
    """Views [pages, page_size, kv_heads, dim] in the format's own type, since fp8 may come as bytes."""
    keys = layer.cache.view(cache_dtype(geometry))
    if layer.v_cache is not None:
        return keys, layer.v_cache.view(keys.dtype)
    keys = keys.unsqueeze(2)
    return keys, keys[..., : geometry.v_dim]


def cache_scales(layer: Layer, default: Tensor) -> tuple[Tensor, Tensor]:
    """Of K and of V, each [1]."""
    key_scale = default if layer.cache_scale is None else layer.cache_scale.view(1)
    return key_scale, key_scale if layer.v_scale is None else layer.v_scale.view(1)


def query_offsets(shape: Shape, device: torch.device | str) -> Tensor:
    return torch.arange(0, (shape.batch + 1) * shape.q_len, shape.q_len, dtype=torch.int32, device=device)


def without_empty_rows(lse: Tensor, sequences: Sequences) -> Tensor:
    """Packages disagree on an empty sequence's log-sum-exp: +inf, NaN or a large negative number."""
    by_sequence = torch.unflatten(lse, 0, (len(sequences.kv_lens), -1))
    return torch.where(sequences.kv_lens[:, None, None] > 0, by_sequence, -torch.inf).flatten(0, 1)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def require_eager(device: torch.device, action: str) -> None:
    if is_capturing(device):
        raise MlaError(f"cannot {action} while a graph is captured; make the same call eagerly first")


@functools.cache
def workspace(device: torch.device, purpose: str, size_bytes: int) -> Tensor:
    """Zeros at first. All instances share it. It is never freed, since captured graphs hold its address."""
    require_eager(device, "make a workspace")
    return torch.zeros(size_bytes, dtype=torch.uint8, device=device)


class Fixed(Generic[Derived]):
    """Derives something from a fixed operand. A capture gets what the latest eager call found."""

    def __init__(self, derive: Callable[[Tensor], Derived]) -> None:
        self._derive = derive
        self._by_address: dict[int, Derived] = {}

    def __call__(self, operand: Tensor) -> Derived:
        address = operand.data_ptr()
        if not is_capturing(operand.device) or address not in self._by_address:
            require_eager(operand.device, "read a new scale or sink")
            found, kept = self._derive(operand), self._by_address.get(address)
            if isinstance(found, Tensor) and isinstance(kept, Tensor):
                kept.copy_(found)  # A graph may hold its address.
            else:
                self._by_address[address] = found
        return self._by_address[address]


class HostScales(Fixed[float]):
    """For the packages that take scales as numbers."""

    def __init__(self) -> None:
        super().__init__(float)

    def __call__(self, operand: Tensor | None) -> float:
        return 1.0 if operand is None else super().__call__(operand)


def fixed_width(indices: Tensor | None, lens: Tensor | None, width: int) -> Tensor:
    """Token lists that end in -1. Those that engines give need no work."""
    assert indices is not None
    if lens is not None:
        indices = torch.where(torch.arange(indices.shape[1], device=lens.device) < lens[:, None], indices, -1)
    if indices.shape[1] < width:
        indices = torch.nn.functional.pad(indices, (0, width - indices.shape[1]), value=-1)
    return indices.contiguous()


class PageLists(NamedTuple):
    """A block table without its unused entries. Only `pages` is on the device."""

    kv_lens: Tensor
    offsets: Tensor  # [batch + 1], into `pages`
    pages: Tensor
    last_page_lens: Tensor

    @classmethod
    def of(cls, sequences: Sequences, page_size: int) -> "PageLists":
        kv_lens = sequences.kv_lens.cpu()
        counts = (kv_lens + page_size - 1) // page_size
        table = sequences.block_table[:, : int(counts.max())]
        used = torch.arange(table.shape[1], device=table.device) * page_size < sequences.kv_lens[:, None]
        offsets = torch.nn.functional.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
        return cls(kv_lens, offsets, table[used], kv_lens - (counts - 1).clamp(min=0) * page_size)
