"""What only PyTorch can do for the harness: own memory and capture graphs.

Each public method of a host is a verb of leaderboard/worker/python_host.hpp, and takes a number and a text.
"""

import gc
import json
import math
from typing import Any

import torch
from torch import Tensor

ALIGNMENT = 256


class UnfitPythonError(Exception):
    """The fault is not that of the code under test."""


class FoulError(Exception):
    """The code under test broke a rule."""


def contest_config(layout: dict[str, Any]) -> dict[str, Any]:
    return {
        "batch_size": layout["batch"],
        "num_heads": layout["heads"],
        "num_kv_heads": 1,
        "qk_head_dim": layout["qk_dim"],
        "kv_lora_rank": layout["v_dim"],
        "qk_rope_head_dim": layout["qk_dim"] - layout["v_dim"],
        "v_head_dim": layout["v_dim"],
        "q_seq_len": layout["q_len"],
        "kv_seq_len": layout["kv_len"],
        "sm_scale": layout["sm_scale"],
    }


def dtype_named(name: str) -> torch.dtype:
    return getattr(torch, name, torch.uint8)  # Older releases lack the mxfp4 types.


class Host:
    def __init__(self) -> None:
        self.path = ""
        self.device = torch.device("cpu")
        self.stream: torch.cuda.Stream | None = None
        self.blocks: dict[int, Tensor] = {}  # by address
        self.graph: Any = None

    def open(self, _number: int, text: bytes) -> None:
        setting = json.loads(text)
        self.path = setting["plugin"]
        if setting["backend"] == "cpu":
            return
        if not torch.cuda.is_available():
            raise UnfitPythonError(f"its PyTorch {torch.__version__} sees no GPU")
        self.device = torch.device("cuda", setting["index"])
        torch.cuda.set_device(self.device)
        external: Any = torch.cuda.ExternalStream
        self.stream = external(setting["stream"], self.device)
        self._use_stream()

    def allocate(self, size: int, _text: bytes) -> int:
        block = torch.empty(size + ALIGNMENT, dtype=torch.uint8, device=self.device)
        block = block[-block.data_ptr() % ALIGNMENT :]
        self.blocks[block.data_ptr()] = block
        return block.data_ptr()

    def release(self, address: int, _text: bytes) -> None:
        del self.blocks[address]

    def clear(self, _number: int, _text: bytes) -> None:
        gc.collect()
        if self.stream is not None:
            torch.cuda.empty_cache()

    def begin_capture(self, _number: int, _text: bytes) -> None:
        self._use_stream()
        self.graph = None
        torch.cuda.empty_cache()  # The last graph's memory cannot be reclaimed during a capture.
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()

    def end_capture(self, _number: int, _text: bytes) -> None:
        self.graph.capture_end()

    def abandon_capture(self, _number: int, _text: bytes) -> None:
        """An entry's worker is replaced after any failure."""

    def replay(self, _number: int, _text: bytes) -> None:
        self.graph.replay()

    def _use_stream(self) -> None:
        if self.stream is not None:
            torch.cuda.set_stream(self.stream)

    def _view(self, address: int, dtype: torch.dtype, *shape: int) -> Tensor:
        start = max(start for start in self.blocks if start <= address)
        size = math.prod(shape) * dtype.itemsize
        return self.blocks[start][address - start :][:size].view(dtype).view(shape)

    def _check_result(self, name: str, result: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        # A subclass could put its work off until it is read.
        if type(result) is not Tensor:
            raise FoulError(f"{name} returned {type(result).__name__}, not a plain tensor")
        with torch._C.DisableTorchFunction():
            found = (result.dtype, list(result.shape), result.device)
        wanted = (dtype, list(shape), self.device)
        if found != wanted:
            raise FoulError("{} returned {} {} on {}, not {} {} on {}".format(name, *found, *wanted))
