"""Reads our C headers into ctypes. They keep to one plain form of each kind of declaration."""

import ctypes
import re
from typing import Any, NamedTuple

from mla_tune.errors import MlaError

_NUMBERS = {
    "float": ctypes.c_float,
    "size_t": ctypes.c_size_t,
    **{f"{name}_t": getattr(ctypes, f"c_{name}") for name in ("int32", "uint32", "int64", "uint64")},
}


class Signature(NamedTuple):
    result: Any
    parameters: list[Any]
    returns_status: bool


class Declarations(NamedTuple):
    constants: dict[str, int]  # macros and enumerators
    types: dict[str, Any]
    functions: dict[str, Signature]


def read_headers(text: str) -> Declarations:
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    numbers = re.findall(r"(MLA_\w+) +(?:= )?\(?(\d+)u?(?: << (\d+))?", text)
    constants = {name: int(number) << int(shift or 0) for name, number, shift in numbers}
    types: dict[str, Any] = {}
    for kind, name, body in re.findall(r"typedef (enum|struct) (\w+) \{(.*?)\}", text, flags=re.DOTALL):
        if kind == "enum":
            types[name] = ctypes.c_int
        else:  # Without slots, a misspelt member would be set in silence.
            members = [_declared(member, types) for member in body.split(";")[:-1]]
            types[name] = type(name, (ctypes.Structure,), {"_fields_": members, "__slots__": ()})
    functions = {}
    for head, listed in re.findall(r"^MLA_EXPORT ([^(]+)\(([^)]*)\);", text, flags=re.MULTILINE):
        name, result = _declared(head, types)
        parameters = [
            _declared(each, types, by_reference=True)[1] for each in listed.split(",") if each != "void"
        ]
        functions[name] = Signature(result, parameters, head.startswith("mla_status "))
    return Declarations(constants, types, functions)


def _declared(text: str, types: dict[str, Any], by_reference: bool = False) -> tuple[str, Any]:
    """The name and the type. A pointer is a bare address, unless `by_reference` and its target is known."""
    parts = re.fullmatch(r"\s*(?:const )?(\w+)(\**)\s+(\w+)(?:\[(\d+)\])?", text)
    if parts is None or not (parts[2] or parts[1] in ("void", *_NUMBERS, *types)):
        raise MlaError(f"cannot read the declaration {text.strip()!r} in libmla's headers")
    target, stars, name, count = parts.groups()
    kind: Any = types.get(target) or _NUMBERS.get(target)
    for _ in stars:
        address = ctypes.c_char_p if target == "char" else ctypes.c_void_p
        kind = ctypes.POINTER(kind) if by_reference and kind else address
    return name, kind if count is None else kind * int(count)
