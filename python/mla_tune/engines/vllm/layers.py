"""Decides at start-up which of a model's layers are ours, and gives them our backend."""

import dataclasses
from typing import Any

import torch
from vllm import envs
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.v1.attention.backend import AttentionMetadataBuilder, CommonAttentionMetadata, max_decode_query_len

from mla_tune import _abi
from mla_tune.engines import decline_if
from mla_tune.engines.session import Session
from mla_tune.engines.vllm import backend, geometries, impls, sparse
from mla_tune.errors import UnsupportedError


class _NoImplementation:
    """What a layer has that is only a cache."""


def take_layers(session: Session, config: Any, device: torch.device) -> None:
    """If it raises, it has changed no layer."""
    _check_release()
    taken = {}
    for name, layer in _attention_layers(config).items():
        try:
            _check_engine(config)
            mixin, geometry = geometries.read_layer(layer, config)
            session.check(geometry, device)
        except UnsupportedError as reason:
            session.left[str(reason)] += 1
        else:
            stock = getattr(layer, "impl", _NoImplementation())
            taken[name] = (layer, impls.taking_over(stock, mixin, session, geometry))
    for layer, impl in taken.values():
        impl.attach(layer, config)
        has_lists = impl.geometry.topk or impl.geometry.is_sparse
        ours = (sparse.beside if has_lists else backend.around)(layer.get_attn_backend())
        layer.impl, layer.attn_backend, layer.get_attn_backend = impl, ours, lambda ours=ours: ours
    # vLLM files its compiled models under this config, and whether a layer rounds Q is compiled in.
    config.additional_config["mla_tune_layers"] = list(taken)


def start(session: Session, config: Any, metrics_folder: str | None) -> None:
    layers = _attention_layers(config).values()
    for layer in layers:
        if isinstance(getattr(layer, "impl", None), impls.Decoding):
            session.note_taken(layer.impl.geometry)
    stock = ", ".join(sorted({layer.get_attn_backend().get_name() for layer in layers}))
    session.start("vLLM", f"prefill ({stock})", metrics_folder, logs=get_tensor_model_parallel_rank() == 0)


def _attention_layers(config: Any) -> dict[str, Any]:
    layers = config.compilation_config.static_forward_context.items()
    return {
        name: layer
        for name, layer in layers
        # A layer of DeepSeek V4 registers each of its caches, and that of its window stands for it.
        if hasattr(layer, "get_attn_backend")
        and not (hasattr(layer, "swa_cache_layer") or type(layer).__name__ == "CompressorStateCache")
    }


def _check_release() -> None:
    """The imports above are part of this check, and each run checks the cache's shape."""
    fields = {field.name for field in dataclasses.fields(CommonAttentionMetadata)}
    lacking = [f"CommonAttentionMetadata.{name}" for name in backend.COMMON_FIELDS if name not in fields]
    if not hasattr(AttentionMetadataBuilder, "requires_block_table_width"):
        lacking.append("AttentionMetadataBuilder.requires_block_table_width")
    decline_if(lacking, f"this release of vLLM lacks {', '.join(lacking)}")


def _check_engine(config: Any) -> None:
    parallel, model, speculation = config.parallel_config, config.model_config, config.speculative_config
    decline_if(parallel.prefill_context_parallel_size > 1, "context parallelism in prefill")
    # Which kernel a token took would depend on how its prompt was cut into steps.
    decline_if(envs.VLLM_BATCH_INVARIANT, "VLLM_BATCH_INVARIANT is set")
    decline_if(model.is_mm_prefix_lm or model.rswa_window is not None, "a mask of the model's own")
    decline_if(
        max_decode_query_len(config) > _abi.MLA_MAX_Q_LEN,
        f"more than {_abi.MLA_MAX_Q_LEN} new tokens a sequence",
    )
    decline_if(speculation is not None and speculation.enable_adaptive_verification, "adaptive verification")
