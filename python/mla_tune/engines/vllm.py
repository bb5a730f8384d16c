"""The vLLM plugin. Each of vLLM's processes calls `register`, which does nothing unless MLA_TABLE is set.

It subclasses vLLM's own backends, so vLLM still chooses one, lays out the cache, fills it and does prefill.
The subclasses are made when vLLM asks for them, since not every backend imports on every machine.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from mla_tune.engines import decline_if, logger, raise_if_required

if TYPE_CHECKING:
    from mla_tune.engines.hook import Hook

RELEASE = "0.35"  # Cache layouts change between releases, and a wrong guess would be silent.

# By their names in vLLM's registry.
BACKENDS = ("FLASH_ATTN", "TRITON_ATTN", "FLASH_ATTN_MLA", "FLASHMLA", "TRITON_MLA")

hook: "Hook | None" = None  # this process's counters


def register() -> None:
    global hook
    table = os.environ.get("MLA_TABLE")
    if not table or hook is not None:
        return
    from vllm import __version__
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    try:
        from mla_tune.engines.hook import Hook  # This loads libmla, which may fail.

        decline_if(
            __version__.split(".")[:2] != RELEASE.split("."), f"it is for vLLM {RELEASE}, not {__version__}"
        )
        hook = Hook(table)
    except Exception as error:
        raise_if_required(error)
        logger.error("mla-tune stays off: %s", error)
        return
    for name in BACKENDS:
        if AttentionBackendEnum[name].is_overridden():
            logger.warning("mla-tune leaves %s to the plugin that has replaced it", name)
        else:
            register_backend(AttentionBackendEnum[name], f"{__name__}.{name}")
    logger.warning("mla-tune is on, with %s, where vLLM chooses one of %s", table, ", ".join(BACKENDS))


def __getattr__(name: str) -> Any:
    if name not in BACKENDS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    from mla_tune.engines._vllm_impls import GqaDecoding, MlaDecoding

    module, _, class_name = AttentionBackendEnum[name].value.rpartition(".")
    stock = getattr(importlib.import_module(module), class_name)
    stock_impl = stock.get_impl_cls()
    mixin = MlaDecoding if stock.is_mla() else GqaDecoding
    impl = type(
        f"Tuned{stock_impl.__name__}", (mixin, stock_impl), {"__module__": __name__, "mla_tune_hook": hook}
    )
    backend = type(name, (stock,), {"__module__": __name__, "get_impl_cls": staticmethod(lambda: impl)})
    globals().update({name: backend, impl.__name__: impl})
    return backend
