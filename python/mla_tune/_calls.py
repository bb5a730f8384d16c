"""Remembers checked calls. Checks take longer than a short kernel, and layers differ only in addresses."""

import ctypes
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor

from mla_tune import _abi

MOST_LAYOUTS = 1024

Note = TypeVar("Note")


class _Parts(ctypes.Structure):
    _fields_ = (("sequences", _abi.mla_sequences), ("tensors", _abi.mla_tensors))


class Call(ctypes.Union):
    """Its `sequences` and `tensors`, which `words` overlays so that an address takes one store."""

    _anonymous_ = ("parts",)
    _fields_ = (("parts", _Parts), ("words", ctypes.c_uint64 * (ctypes.sizeof(_Parts) // 8)))


def places(sequences: str, tensors: str) -> list[int]:
    """The words of a Call that hold these members of its two parts."""
    paths = [f"sequences.{name}" for name in sequences.split()]
    return [_word_of(path) for path in paths + [f"tensors.{name}" for name in tensors.split()]]


def _word_of(path: str) -> int:
    kind: Any = _Parts
    offset = 0
    for name in path.split("."):
        offset += getattr(kind, name).offset
        kind = dict(kind._fields_)[name]
    return offset // 8


_Layout = list[Hashable]
_Known = tuple[bytes, list[tuple[int, int]], Note]  # a call, and each given operand's index and place


class KnownCalls(Generic[Note]):
    """`places` say where each operand's address goes.

    `context` is all else on which a call depends. A note is whatever its maker wants back with it.
    """

    def __init__(self, places: Sequence[int]) -> None:
        self._places = places
        self._by_layout: dict[Hashable, _Known[Note]] = {}
        self._latest: tuple[_Layout, _Known[Note]] | None = None  # Comparing costs less than hashing.

    def find(self, context: Hashable, operands: Sequence[Any]) -> tuple[Call, Note] | None:
        """With these operands' addresses, if others of their layout have passed the checks."""
        latest = self._latest  # read once, as another thread may replace it
        try:
            layout = _layout(context, operands)
            if latest is None or latest[0] != layout:
                latest = self._latest = (layout, self._by_layout[tuple(layout)])
        except (AttributeError, KeyError):  # The checks will say which is no tensor.
            return None
        known, given, note = latest[1]
        call = Call.from_buffer_copy(known)
        words = call.words
        for index, place in given:
            words[place] = operands[index].data_ptr()
        return call, note

    def keep(self, context: Hashable, operands: Sequence[Any], call: Call, note: Note) -> None:
        if len(self._by_layout) >= MOST_LAYOUTS:
            self._by_layout.clear()
        given = [(index, place) for index, place in enumerate(self._places) if operands[index] is not None]
        # An empty cache is described without its address, and a copy by another.
        if all(call.words[place] == operands[index].data_ptr() for index, place in given):
            self._by_layout[tuple(_layout(context, operands))] = (bytes(call), given, note)


def _layout(context: Hashable, operands: Sequence[Tensor | None]) -> _Layout:
    layout = [context]
    for each in operands:
        layout.append(each if each is None else (each.shape, each.stride(), each.dtype, each.device))
    return layout
