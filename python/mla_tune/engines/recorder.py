"""MLA_RECORD: a sample of an engine's steps, kept as a shape file.

The file holds one step for each geometry, `q_len`, band of batch sizes and band of lengths. So it stays
small, and covers the rare loads as well as the common ones.
"""

import dataclasses
import fcntl
import itertools
import json
import os
import random
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

from mla_tune import _abi
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry

NAME = "recorded"
MOST_WORKLOADS = 256
MOST_LENGTHS = 80_000  # With the workloads' fields, that stays within a shape file's 1 MiB.

Workload = dict[str, Any]

_ALWAYS_NAMED = ("op", "heads", "kv_heads", "qk_dim", "v_dim", "kv_format", "q_dtype", "page_size")


def _band(workload: Workload) -> Hashable:
    """Batches double from band to band, and lengths grow fourfold."""
    lengths = workload["lengths"]["each"]
    fields = tuple(sorted((name, value) for name, value in workload.items() if name != "lengths"))
    return fields, (len(lengths) - 1).bit_length(), ((max(lengths) - 1).bit_length() + 1) // 2


def fields_of(geometry: Geometry) -> Workload:
    fields = dataclasses.asdict(geometry).items()
    return {
        name: value for name, value in fields if name in _ALWAYS_NAMED or value != _abi.FIELDS[name].default
    }


def _newest_that_fit(workloads: list[Workload]) -> list[Workload]:
    newest = workloads[-MOST_WORKLOADS:]
    totals = itertools.accumulate(len(workload["lengths"]["each"]) for workload in reversed(newest))
    return newest[sum(total > MOST_LENGTHS for total in totals) :]


class Recorder:
    """One thread may `add` while another saves. Processes that share the file keep each other's bands."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self._unsaved: dict[Hashable, Workload] = {}
        self._seen: Counter[Hashable] = Counter()
        self._random = random.Random(0)  # The engine's own generator must not notice us.
        if not os.access(self.path.parent, os.W_OK):
            raise InvalidArgumentError(f"MLA_RECORD is {self.path}, but its folder cannot be written")
        self._read()

    def add(self, fields: Workload, q_len: int, kv_capacity: int, lengths: Sequence[int]) -> None:
        """Each step that was added to a band is as likely as any other to be the one that it keeps."""
        each = [min(max(length, q_len), kv_capacity) for length in lengths if length > 0]
        if not each:
            return
        workload = fields | {"q_len": q_len, "kv_capacity": kv_capacity, "lengths": {"each": each}}
        band = _band(workload)
        self._seen[band] += 1
        if self._random.randrange(self._seen[band]) == 0:
            self._unsaved[band] = workload

    def save(self) -> None:
        if not self._unsaved:
            return
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # The file itself is replaced, so it cannot hold the lock.
            kept = self._read()
            for band in list(self._unsaved):
                kept.pop(band, None)  # The oldest come first, and go first.
                kept[band] = self._unsaved.pop(band)
            rows = ",\n".join(json.dumps(workload) for workload in _newest_that_fit(list(kept.values())))
            partial = self.path.with_name(f".{self.path.name}.partial")
            partial.write_text(f'{{"name": "{NAME}", "workloads": [\n{rows}\n]}}\n')
            partial.replace(self.path)
        finally:
            os.close(folder)

    def _read(self) -> dict[Hashable, Workload]:
        if not self.path.exists() or self.path.stat().st_size == 0:
            return {}
        try:
            recording = json.loads(self.path.read_bytes())
            if recording["name"] == NAME:
                return {_band(workload): workload for workload in recording["workloads"]}
        except (ValueError, LookupError, TypeError):
            pass
        raise InvalidArgumentError(f"MLA_RECORD is {self.path}, which is not a recording; name another file")
