"""The C headers of include/mla, for ctypes."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from mla_tune._files import library_path
from mla_tune.errors import InvalidArgumentError, MlaError, NoRouteError, UnsupportedError

API_VERSION = 2
MAX_Q_LEN = 8
MAX_HEADS = 1024
QUANTISE_SCRATCH_BYTES = 2048
STRICT = 1
BATCH_INVARIANT = 2
PADDED_ROWS = 4
HIP = 2  # the backend; BACKENDS has those that PyTorch names

# In the order of their values.
BACKENDS = ("cpu", "cuda")
DTYPES = ("bf16", "fp16")
KV_FORMATS = ("bf16", "fp16", "fp8", "fp8_fnuz", "mxfp4", "int4_fp8")
OPS = ("mla", "gqa")
PRECISIONS = ("exact", "fast")
MODES = (None, "graph", "cold")
MATCHES = ("measured", "nearest", "fallback")

_ERRORS = {1: InvalidArgumentError, 2: UnsupportedError, 6: NoRouteError}


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Geometry(Structure):
    _fields_ = (
        *_each(c_int32, "op heads kv_heads qk_dim v_dim q_dtype kv_format page_size window"),
        ("soft_cap", c_float),
        ("precision", c_int32),
    )


class Step(Structure):
    _fields_ = (*_each(c_int32, "batch q_len kv_capacity max_kv_len"), ("total_kv_len", c_int64))


class Sequences(Structure):
    _fields_ = (
        *_each(c_void_p, "qo_indptr kv_lens page_ids kv_indptr"),
        ("table_width", c_int64),
        *_each(c_int32, "page_id_type kv_indptr_type"),
    )


class Rows(Structure):
    _fields_ = (("data", c_void_p), *_each(c_int64, "token_stride_bytes head_stride_bytes"))


class Pages(Structure):
    _fields_ = (("data", c_void_p), *_each(c_int64, "page_stride_bytes token_stride_bytes head_stride_bytes"))


class Tensors(Structure):
    _fields_ = (
        *_each(Rows, "q q_rope"),
        *_each(Pages, "k v k_scale v_scale"),
        ("out", Rows),
        ("lse", c_void_p),
        ("sm_scale", c_float),
        ("rows", c_int32),
    )


class Workspace(Structure):
    _fields_ = (
        ("state", c_void_p),
        ("state_bytes", c_size_t),
        ("scratch", c_void_p),
        ("scratch_bytes", c_size_t),
    )


class WorkspaceSize(Structure):
    _fields_ = _each(c_size_t, "state_bytes scratch_bytes")


class Route(Structure):
    _fields_ = (*_each(c_char_p, "kernel reason"), *_each(c_int32, "match param_count"), ("params", c_void_p))


class Options(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_each(c_int32, "backend device_index"),
        ("table", c_void_p),
        ("flags", c_uint32),
        ("mode", c_int32),
    )


class Plan(Structure):
    _fields_ = (("route", Route), ("workspace", WorkspaceSize), ("opaque", c_uint64 * 58))


class Slots(Structure):
    _fields_ = (("data", c_void_p), *_each(c_int64, "page_stride_bytes token_stride_bytes"))


class QuantiseArgs(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_each(c_int32, "backend device_index source_dtype kv_format"),
        ("source", c_void_p),
        *_each(c_int64, "source_stride_bytes rows"),
        *_each(c_int32, "dim page_size"),
        ("slot_count", c_int64),
        ("slot_mapping", c_void_p),
        *_each(c_int32, "slot_type find_scale"),
        *_each(c_void_p, "scale scratch"),
        *_each(Slots, "codes block_scales"),
    )


class AppendArgs(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *_each(c_int32, "backend device_index source_dtype kv_format kv_heads qk_dim v_dim page_size"),
        ("tokens", c_int64),
        *_each(Rows, "new_k new_v"),
        ("slot_count", c_int64),
        ("slot_mapping", c_void_p),
        ("slot_type", c_int32),
        *_each(Pages, "k v k_scale v_scale"),
    )


_FALLIBLE: dict[str, list[Any]] = {
    "mla_route_param": [POINTER(Route), c_int32, POINTER(c_char_p), POINTER(c_int32)],
    "mla_table_load": [c_char_p, POINTER(c_void_p)],
    "mla_table_parse": [c_char_p, ctypes.c_size_t, POINTER(c_void_p)],
    "mla_load_plugin": [c_char_p],
    "mla_table_find": [c_void_p, POINTER(Geometry), POINTER(Step), POINTER(Route)],
    "mla_attention_create": [POINTER(Geometry), POINTER(Options), POINTER(c_void_p)],
    "mla_worst_workspace": [c_void_p, POINTER(Step), POINTER(WorkspaceSize)],
    "mla_choose": [c_void_p, POINTER(Step), POINTER(Plan)],
    "mla_plan": [c_void_p, POINTER(Step), POINTER(Sequences), POINTER(Workspace), c_void_p, POINTER(Plan)],
    "mla_run": [POINTER(Plan), POINTER(Sequences), POINTER(Tensors), POINTER(Workspace), c_void_p],
    "mla_quantise": [POINTER(QuantiseArgs), c_void_p],
    "mla_append": [POINTER(AppendArgs), c_void_p],
}


def _raise_unless_ok(status: Any, _function: object, _arguments: object) -> Any:
    if status != 0:
        raise _ERRORS.get(status, MlaError)(library().mla_last_error().decode(errors="replace"))
    return status


@functools.cache
def library() -> ctypes.CDLL:
    """libmla, whose functions raise where they would return an error."""
    path = library_path()
    try:
        loaded = ctypes.CDLL(str(path))
        version = loaded.mla_api_version()
    except (OSError, AttributeError) as error:
        raise MlaError(f"cannot load libmla: {error}") from error
    if version < API_VERSION:
        raise MlaError(f"{path} has API version {version}, and this package needs {API_VERSION}")
    loaded.mla_last_error.restype = c_char_p
    for destroy in (loaded.mla_table_destroy, loaded.mla_attention_destroy):
        destroy.argtypes, destroy.restype = [c_void_p], None
    for name, argtypes in _FALLIBLE.items():
        function = getattr(loaded, name)
        function.argtypes, function.errcheck = argtypes, _raise_unless_ok
    return loaded


def value_of(subject: str, name: str | None, names: Sequence[str | None]) -> int:
    if name not in names:
        raise InvalidArgumentError(f"{subject} is {name!r}; use one of {', '.join(map(repr, names))}")
    return names.index(name)


def filled(kind: Any, values: Sequence[float]) -> Any:
    """A struct of numbers. ctypes alone would quietly wrap those that do not fit."""
    struct = kind(*values)
    for (name, field_type), value in zip(kind._fields_, values, strict=True):
        if field_type is not c_float and getattr(struct, name) != value:
            raise InvalidArgumentError(f"{name} is {value}, which is out of range")
    return struct
