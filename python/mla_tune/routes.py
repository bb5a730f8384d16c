"""Geometries, routing tables and their answers. None of it needs PyTorch or a device."""

import ctypes
import os
import weakref
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from mla_tune import _abi

_MATCHES = _abi.names_of("MLA_MATCH_")
_Fields: Any = make_dataclass(
    "_Fields",
    [(name, type(row.default), row.default) for name, row in _abi.FIELDS.items()],
    frozen=True,
    kw_only=True,
)


@dataclass(frozen=True, kw_only=True)
class Geometry(_Fields):  # type: ignore[misc]
    """What stays the same for every call of a layer. Its fields and their defaults are a shape file's."""

    heads: int = field()  # It has no default here.
    q_dtype: str | None = None  # the one that goes with kv_format

    def __post_init__(self) -> None:
        if self.q_dtype is None:
            kv_format = _abi.FORMATS.get(self.kv_format) or _abi.FORMATS["bf16"]  # _struct refuses others.
            object.__setattr__(self, "q_dtype", kv_format.default_q_dtype)

    @classmethod
    def gqa(cls, *, heads: int, kv_heads: int, head_dim: int, **others: Any) -> "Geometry":
        return cls(op="gqa", heads=heads, kv_heads=kv_heads, qk_dim=head_dim, v_dim=head_dim, **others)

    @classmethod
    def indexer(cls, *, heads: int, topk: int, **others: Any) -> "Geometry":
        dim = _abi.FORMATS["fp8_indexer"].dim
        return cls(
            op="indexer", heads=heads, topk=topk, qk_dim=dim, v_dim=dim, kv_format="fp8_indexer", **others
        )

    @property
    def is_sparse(self) -> bool:
        """Whether it reads token lists and no block table."""
        if self.op == "indexer" or self.index_block:
            return False
        is_packed = self.kv_format in _abi.FORMATS and _abi.FORMATS[self.kv_format].scaling == "packed"
        return bool(self.topk or self.compress or is_packed)

    @property
    def tokens_per_row(self) -> int:
        """Of the cache that its block table describes."""
        return int(self.compress) if self.op == "indexer" and self.compress else 1

    @classmethod
    def _of_struct(cls, struct: _abi.mla_geometry) -> "Geometry":
        def value(row: Any) -> Any:
            number = getattr(struct, row.member)
            if row.member != row.name:
                return not number
            return row.values[number] if row.values else type(row.default)(number)

        return cls(**{name: value(row) for name, row in _abi.FIELDS.items()})

    def _struct(self) -> _abi.mla_geometry:
        def number(name: str) -> Any:
            value, names = getattr(self, name), _abi.FIELDS[name].values
            if _abi.FIELDS[name].member != name:  # The struct has its opposite.
                return not value
            return _abi.value_of(name, value, names) if names else value

        return _abi.filled(
            _abi.mla_geometry, ((row.member, number(name)) for name, row in _abi.FIELDS.items())
        )


class Step(NamedTuple):
    """mla_step. A hint of 0 means any length."""

    batch: int
    q_len: int
    kv_capacity: int
    max_kv_len: int = 0
    total_kv_len: int = 0

    def struct(self) -> _abi.mla_step:
        return _abi.filled(_abi.mla_step, zip(self._fields, self, strict=True))


@dataclass(frozen=True)
class Route:
    """What serves a step, and why. `match` is "measured", "nearest" or "fallback"."""

    kernel: str | None  # None for an empty batch, and where Table.find finds nothing
    params: dict[str, int]
    match: str
    reason: str

    def __str__(self) -> str:
        params = "".join(f" {name}={value}" for name, value in self.params.items())
        return f"{self.kernel or 'no kernel'}{params} ({self.match}: {self.reason})"


def read_route(route: _abi.mla_route) -> Route:
    params = {}
    name, value = ctypes.c_char_p(), ctypes.c_int32()
    for index in range(route.param_count):
        _abi.mla_route_param(route, index, name, value)
        params[(name.value or b"").decode()] = value.value
    kernel = None if route.kernel is None else route.kernel.decode()
    return Route(kernel, params, _MATCHES[route.match], route.reason.decode(errors="replace"))


class Table:
    """A routing table from `mla-tune export --format json`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._open(_abi.mla_table_load, os.fsencode(path))

    @classmethod
    def parse(cls, text: str) -> "Table":
        """From the content of such a file."""
        table, encoded = cls.__new__(cls), text.encode()
        table._open(_abi.mla_table_parse, encoded, len(encoded))
        return table

    def _open(self, function: Any, *source: object) -> None:
        self._pointer = ctypes.c_void_p()
        function(*source, self._pointer)
        weakref.finalize(self, _abi.mla_table_destroy, self._pointer)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Table cannot be copied or pickled; load its file again")

    def find(
        self, geometry: Geometry, *, batch: int, q_len: int = 1, max_kv_len: int = 0, total_kv_len: int = 0
    ) -> Route:
        """What the table says, whichever device it is for. Without max_kv_len, the route for any length."""
        step = Step(batch, q_len, 0, max_kv_len, total_kv_len).struct()
        route = _abi.mla_route()
        _abi.mla_table_find(self._pointer, geometry._struct(), step, route)
        return read_route(route)


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Lets each Attention that is made from now on follow routes to the plugin's kernels."""
    if Path(path).suffix.lower() != ".py":
        _abi.mla_load_plugin(os.fsencode(path))
        return
    from mla_tune._python_routes import keep_plugin  # It needs PyTorch.

    keep_plugin(Path(path).absolute())


TableSource = Table | str | os.PathLike[str] | None


def as_table(source: TableSource) -> Table | None:
    return source if source is None or isinstance(source, Table) else Table(source)
