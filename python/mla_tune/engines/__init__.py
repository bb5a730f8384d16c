"""Hooks that put libmla under an inference engine: see `vllm`, `sglang` and `transformers`."""

import logging
import os

from mla_tune.errors import UnsupportedError

logger = logging.getLogger("mla_tune")


def decline_if(condition: object, reason: str) -> None:
    """A call that is not ours is no error. Reasons are counted, so they hold nothing that varies by step."""
    if condition:
        raise UnsupportedError(reason)


def raise_if_required(error: Exception) -> None:
    if os.environ.get("MLA_REQUIRE") == "1":
        raise error
