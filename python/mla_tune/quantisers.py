"""bf16 or fp16 to the quantised formats: to nearest, ties to even, saturating, on every device alike."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from mla_tune import _abi, _layouts, _streams
from mla_tune._layouts import check
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry

_FORMATS = tuple(name for name, row in _abi.FORMATS.items() if row.scaling in ("tensor", "block"))
_PACKED_FORMATS = tuple(name for name, row in _abi.FORMATS.items() if row.scaling == "packed")
_APPEND_FORMATS = tuple(name for name, row in _abi.FORMATS.items() if row.scaling in ("tensor", "token"))


def quantise(values: Tensor, kv_format: str, *, scale: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Returns the codes and the scale of `values` [..., dim].

    The fp8 formats have one fp32 scale, which is found from the values unless it is given. mxfp4 gives bytes:
    codes [..., dim / 2] and scales [..., dim / 32].
    """
    _abi.value_of("kv_format", kv_format, _FORMATS)
    *leading, dim = values.shape
    width = _layouts.row_width(kv_format, dim)
    codes = values.new_empty((*leading, width), dtype=_layouts.CACHE_DTYPES[kv_format][0])
    rows, cache = values.reshape(-1, dim), codes.view(-1, 1, width)
    if _abi.FORMATS[kv_format].scaling == "tensor":
        used = values.new_empty((), dtype=torch.float32) if scale is None else scale
        quantise_into(rows, cache, kv_format, scale=used, find_scale=scale is None)
        return codes, used
    if scale is not None:
        raise InvalidArgumentError(f"{kv_format} finds its own scales; leave scale out")
    scales = values.new_empty((rows.shape[0], 1, dim // _layouts.BLOCK), dtype=torch.uint8)
    quantise_into(rows, cache, kv_format, scale=scales)
    return codes, scales.view(*leading, dim // _layouts.BLOCK)


def quantise_into(
    rows: Tensor,
    cache: Tensor,
    kv_format: str,
    *,
    scale: Tensor,
    slots: Tensor | None = None,
    find_scale: bool = False,
) -> None:
    """Writes `rows` [tokens, dim] into a paged `cache`, shaped with its `scale` as Attention.run takes them.

    Row i goes to slot slots[i], or to slot i; a slot outside the cache, like -1, is skipped. An fp8 scale is
    read, or with `find_scale` written. The scales of mxfp4 are always written.
    """
    write = _write_op if torch.compiler.is_compiling() else _write
    write(rows, cache, kv_format, scale, slots, find_scale)


def pack_into(
    rows: Tensor, cache: Tensor, kv_format: str, *, slots: Tensor | None = None, round_scales: bool = True
) -> None:
    """Writes `rows` [tokens, dim] into an fp8_dsv32, fp8_dsv4 or fp8_indexer `cache`, with their scales.

    `slots` is as in quantise_into. Scales are powers of two, as vLLM stores them. Without `round_scales`,
    those in fp32 are amax / 448, as SGLang stores fp8_dsv32.
    """
    pack = _pack_op if torch.compiler.is_compiling() else _pack
    pack(rows, cache, kv_format, slots, round_scales)


def append_kv(
    k: Tensor,
    v: Tensor,
    kv_format: str,
    *,
    cache: Tensor,
    cache_scale: Tensor,
    v_cache: Tensor,
    v_scale: Tensor,
    slots: Tensor | None = None,
) -> None:
    """Writes new tokens, `k` and `v` [tokens, kv_heads, dim], into a GQA cache as Attention.run takes it.

    `slots` is as in quantise_into. The scales of int4_fp8 are written, and those of fp8 and fp8_fnuz read.
    """
    append = _append_op if torch.compiler.is_compiling() else _append
    append(k, v, kv_format, cache, cache_scale, v_cache, v_scale, slots)


def _describe_source(
    args: _abi.mla_quantise_args | _abi.mla_append_args, source: Tensor, kv_format: str, slots: Tensor | None
) -> None:
    args.struct_size = ctypes.sizeof(args)
    args.backend = _layouts.backend_of(source.device)
    args.device_index = source.device.index or 0
    args.source_dtype = _layouts.HALF_DTYPES.index(source.dtype)
    args.kv_format = _abi.FIELDS["kv_format"].values.index(kv_format)
    if slots is not None:
        check("slots", slots, source.device, _layouts.INDEX_DTYPES, (len(source),))
        args.slot_mapping, args.slot_type = slots.data_ptr(), _layouts.INDEX_DTYPES.index(slots.dtype)


def _append(
    k: Tensor,
    v: Tensor,
    kv_format: str,
    cache: Tensor,
    cache_scale: Tensor,
    v_cache: Tensor,
    v_scale: Tensor,
    slots: Tensor | None,
) -> None:
    _abi.value_of("kv_format", kv_format, _APPEND_FORMATS)
    check("k", k, k.device, _layouts.HALF_DTYPES, ("tokens", "kv_heads", "dim"))
    tokens, kv_heads, qk_dim = k.shape
    check("v", v, k.device, (k.dtype,), (tokens, kv_heads, "dim"))
    check("cache", cache, k.device, _layouts.CACHE_DTYPES[kv_format], ("pages", "page_size", kv_heads, "row"))
    pages, page_size = cache.shape[:2]
    sizes: dict[str, Any] = {"qk_dim": qk_dim, "v_dim": v.shape[2], "page_size": page_size}
    args = _abi.mla_append_args(
        **sizes,
        kv_heads=kv_heads,
        tokens=tokens,
        new_k=_layouts.address_and_strides(k),
        new_v=_layouts.address_and_strides(v),
        slot_count=pages * page_size,
    )
    _describe_source(args, k, kv_format, slots)
    geometry = Geometry(op="gqa", heads=kv_heads, kv_heads=kv_heads, kv_format=kv_format, **sizes)
    _layouts.Cache(cache, cache_scale, v_cache, v_scale).describe(geometry, k.device, args)
    _abi.mla_append(args, _streams.stream_of(k.device))


def _describe_rows(
    rows: Tensor, cache: Tensor, kv_format: str, slots: Tensor | None
) -> _abi.mla_quantise_args:
    check("rows", rows, rows.device, _layouts.HALF_DTYPES, ("tokens", "dim"))
    tokens, dim = rows.shape
    args = _abi.mla_quantise_args(
        source=rows.data_ptr(),
        source_stride_bytes=2 * (rows.stride(0) if tokens > 1 else dim),
        rows=tokens,
        dim=dim,
        codes=_layouts.pages_layout("cache", cache, kv_format, "page_size", dim, rows.device),
        page_size=cache.shape[1],
        slot_count=cache.shape[0] * cache.shape[1],
    )
    _describe_source(args, rows, kv_format, slots)
    return args


def _pack(rows: Tensor, cache: Tensor, kv_format: str, slots: Tensor | None, round_scales: bool) -> None:
    _abi.value_of("kv_format", kv_format, _PACKED_FORMATS)
    args = _describe_rows(rows, _layouts.without_kv_head(cache), kv_format, slots)
    args.find_scale = 0 if round_scales else _abi.MLA_UNROUNDED_SCALES
    _abi.mla_quantise(args, _streams.stream_of(rows.device))


def _write(
    rows: Tensor, cache: Tensor, kv_format: str, scale: Tensor, slots: Tensor | None, find_scale: bool
) -> None:
    _abi.value_of("kv_format", kv_format, _FORMATS)
    cache = _layouts.without_kv_head(cache)
    args = _describe_rows(rows, cache, kv_format, slots)
    args.find_scale = find_scale
    device, dim = rows.device, args.dim
    if _abi.FORMATS[kv_format].scaling == "block":
        args.block_scales = _layouts.block_scales_layout("scale", _layouts.without_kv_head(scale), cache, dim)
    else:
        args.scale = _layouts.tensor_scale_address("scale", scale, device)
    if find_scale:
        scratch = rows.new_empty(_abi.MLA_QUANTISE_SCRATCH_BYTES, dtype=torch.uint8)
        args.scratch = scratch.data_ptr()
    _abi.mla_quantise(args, _streams.stream_of(device))


_write_op = torch.library.custom_op("mla_tune::quantise_into", _write, mutates_args=("cache", "scale"))
_append_op = torch.library.custom_op("mla_tune::append_kv", _append, mutates_args=_layouts.Cache._fields)
_pack_op = torch.library.custom_op("mla_tune::pack_into", _pack, mutates_args=("cache",))
