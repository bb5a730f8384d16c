"""The vLLM plugin. Each of vLLM's processes calls `register`, which loads neither libmla nor a table.

vLLM chooses its own backend for each layer as ever. Once the model is loaded, and so all is known of them,
the layers that we support get a backend of ours, which keeps the chosen one for the cache and prefill.
"""

import functools
import logging
import os
import tempfile
from typing import TYPE_CHECKING, Any

from mla_tune.engines import logger, raise_if_required

if TYPE_CHECKING:
    from mla_tune.engines.session import Session

BACKEND = "MLA_TUNE"  # for --attention-backend
SWITCH = "mla_tune"  # in --additional-config
_METRICS_FOLDER = "MLA_METRICS_FOLDER"  # how the server tells its workers

hook: "Session | None" = None  # this worker's counters


@functools.cache
def register() -> None:
    try:
        from vllm.config import VllmConfig
        from vllm.v1.attention.backends.registry import register_backend
        from vllm.v1.worker.worker_base import WorkerWrapperBase

        update_config = VllmConfig.try_verify_and_update_config
        register_backend(BACKEND, f"{__name__}.backend.Backend")
    except Exception as error:  # vLLM would not start, even for those who never asked for us.
        raise_if_required(error)
        logger.warning("mla-tune stays off, since this release of vLLM lacks what it needs: %s", error)
        return
    logger.parent = logging.getLogger("vllm")  # for its level, format and handlers

    def try_verify_and_update_config(config: Any) -> None:
        _read_switch(config)
        update_config(config)

    VllmConfig.try_verify_and_update_config = try_verify_and_update_config
    # The wrapper hands every name that it lacks to the worker, whatever the platform's class of worker is.
    WorkerWrapperBase.load_model = _load_model
    WorkerWrapperBase.compile_or_warm_up_model = _warm_up


def _is_on(config: Any) -> bool:
    extra = config.additional_config
    return isinstance(extra, dict) and bool(extra.get(SWITCH))


def _read_switch(config: Any) -> None:
    """Our name leaves the config before vLLM's rules for each model see it, so they choose as without it."""
    attention = config.attention_config
    named = attention.backend is not None and attention.backend.name == BACKEND
    if named:
        attention.backend = None
    if named or os.environ.get("MLA_TABLE"):
        config.additional_config = {SWITCH: True, **config.additional_config}
    if _is_on(config) and _METRICS_FOLDER not in os.environ:
        _serve_metrics()


@functools.cache  # which also keeps the folder until the process ends
def _serve_metrics() -> tempfile.TemporaryDirectory[str]:
    """A single API server shows its own registry. Several sum PROMETHEUS_MULTIPROC_DIR instead."""
    from prometheus_client import REGISTRY, multiprocess

    folder = tempfile.TemporaryDirectory(prefix="mla-tune-")
    multiprocess.MultiProcessCollector(REGISTRY, folder.name)
    os.environ[_METRICS_FOLDER] = folder.name
    return folder


def _load_model(wrapper: Any, *arguments: Any, **options: Any) -> Any:
    global hook
    result = wrapper.worker.load_model(*arguments, **options)
    hook = None
    if _is_on(config := wrapper.worker.vllm_config):
        try:
            from mla_tune.engines.session import Session  # This loads libmla, which may fail.
            from mla_tune.engines.vllm.layers import take_layers

            session = Session()
            take_layers(session, config, wrapper.worker.device)
            hook = session
        except Exception as error:
            raise_if_required(error)
            logger.error("mla-tune stays off: %s", error)
    return result


def _warm_up(wrapper: Any, *arguments: Any, **options: Any) -> Any:
    result = wrapper.worker.compile_or_warm_up_model(*arguments, **options)
    if hook is not None:
        from mla_tune.engines.vllm.layers import start

        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR") or os.environ.get(_METRICS_FOLDER)
        start(hook, wrapper.worker.vllm_config, folder)
    return result
