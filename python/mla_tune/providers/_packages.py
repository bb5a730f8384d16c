"""Finds a provider's package, and says why a kernel cannot run."""

import importlib
import importlib.metadata
import importlib.util
import sys
from typing import Any

import torch


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NotImplementedError(reason)


def is_installed(package: str) -> bool:
    return package in sys.modules or importlib.util.find_spec(package) is not None


def load(*modules: str, remedy: str) -> Any:
    """The first of `modules` whose package is installed."""
    for name in modules:
        if is_installed(name.partition(".")[0]):
            try:
                return importlib.import_module(name)
            except ImportError as error:
                raise NotImplementedError(f"{name} does not import: {error}") from error
    raise NotImplementedError(f"not installed; {remedy}")


def version_of(module: Any, distribution: str) -> str:
    """A build from source often keeps one `__version__`, while its metadata has the commit."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return str(getattr(module, "__version__", "unknown"))


def vllm_version() -> str:
    return version_of(importlib.import_module("vllm"), "vllm")


def is_from_vllm(module: Any) -> bool:
    return bool(module.__name__.startswith("vllm."))


def nvidia_generation(device: torch.device) -> int:
    """The major compute capability, or 0 for a device that is not NVIDIA's."""
    return (
        torch.cuda.get_device_capability(device)[0] if device.type == "cuda" and not torch.version.hip else 0
    )


def amd_architecture(device: torch.device) -> str:
    """Such as "gfx942", or "" for a device that is not AMD's."""
    if device.type != "cuda" or not torch.version.hip:
        return ""
    return str(torch.cuda.get_device_properties(device).gcnArchName).partition(":")[0]
