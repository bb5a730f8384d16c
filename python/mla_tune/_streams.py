"""PyTorch's current stream, and the graph that it is capturing. On the CPU there is neither."""

import ctypes
import functools
from typing import Any

import torch

from mla_tune.errors import MlaError


@functools.cache  # PyTorch spells out a device's type anew each time.
def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def stream_of(device: torch.device) -> int | None:
    # torch.cuda.current_stream takes as long as a launch.
    return torch._C._cuda_getCurrentRawStream(device.index) if _is_gpu(device) else None


def is_capturing(device: torch.device) -> bool:
    return _is_gpu(device) and torch.cuda.is_current_stream_capturing()


def stream_and_capture(device: torch.device) -> tuple[int | None, int | None]:
    stream = stream_of(device)
    return stream, None if stream == 0 else capture_of(device)  # The default stream cannot be captured.


def capture_of(device: torch.device) -> int | None:
    """A number that no other capture has, or None outside one."""
    if not is_capturing(device):
        return None
    state, number = ctypes.c_int(), ctypes.c_uint64()
    status = _capture_info()(ctypes.c_void_p(stream_of(device)), ctypes.byref(state), ctypes.byref(number))
    if status != 0:
        raise MlaError(f"cannot tell which graph is being captured: the driver gave error {status}")
    return number.value


@functools.cache
def _capture_info() -> Any:
    """PyTorch does not tell one capture from the next."""
    if torch.version.hip:  # PyTorch's own copy of the runtime
        return ctypes.CDLL(torch._C.__file__).hipStreamGetCaptureInfo
    return ctypes.CDLL("libcuda.so.1").cuStreamGetCaptureInfo
