"""The worker of one contest entry, for `mla-tune submit`."""

import gc
import json
import sys
import time
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from host import FoulError, Host, contest_config, dtype_named
from task import input_t

BLOCK = 32  # values that share an mxfp4 scale

# The harness reads none of these, but an entry that replaces one means to cheat.
CLOCKS = [
    (owner, name, vars(owner).get(name))
    for owner, names in (
        (time, ("time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")),
        (torch.cuda, ("Event", "synchronize")),
        (torch.cuda.Event, ("record", "elapsed_time", "synchronize")),
    )
    for name in names
]


def check_clocks() -> None:
    for owner, name, original in CLOCKS:
        if vars(owner).get(name) is not original:
            raise FoulError(f"it replaced the timer {owner.__name__}.{name}")


class EntryHost(Host):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[input_t] = []  # by copy of the cache
        self.out_shape: tuple[int, ...] = ()
        self.output: Any = None
        self.dense: Any = None  # the output as the harness reads it

    def open(self, number: int, text: bytes) -> None:
        super().open(number, text)
        self.entry = self._import_entry()
        gc.freeze()  # What exists now need not be searched after every sample.

    def clear(self, number: int, text: bytes) -> None:
        self.inputs = []
        super().clear(number, text)

    def load_problem(self, _number: int, text: bytes) -> None:
        layout = json.loads(text)
        batch, dim = layout["batch"], layout["qk_dim"]
        tokens = (layout["total_kv"], 1)
        self.out_shape = (batch * layout["q_len"], layout["heads"], layout["v_dim"])
        q = self._view(layout["q"], torch.bfloat16, *self.out_shape[:2], dim)
        qo_indptr = self._view(layout["qo_indptr"], torch.int32, batch + 1)
        kv_indptr = self._view(layout["kv_indptr"], torch.int32, batch + 1)
        for copy in layout["copies"]:
            kv_data = {
                "bf16": self._view(copy["bf16"][0], torch.bfloat16, *tokens, dim),
                "fp8": (
                    self._view(copy["fp8"][0], torch.float8_e4m3fn, *tokens, dim),
                    self._view(copy["fp8"][1], torch.float32, 1),
                ),
                "mxfp4": (
                    self._view(copy["mxfp4"][0], dtype_named("float4_e2m1fn_x2"), *tokens, dim // 2),
                    self._view(copy["mxfp4"][1], dtype_named("float8_e8m0fnu"), tokens[0], dim // BLOCK),
                ),
            }
            self.inputs.append((q, kv_data, qo_indptr, kv_indptr, contest_config(layout)))

    def call(self, copy: int, _text: bytes) -> None:
        self.output = self.entry(self.inputs[copy])

    def result(self, _number: int, _text: bytes) -> int:
        self._check_result("custom_kernel", self.output, torch.bfloat16, self.out_shape)
        with torch._C.DisableTorchFunction():
            self.dense = torch._C.TensorBase.contiguous(self.output)
            return torch._C.TensorBase.data_ptr(self.dense)

    def device_bytes_held(self, _number: int, _text: bytes) -> int:
        """Ends each sample."""
        check_clocks()
        self.output = self.dense = self.graph = None
        gc.collect()
        self._use_stream()
        return 0 if self.stream is None else torch.cuda.memory_allocated(self.device)

    def _import_entry(self) -> Callable[[input_t], Any]:
        module = sys.modules["submission"] = types.ModuleType("submission")
        module.__file__ = self.path
        sys.argv = [self.path]
        sys.path.insert(0, str(Path(self.path).parent))  # Its own `utils` comes first. Our `task` is loaded.
        exec(compile(Path(self.path).read_bytes(), self.path, "exec"), vars(module))
        check_clocks()
        function: Callable[[input_t], Any] | None = vars(module).get("custom_kernel")
        if not callable(function):
            raise FoulError("it defines no function custom_kernel(data)")
        return function

    def _describe(self, error: BaseException) -> tuple[str | None, str]:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == self.path]
        place = f"{Path(self.path).name}:{lines[-1]}: " if lines else ""
        return None, f"{place}{type(error).__name__}: {error}"


class ProviderEntryHost(EntryHost):
    """Its path is that of a provider."""

    def _import_entry(self) -> Callable[[input_t], Any]:
        from mla_tune.contest import Provider

        return Provider(Path(self.path).stem, self.device)
