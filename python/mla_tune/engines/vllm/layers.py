"""Decides at start-up which of a model's layers are ours, and gives them our backend."""

import dataclasses
import inspect
from typing import Any

import torch
from vllm import envs
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionMetadataBuilder, CommonAttentionMetadata, max_decode_query_len
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from mla_tune import _abi
from mla_tune.engines import decline_if
from mla_tune.engines.session import Session, cache_format
from mla_tune.engines.vllm import backend, impls
from mla_tune.errors import UnsupportedError
from mla_tune.routes import Geometry

# Those whose cache holds plain rows. Others may shuffle it in ways that its shape does not show.
GQA_BACKENDS = ("FLASH_ATTN", "TRITON_ATTN")
MLA_BACKENDS = (
    "FLASH_ATTN_MLA",
    "FLASHMLA",
    "FLASHINFER_MLA",
    "CUTLASS_MLA",
    "TRITON_MLA",
    "ROCM_AITER_MLA",
    "CPU_MLA",
)


def take_layers(session: Session, config: Any, device: torch.device) -> None:
    """If it raises, it has changed no layer."""
    _check_release()
    taken = {}
    for name, layer in _attention_layers(config).items():
        try:
            _check_engine(config)
            geometry = _geometry_of(layer, config)
            session.check(geometry, device)
        except UnsupportedError as reason:
            session.left[str(reason)] += 1
        else:
            taken[name] = (layer, impls.taking_over(layer.impl, session, geometry))
    for layer, impl in taken.values():
        layer.impl, layer.attn_backend = impl, backend.around(layer.attn_backend)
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
    return {name: layer for name, layer in layers if hasattr(layer, "get_attn_backend")}


def _check_release() -> None:
    """The imports above are part of this check, and each run checks the cache's shape."""
    fields = {field.name for field in dataclasses.fields(CommonAttentionMetadata)}
    lacking = [f"CommonAttentionMetadata.{name}" for name in backend.COMMON_FIELDS if name not in fields]
    if not hasattr(AttentionMetadataBuilder, "requires_block_table_width"):
        lacking.append("AttentionMetadataBuilder.requires_block_table_width")
    decline_if(lacking, f"this release of vLLM lacks {', '.join(lacking)}")


def _check_engine(config: Any) -> None:
    parallel, model, speculation = config.parallel_config, config.model_config, config.speculative_config
    decline_if(
        parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1,
        "context parallelism",
    )
    # Which kernel a token took would depend on how its prompt was cut into steps.
    decline_if(envs.VLLM_BATCH_INVARIANT, "VLLM_BATCH_INVARIANT is set")
    decline_if(model.is_mm_prefix_lm or model.rswa_window is not None, "a mask of the model's own")
    decline_if(
        max_decode_query_len(config) > _abi.MLA_BASIC_Q_LEN,
        f"more than {_abi.MLA_BASIC_Q_LEN} new tokens a sequence",
    )
    decline_if(speculation is not None and speculation.enable_adaptive_verification, "adaptive verification")


def _geometry_of(layer: Any, config: Any) -> Geometry:
    """The page size is not settled yet, and every kernel takes any."""
    decline_if(type(layer) not in (Attention, MLAAttention), f"a layer of the kind {type(layer).__name__}")
    is_mla = isinstance(layer, MLAAttention)
    _check_backend(layer, MLA_BACKENDS if is_mla else GQA_BACKENDS)
    model_dtype = layer.act_dtype
    fp8 = current_platform.fp8_dtype()
    stored = {
        "auto": model_dtype,
        "float16": torch.float16,
        "bfloat16": torch.bfloat16,
        "fp8": fp8,
        "fp8_e4m3": fp8,
    }
    decline_if(layer.kv_cache_dtype not in stored, f"a cache of {layer.kv_cache_dtype}")
    types = cache_format(stored[layer.kv_cache_dtype], model_dtype)
    decline_if(
        any(scale.numel() != 1 for scale in (layer._q_scale, layer._k_scale, layer._v_scale)),
        "fp8 scales for each head",
    )
    return _mla_geometry(layer, types) if is_mla else _gqa_geometry(layer, config, types)


def _check_backend(layer: Any, known: tuple[str, ...]) -> None:
    chosen = layer.attn_backend
    name = chosen.get_name()
    decline_if(chosen.is_sparse(), "sparse attention")
    decline_if(name not in known, f"{name} has its own cache layout (we read that of {', '.join(known)})")
    # Models and plugins make their own kinds of attention by deriving from these classes.
    stock = AttentionBackendEnum[name].value == ".".join(chosen.full_cls_name())
    decline_if(not stock or type(layer.impl) is not chosen.get_impl_cls(), f"{chosen.__name__} alters {name}")
    method, needed = (
        ("forward_mqa", impls.MlaDecoding.forward_mqa)
        if chosen.is_mla()
        else ("forward", impls.GqaDecoding.forward)
    )
    theirs, ours = (
        list(inspect.signature(call).parameters) for call in (getattr(type(layer.impl), method), needed)
    )
    decline_if(theirs != ours, f"this release of vLLM calls {name}'s {method} with other arguments")


def _mla_geometry(layer: Any, types: dict[str, str]) -> Geometry:
    decline_if(
        layer.non_causal_multi_token_decode or layer.sliding_window, "a draft block that is not causal"
    )
    return Geometry(heads=layer.num_heads, qk_dim=layer.head_size, v_dim=layer.kv_lora_rank, **types)


def _gqa_geometry(layer: Any, config: Any, types: dict[str, str]) -> Geometry:
    impl = layer.impl
    decline_if(layer.attn_type != "decoder", "attention that is not a decoder's own")
    decline_if(impl.alibi_slopes is not None, "ALiBi")
    decline_if(getattr(impl, "chunk_lookback", -1) != -1, "a mask of the model's own")
    decline_if(layer.head_size_v != layer.head_size, "K and V differ in their dims")
    decline_if(
        config.cache_config.kv_sharing_fast_prefill and layer.kv_sharing_target_layer_name,
        "fast prefill of a shared cache",
    )
    return Geometry.gqa(
        heads=layer.num_heads,
        kv_heads=layer.num_kv_heads,
        head_dim=layer.head_size,
        window=impl.sliding_window[0] + 1,  # vLLM counts the tokens before the query's own, and -1 is none.
        soft_cap=impl.logits_soft_cap,
        sinks=impl.sinks is not None,
        **types,
    )
