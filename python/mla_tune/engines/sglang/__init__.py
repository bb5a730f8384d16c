"""The SGLang plugin. Each of SGLang's processes calls `register`, which loads neither libmla nor a table.

SGLang chooses and builds its own backend as ever, and its models go by that one's name. Ours stands before
it, and takes the decode and verify steps of the layers that we support.
"""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mla_tune.engines import logger, raise_if_required

if TYPE_CHECKING:
    from mla_tune.engines.session import Session

BACKEND = "mla_tune"  # for --decode-attention-backend or --attention-backend
_SWITCH = "MLA_SGLANG"  # how the server tells its schedulers

hook: "Session | None" = None  # this scheduler's counters


@functools.cache
def register() -> None:
    from sglang.srt.arg_groups.choices import add_attention_backend_choices
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    add_attention_backend_choices([BACKEND])
    HookRegistry.register("sglang.srt.server_args.ServerArgs.resolve_once", _read_switch, HookType.BEFORE)
    setup = "sglang.srt.model_executor.model_runner_components.attention_backend_setup"
    HookRegistry.register(f"{setup}._build_full_attention_backend_from_str", _build, HookType.AROUND)


def _read_switch(arguments: Any) -> None:
    """Our name goes before SGLang's rules for each model see it, so that they choose as without it."""
    for option in ("attention_backend", "decode_attention_backend"):
        if getattr(arguments, option) == BACKEND:
            setattr(arguments, option, None)
            os.environ[_SWITCH] = "1"


def _build(build_stock: Callable[..., Any], *, model_runner: Any, backend_str: str, **options: Any) -> Any:
    global hook
    backend = build_stock(model_runner=model_runner, backend_str=backend_str, **options)
    if model_runner.is_draft_worker or not (os.environ.get(_SWITCH) or os.environ.get("MLA_TABLE")):
        return backend
    try:
        from mla_tune.engines.session import Session  # This loads libmla, which may fail.
        from mla_tune.engines.sglang.layers import take_layers

        hook = hook or Session()
        return take_layers(hook, backend, backend_str, model_runner)
    except Exception as error:
        raise_if_required(error)
        logger.error("mla-tune stays off: %s", error)
    return backend
