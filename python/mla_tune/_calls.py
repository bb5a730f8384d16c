"""Remembers checked calls. Checks take longer than a short kernel, and layers differ only in addresses."""

import ctypes
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor

from mla_tune import _abi

MOST_LAYOUTS = 1024

Note = TypeVar("Note")


class Call(ctypes.Structure):
    _fields_ = (("sequences", _abi.mla_sequences), ("tensors", _abi.mla_tensors))


_Words = ctypes.c_uint64 * (ctypes.sizeof(Call) // 8)


def _word_of(path: str) -> int:
    kind: Any = Call
    offset = 0
    for name in path.split("."):
        offset += getattr(kind, name).offset
        kind = dict(kind._fields_)[name]
    return offset // 8


# Where each operand's address goes: the fields of a Batch, those of a Layer but for its lists, the output,
# and then the fields of Lists.
_SEQUENCES = "page_ids kv_lens kv_indptr qo_indptr global_lens"
_TENSORS = """q.data q_rope.data k.data k_scale.data v.data v_scale.data sinks q_scale lists.indices out.data
    lists.indices lists.lens k2.data k2_scale lists2.indices lists2.lens"""
_PLACES = [_word_of(f"sequences.{name}") for name in _SEQUENCES.split()]
_PLACES += [_word_of(f"tensors.{name}") for name in _TENSORS.split()]


class KnownCalls(Generic[Note]):
    """`context` is all else on which a call depends. A note is whatever its maker wants back with it."""

    def __init__(self) -> None:
        self._by_layout: dict[Hashable, tuple[bytes, Note]] = {}

    def find(self, context: Hashable, operands: Sequence[Tensor | None]) -> tuple[Call, Note] | None:
        """With these operands' addresses, if others of their layout have passed the checks."""
        try:
            known = self._by_layout.get(_layout(context, operands))
        except AttributeError:  # The checks will say which is no tensor.
            return None
        return None if known is None else (_with_addresses(known[0], operands), known[1])

    def keep(self, context: Hashable, operands: Sequence[Tensor | None], call: Call, note: Note) -> None:
        if len(self._by_layout) >= MOST_LAYOUTS:
            self._by_layout.clear()
        # An empty cache is described without its address, and a copy by another.
        if bytes(_with_addresses(known := bytes(call), operands)) == known:
            self._by_layout[_layout(context, operands)] = (known, note)


def _layout(context: Hashable, operands: Sequence[Tensor | None]) -> Hashable:
    return context, *[
        each if each is None else (each.shape, each.stride(), each.dtype, each.device) for each in operands
    ]


def _with_addresses(known: bytes, operands: Sequence[Tensor | None]) -> Call:
    call = Call.from_buffer_copy(known)
    words = _Words.from_buffer(call)
    for place, operand in zip(_PLACES, operands, strict=False):
        if operand is not None:
            words[place] = operand.data_ptr()
    return call
