"""Checks tensors and describes them to libmla. Nothing is copied."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mla_tune import _abi
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry

BLOCK: int = _abi.SPEC.block  # values that share a scale, where blocks have one
DEVICE_TYPES = ("cpu", "cuda")  # in the order of mla_backend
HALF_DTYPES = (torch.bfloat16, torch.float16)  # in the order of mla_dtype
QUERY_DTYPES = (*HALF_DTYPES, torch.float8_e4m3fn)
INDEX_DTYPES = (torch.int32, torch.int64)  # in the order of mla_index_type


def _bytes_or(name: str) -> tuple[torch.dtype, ...]:
    return (torch.uint8, getattr(torch, name)) if hasattr(torch, name) else (torch.uint8,)


# A format for which PyTorch has no type is held in bytes.
CACHE_DTYPES: dict[str, tuple[torch.dtype, ...]] = dict.fromkeys(_abi.FORMATS, (torch.uint8,)) | {
    "bf16": (torch.bfloat16,),
    "fp16": (torch.float16,),
    "fp8": (torch.float8_e4m3fn, torch.uint8),
    "fp8_fnuz": (torch.float8_e4m3fnuz, torch.uint8),
    "mxfp4": _bytes_or("float4_e2m1fn_x2"),
    "int4_fp8": (torch.uint8, torch.int8),  # its K
    **dict.fromkeys(("fp8_dsv32", "fp8_dsv4", "fp8_indexer"), (torch.uint8, torch.int8, torch.float8_e4m3fn)),
}
BLOCK_SCALE_DTYPES = _bytes_or("float8_e8m0fnu")


def row_width(kv_format: str, dim: int) -> int:
    stored = _abi.FORMATS[kv_format]
    if stored.scaling == "packed":
        return int(stored.row_bytes + stored.plane_bytes)
    bits: int = stored.key_bits
    return dim * min(bits, 8) // 8  # Codes of less than a byte are packed.


def dtype_name(dtype: torch.dtype) -> str:
    return str(_abi.FIELDS["q_dtype"].values[HALF_DTYPES.index(dtype)])


def output_dtype(geometry: Geometry) -> torch.dtype:
    return torch.float16 if geometry.q_dtype == "fp16" else torch.bfloat16


def backend_of(device: torch.device) -> int:
    if device.type == "cuda" and torch.version.hip:  # PyTorch for ROCm keeps the name.
        return int(_abi.MLA_BACKEND_HIP)
    return _abi.value_of("the device", device.type, DEVICE_TYPES)


def check(
    name: str,
    tensor: Tensor,
    device: torch.device,
    dtypes: Sequence[torch.dtype],
    shape: Sequence[int | str],
    strided: bool = False,
) -> None:
    """A word in `shape` names a size that is free. Unless `strided`, the last dimension is contiguous."""
    if not isinstance(tensor, Tensor):
        raise InvalidArgumentError(f"{name} is {type(tensor).__name__}; give a tensor")
    if tensor.device != device:
        raise InvalidArgumentError(f"{name} is on {tensor.device}; move it to {device}")
    if tensor.dtype not in dtypes:
        raise InvalidArgumentError(f"{name} is {tensor.dtype}; use {' or '.join(map(str, dtypes))}")
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for size, wanted in zip(sizes, shape, strict=False):
        fits &= size == wanted or type(wanted) is str
    if not fits:
        raise InvalidArgumentError(f"{name} has shape {list(sizes)}; use [{', '.join(map(str, shape))}]")
    if not strided and tensor.stride(-1) != 1 and sizes[-1] > 1 and tensor.numel() > 0:
        raise InvalidArgumentError(
            f"{name} has strides {tensor.stride()}; make its last dimension contiguous"
        )


def address_and_strides(tensor: Tensor) -> tuple[int, ...]:
    """In bytes, but for the last. PyTorch leaves the stride of a dimension of size 1 arbitrary."""
    *sizes, dense = tensor.shape
    strides: list[int] = []
    for size, stride in zip(sizes[::-1], tensor.stride()[-2::-1], strict=True):
        used = stride if size > 1 else dense
        strides.insert(0, used * tensor.element_size())
        dense = used * size
    return tensor.data_ptr(), *strides


def pages_layout(
    name: str, cache: Tensor, kv_format: str, page_size: int | str, dim: int, device: torch.device
) -> tuple[int, ...]:
    """Of an MLA cache. With a plane of scales, the last two dimensions only count a page's bytes."""
    width = row_width(kv_format, dim)
    check(name, cache, device, CACHE_DTYPES[kv_format], ("pages", page_size, width))
    address, page_stride, token_stride = address_and_strides(cache)
    stored = _abi.FORMATS[kv_format]
    if stored.scaling != "packed" or not stored.plane_bytes:
        return address, page_stride, token_stride
    if token_stride != width:
        raise InvalidArgumentError(f"{name} has strides {cache.stride()}; make each of its pages contiguous")
    return address, page_stride if len(cache) > 1 else 0, stored.row_bytes


def without_kv_head(cache: Tensor) -> Tensor:
    return cache.squeeze(2) if isinstance(cache, Tensor) and cache.dim() == 4 else cache


def tensor_scale_address(name: str, scale: Tensor, device: torch.device, count: int = 1) -> int:
    is_one = count == 1 and isinstance(scale, Tensor)
    check(name, scale.reshape(-1) if is_one else scale, device, (torch.float32,), (count,))
    return scale.data_ptr()


def block_scales_layout(name: str, scales: Tensor, cache: Tensor, dim: int) -> tuple[int, ...]:
    """Rows of scales may be padded."""
    check(name, scales, cache.device, BLOCK_SCALE_DTYPES, (*cache.shape[:-1], "scales"))
    if scales.shape[-1] < dim // BLOCK:
        raise InvalidArgumentError(
            f"{name} has {scales.shape[-1]} scales a row; {dim} values need {dim // BLOCK}"
        )
    return address_and_strides(scales)


class Cache(NamedTuple):
    """One layer's cache. MLA has only the first two."""

    cache: Tensor
    cache_scale: Tensor | None = None
    v_cache: Tensor | None = None
    v_scale: Tensor | None = None

    def describe(
        self, geometry: Geometry, device: torch.device, struct: _abi.mla_tensors | _abi.mla_append_args
    ) -> None:
        kv_format = geometry.kv_format

        def side(
            names: Sequence[str], codes: Tensor, scale: Tensor | None, codec: str, dim: int, pages: int | str
        ) -> tuple[_abi.mla_pages, _abi.mla_pages]:
            heads = (geometry.kv_heads,) if geometry.op == "gqa" else ()
            shape = (pages, geometry.page_size, *heads, row_width(codec, dim))
            check(names[0], codes, device, CACHE_DTYPES[codec], shape)
            scales = scale_layout(
                names[1], scale, kv_format, codes, dim, geometry.kv_heads if geometry.head_scales else 1
            )
            return _abi.mla_pages(*address_and_strides(codes)), _abi.mla_pages(*scales)

        keys, key_scale, values, value_scale = self
        if geometry.op == "mla":
            if values is not None or value_scale is not None:
                raise InvalidArgumentError("in MLA, V is part of the cache; leave v_cache and v_scale out")
            keys = without_kv_head(keys)
            key_scale = key_scale if key_scale is None else without_kv_head(key_scale)
        struct.k, struct.k_scale = side(self._fields, keys, key_scale, kv_format, geometry.qk_dim, "pages")
        if geometry.op == "gqa":
            if values is None:
                raise InvalidArgumentError("op gqa needs v_cache")
            codec = _abi.FORMATS[kv_format].value_codec
            struct.v, struct.v_scale = side(
                self._fields[2:], values, value_scale, codec, geometry.v_dim, len(keys)
            )


def scale_layout(
    name: str, scale: Tensor | None, kv_format: str, codes: Tensor, dim: int, tensor_scales: int = 1
) -> tuple[int, ...]:
    scaling = _abi.FORMATS[kv_format].scaling
    if scaling in ("none", "packed"):
        if scale is not None:
            has = "has no scale" if scaling == "none" else "holds its own scales"
            raise InvalidArgumentError(f"kv_format {kv_format} {has}; leave {name} out")
        return ()
    if scale is None:
        raise InvalidArgumentError(f"kv_format {kv_format} needs {name}")
    if scaling == "block":
        return block_scales_layout(name, scale, codes, dim)
    if scaling == "tensor":
        return (tensor_scale_address(name, scale, codes.device, tensor_scales),)
    check(name, scale, codes.device, (torch.float32,), codes.shape[:-1], strided=True)
    return address_and_strides(scale[..., None])


def in_usual_form(stored: Cache, geometry: Geometry) -> Cache:
    """Callers may give bytes for fp8, or a KV head of 1 in MLA. A Python kernel gets one form."""
    keys, key_scale, values, value_scale = stored
    kv_format = _abi.FORMATS[geometry.kv_format]
    keys = keys.view(CACHE_DTYPES[geometry.kv_format][0])
    if values is not None:
        return Cache(keys, key_scale, values.view(CACHE_DTYPES[kv_format.value_codec][0]), value_scale)
    if key_scale is not None and kv_format.scaling == "block":
        key_scale = without_kv_head(key_scale).view(torch.uint8)
    return Cache(without_kv_head(keys), key_scale)
