"""Loads libmla. Its structs, functions and constants appear here under their C names.

The library hands out the headers that it was built from, so the two cannot disagree. A function raises where
it would return an error.
"""

import ctypes
import json
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from mla_tune._files import library_path
from mla_tune._headers import read_headers
from mla_tune.errors import InvalidArgumentError, MlaError, NoRouteError, UnsupportedError

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


try:
    _library = ctypes.CDLL(str(library_path()))
    _library.mla_spec.restype = ctypes.c_char_p
except (OSError, AttributeError) as error:
    raise MlaError(f"cannot load libmla: {error}; this package needs a libmla.so.2") from error

SPEC = json.loads(_library.mla_spec(), object_hook=lambda members: SimpleNamespace(**members))
FIELDS = {field.name: field for field in SPEC.fields}
FORMATS = {kv_format.name: kv_format for kv_format in SPEC.formats}
DECLARED = read_headers(SPEC.headers)

_ERRORS = {
    DECLARED.constants["MLA_ERROR_INVALID_ARGUMENT"]: InvalidArgumentError,
    DECLARED.constants["MLA_ERROR_UNSUPPORTED"]: UnsupportedError,
    DECLARED.constants["MLA_ERROR_NO_ROUTE"]: NoRouteError,
}


def _raise_unless_ok(status: Any, _function: object, _arguments: object) -> Any:
    if status != 0:
        raise _ERRORS.get(status, MlaError)(_library.mla_last_error().decode(errors="replace"))
    return status


globals().update(DECLARED.constants | DECLARED.types)
for _name, _signature in DECLARED.functions.items():
    _function = globals()[_name] = getattr(_library, _name)
    _function.restype, _function.argtypes = _signature.result, _signature.parameters
    if _signature.returns_status:
        _function.errcheck = _raise_unless_ok


def names_of(prefix: str) -> tuple[str, ...]:
    """Of an enumeration, in the order of their values."""
    values = {name: value for name, value in DECLARED.constants.items() if name.startswith(prefix)}
    return tuple(name.removeprefix(prefix).lower() for name in sorted(values, key=values.__getitem__))


def value_of(subject: str, name: str | None, names: Sequence[str | None]) -> int:
    if name not in names:
        raise InvalidArgumentError(f"{subject} is {name!r}; use one of {', '.join(map(repr, names))}")
    return names.index(name)


def filled(kind: Any, members: Iterable[tuple[str, float]]) -> Any:
    """A struct of numbers. ctypes alone would quietly wrap the integers that do not fit."""
    struct = kind()
    for name, value in members:
        setattr(struct, name, value)
        if (stored := getattr(struct, name)) != value and isinstance(stored, int):
            raise InvalidArgumentError(f"{name} is {value}, which is out of range")
    return struct
