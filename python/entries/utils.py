"""The helpers that contest entries import to check themselves. They have no say in the verdict."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor


def set_seed(seed: int = 42) -> None:
    random.seed(seed)
    torch.manual_seed(seed)


def get_device(use_cuda: bool = True) -> torch.device:
    return torch.device("cuda" if use_cuda and torch.cuda.is_available() else "cpu")


def verbose_allclose(
    received: Tensor, expected: Tensor, rtol: float = 1e-5, atol: float = 1e-8, max_print: int = 5
) -> tuple[bool, list[str]]:
    """Whether the two agree, and if not, where."""
    if received.shape != expected.shape:
        return False, [f"the shape is {list(received.shape)}, not {list(expected.shape)}"]
    wrong = (~torch.isclose(received.double(), expected.double(), rtol, atol)).nonzero()
    if len(wrong) == 0:
        return True, []
    places = map(tuple, wrong[:max_print].tolist())
    examples = [f"{place} is {received[place]}, not {expected[place]}" for place in places]
    return False, [f"{len(wrong)} of {expected.numel()} elements differ", *examples]


def verbose_allequal(received: Tensor, expected: Tensor, max_print: int = 5) -> tuple[bool, list[str]]:
    return verbose_allclose(received, expected, 0, 0, max_print)


def match_reference(
    data: Any, output: Tensor, reference: Callable[[Any], Tensor], rtol: float = 1e-5, atol: float = 1e-8
) -> tuple[bool, str]:
    agrees, differences = verbose_allclose(output, reference(data), rtol, atol)
    return agrees, "; ".join(differences)


def make_match_reference(
    reference: Callable[[Any], Tensor], **tolerances: Any
) -> Callable[[Any, Tensor], tuple[bool, str]]:
    return functools.partial(match_reference, reference=reference, **tolerances)


@contextlib.contextmanager
def DeterministicContext() -> Iterator[None]:
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def clear_l2_cache() -> None:
    torch.ones(256 << 20, dtype=torch.uint8, device=get_device())  # more than a GPU's cache holds
