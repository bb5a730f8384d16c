"""Usage: runner.py LIBMLA_ENTRY LIBMLA. `mla-tune submit` starts it as the worker of one contest entry.

The harness, loaded from LIBMLA_ENTRY, makes the inputs, keeps the time and talks to the parent. It calls back
for what only PyTorch can do: own memory, capture graphs and call the entry.
"""

import ctypes
import gc
import importlib.util
import json
import math
import os
import sys
import time
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from task import input_t

OUT_OF_MEMORY, ENTRY_FAILED, PYTHON_UNFIT = 3, 4, 5  # as mla_status numbers them
ALIGNMENT = 256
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


class UnfitPythonError(Exception):
    """The fault is not the entry's."""


class FoulError(Exception):
    """The entry broke a rule of the contest."""


def check_clocks() -> None:
    for owner, name, original in CLOCKS:
        if vars(owner).get(name) is not original:
            raise FoulError(f"it replaced the timer {owner.__name__}.{name}")


def import_entry(path: str) -> Callable[[input_t], Any]:
    module = sys.modules["submission"] = types.ModuleType("submission")
    module.__file__ = path
    sys.argv = [path]
    sys.path.insert(0, str(Path(path).parent))  # Its own `utils` comes first. Our `task` is already loaded.
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    check_clocks()
    function: Callable[[input_t], Any] | None = vars(module).get("custom_kernel")
    if not callable(function):
        raise FoulError("it defines no function custom_kernel(data)")
    return function


class Runner:
    """Each public method is a verb of leaderboard/worker/python_host.hpp, and takes a number and a text."""

    def __init__(self) -> None:
        self.path = ""
        self.device = torch.device("cpu")
        self.stream: torch.cuda.Stream | None = None
        self.blocks: dict[int, torch.Tensor] = {}  # by address
        self.inputs: list[input_t] = []  # by copy of the cache
        self.out_shape: tuple[int, ...] = ()
        self.output: Any = None
        self.dense: Any = None  # the output as the harness reads it
        self.graph: Any = None

    def open(self, _number: int, text: bytes) -> None:
        setting = json.loads(text)
        if setting["backend"] != "cpu":
            if not torch.cuda.is_available():
                raise UnfitPythonError(f"its PyTorch {torch.__version__} sees no GPU")
            self.device = torch.device("cuda", setting["index"])
            torch.cuda.set_device(self.device)
            external: Any = torch.cuda.ExternalStream
            self.stream = external(setting["stream"], self.device)
            self._use_stream()
        self.path = setting["plugin"]
        self.entry = import_entry(self.path)
        gc.freeze()  # What exists now need not be searched after every sample.

    def allocate(self, size: int, _text: bytes) -> int:
        block = torch.empty(size + ALIGNMENT, dtype=torch.uint8, device=self.device)
        block = block[-block.data_ptr() % ALIGNMENT :]
        self.blocks[block.data_ptr()] = block
        return block.data_ptr()

    def release(self, address: int, _text: bytes) -> None:
        del self.blocks[address]

    def clear(self, _number: int, _text: bytes) -> None:
        self.inputs = []
        gc.collect()
        if self.stream is not None:
            torch.cuda.empty_cache()

    def load_problem(self, _number: int, text: bytes) -> None:
        layout = json.loads(text)
        batch, heads, dim, v_dim = (layout[key] for key in ("batch", "heads", "qk_dim", "v_dim"))
        tokens = (layout["total_kv"], 1)
        self.out_shape = (batch * layout["q_len"], heads, v_dim)
        config = {
            "batch_size": batch,
            "num_heads": heads,
            "num_kv_heads": 1,
            "qk_head_dim": dim,
            "kv_lora_rank": v_dim,
            "qk_rope_head_dim": dim - v_dim,
            "v_head_dim": v_dim,
            "q_seq_len": layout["q_len"],
            "kv_seq_len": layout["kv_len"],
            "sm_scale": layout["sm_scale"],
        }
        q = self._view(layout["q"], "bfloat16", *self.out_shape[:2], dim)
        qo_indptr = self._view(layout["qo_indptr"], "int32", batch + 1)
        kv_indptr = self._view(layout["kv_indptr"], "int32", batch + 1)
        for copy in layout["copies"]:
            kv_data = {
                "bf16": self._view(copy["bf16"][0], "bfloat16", *tokens, dim),
                "fp8": (
                    self._view(copy["fp8"][0], "float8_e4m3fn", *tokens, dim),
                    self._view(copy["fp8"][1], "float32", 1),
                ),
                "mxfp4": (
                    self._view(copy["mxfp4"][0], "float4_e2m1fn_x2", *tokens, dim // 2),
                    self._view(copy["mxfp4"][1], "float8_e8m0fnu", tokens[0], dim // BLOCK),
                ),
            }
            self.inputs.append((q, kv_data, qo_indptr, kv_indptr, dict(config)))

    def call(self, copy: int, _text: bytes) -> None:
        self.output = self.entry(self.inputs[copy])

    def result(self, _number: int, _text: bytes) -> int:
        output = self.output
        # A subclass could put its work off until it is read.
        if type(output) is not torch.Tensor:
            raise FoulError(f"custom_kernel returned {type(output).__name__}, not a plain tensor")
        with torch._C.DisableTorchFunction():
            found = (output.dtype, list(output.shape), output.device)
            wanted = (torch.bfloat16, list(self.out_shape), self.device)
            if found != wanted:
                raise FoulError("custom_kernel returned {} {} on {}, not {} {} on {}".format(*found, *wanted))
            self.dense = torch._C.TensorBase.contiguous(output)
            return torch._C.TensorBase.data_ptr(self.dense)

    def begin_capture(self, _number: int, _text: bytes) -> None:
        self._use_stream()
        torch.cuda.empty_cache()  # The last graph's memory cannot be reclaimed during a capture.
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()

    def end_capture(self, _number: int, _text: bytes) -> None:
        self.graph.capture_end()

    def replay(self, _number: int, _text: bytes) -> None:
        self.graph.replay()

    def device_bytes_held(self, _number: int, _text: bytes) -> int:
        """Ends each sample."""
        check_clocks()
        self.output = self.dense = self.graph = None
        gc.collect()
        self._use_stream()
        return 0 if self.stream is None else torch.cuda.memory_allocated(self.device)

    def _use_stream(self) -> None:
        if self.stream is not None:
            torch.cuda.set_stream(self.stream)

    def _view(self, address: int, dtype_name: str, *shape: int) -> torch.Tensor:
        dtype = getattr(torch, dtype_name, torch.uint8)  # Older releases lack the mxfp4 types.
        start = max(start for start in self.blocks if start <= address)
        size = math.prod(shape) * dtype.itemsize
        return self.blocks[start][address - start :][:size].view(dtype).view(shape)

    def describe(self, error: BaseException) -> tuple[int, str]:
        if isinstance(error, UnfitPythonError | FoulError):
            return PYTHON_UNFIT if isinstance(error, UnfitPythonError) else ENTRY_FAILED, str(error)
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.path
        ]
        place = f"{Path(self.path).name}:{lines[-1]}: " if lines else ""
        status = (
            OUT_OF_MEMORY if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) else ENTRY_FAILED
        )
        return status, f"{place}{type(error).__name__}: {error}"


def offer_own_package(library: str) -> None:
    """An exported table imports mla_tune, which this Python need not have."""
    if library and importlib.util.find_spec("mla_tune") is None:
        sys.path.append(str(Path(__file__).parents[1]))
        os.environ["MLA_LIBRARY"] = library


def main() -> None:
    harness = ctypes.CDLL(sys.argv[1])
    offer_own_package(sys.argv[2])
    runner = Runner()
    verbs = {name.encode(): getattr(runner, name) for name in vars(Runner) if not name.startswith("_")}

    def answer(verb: bytes, number: int, text: bytes, message: int, message_size: int) -> int:
        try:
            return verbs[verb](number, text) or 0
        except BaseException as error:  # SystemExit too, which ctypes would swallow
            status, reason = runner.describe(error)
            encoded = reason.encode(errors="replace")[: message_size - 1] + b"\0"
            ctypes.memmove(message, encoded, len(encoded))
            return -status

    arguments = (ctypes.c_char_p, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
    harness.mla_serve_python_entry(ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(answer))


if __name__ == "__main__":
    main()
