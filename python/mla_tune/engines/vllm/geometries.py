"""Reads each kind of vLLM's layers as a geometry, or says why it stays with vLLM."""

import inspect
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from mla_tune.engines import decline_if
from mla_tune.engines.session import cache_format
from mla_tune.engines.vllm import impls, sparse
from mla_tune.routes import Geometry

Reading = tuple[type[impls.Decoding], Geometry]

# Those whose cache holds plain rows. Others may shuffle it in ways that its shape does not show.
GQA_BACKENDS = ("FLASH_ATTN", "TRITON_ATTN", "FLASH_ATTN_DIFFKV", "TRITON_ATTN_DIFFKV")
MLA_BACKENDS = (
    "FLASH_ATTN_MLA",
    "FLASHMLA",
    "FLASHINFER_MLA",
    "CUTLASS_MLA",
    "TRITON_MLA",
    "ROCM_AITER_MLA",
    "CPU_MLA",
)
SPARSE_BACKENDS = ("FLASH_ATTN_MLA_SPARSE", "FLASHMLA_SPARSE", "FLASHINFER_MLA_SPARSE")


def read_layer(layer: Any, config: Any) -> Reading:
    """Also gives what runs it. The page size is not settled yet, and every kernel takes any."""
    # Models and plugins make their own kinds of attention by deriving from these classes.
    reader = {
        "vllm.model_executor.layers.attention.attention.Attention": _gqa,
        "vllm.model_executor.layers.attention.chunked_local_attention.ChunkedLocalAttention": _gqa,
        "vllm.model_executor.layers.attention.mla_attention.MLAAttention": _mla,
        f"{sparse.V32_MODULE}.DeepseekV32Attention": _mla,
        "vllm.model_executor.models.deepseek_v2.DeepseekV32IndexerCache": _indexer,
        "vllm.models.deepseek_v4.attention.DeepseekV4IndexerCache": _indexer,
        "vllm.v1.attention.backends.mla.sparse_swa.DeepseekV4SWACache": _two_caches,
        "vllm.models.minimax_m3.nvidia.model.MiniMaxM3SparseAttention": _block_lists,
    }.get(_name_of(type(layer)))
    decline_if(reader is None, f"a layer of the kind {type(layer).__name__}")
    assert reader is not None
    return reader(layer, config)


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _types(layer: Any, model_dtype: torch.dtype) -> dict[str, Any]:
    fp8 = current_platform.fp8_dtype()
    stored = {
        "auto": model_dtype,
        "float16": torch.float16,
        "bfloat16": torch.bfloat16,
        "fp8": fp8,
        "fp8_e4m3": fp8,
    }
    decline_if(layer.kv_cache_dtype not in stored, f"a cache of {layer.kv_cache_dtype}")
    return cache_format(stored[layer.kv_cache_dtype], model_dtype)


def _ranks(impl: Any, heads: int, config: Any) -> dict[str, Any]:
    """Under context parallelism a rank attends for the heads of all."""
    if impl.dcp_world_size == 1:
        return {"heads": heads}
    return {
        "heads": heads * impl.dcp_world_size,
        "cp_size": impl.dcp_world_size,
        "cp_rank": impl.dcp_rank,
        "cp_interleave": config.parallel_config.cp_kv_cache_interleave_size,
    }


def _check_backend(layer: Any, chosen: Any, known: tuple[str, ...]) -> None:
    name = chosen.get_name()
    decline_if(name not in known, f"{name} has its own cache layout (we read that of {', '.join(known)})")
    stock = AttentionBackendEnum[name].value == _name_of(chosen)
    decline_if(not stock or type(layer.impl) is not chosen.get_impl_cls(), f"{chosen.__name__} alters {name}")


def _checked(mixin: type[impls.Decoding], method: str, layer: Any) -> type[impls.Decoding]:
    theirs, ours = (
        list(inspect.signature(getattr(kind, method)).parameters) for kind in (type(layer.impl), mixin)
    )
    decline_if(
        theirs != ours,
        f"this release of vLLM calls {type(layer.impl).__name__}.{method} with other arguments",
    )
    return mixin


def _check_lists_are_whole(config: Any) -> None:
    decline_if(config.parallel_config.decode_context_parallel_size > 1, "lists under context parallelism")
    decline_if(config.attention_config.hisparse_config is not None, "a sparse cache in host memory")


def _mla(layer: Any, config: Any) -> Reading:
    is_sparse = layer.attn_backend.is_sparse()
    _check_backend(layer, layer.attn_backend, SPARSE_BACKENDS if is_sparse else MLA_BACKENDS)
    decline_if(layer.sliding_window, "a window on the latent")
    fields: dict[str, Any] = {"qk_dim": layer.head_size, "v_dim": layer.kv_lora_rank}
    fields |= _ranks(layer.impl, layer.num_heads, config)
    is_packed = is_sparse and layer.kv_cache_dtype == "fp8_ds_mla"
    fields |= {"kv_format": "fp8_dsv32"} if is_packed else _types(layer, layer.act_dtype)
    if not is_sparse:
        return _checked(impls.MlaDecoding, "forward_mqa", layer), Geometry(**fields)
    _check_lists_are_whole(config)
    topk = layer.impl.topk_indices_buffer.shape[1]
    return _checked(sparse.TokenListDecoding, "forward_mqa", layer), Geometry(topk=topk, **fields)


def _indexer(cache: Any, config: Any) -> Reading:
    _check_lists_are_whole(config)
    owner = sparse.owner_of(cache, config)
    module = type(owner).__module__
    decline_if(module not in (sparse.V32_MODULE, sparse.V4_MODULE), f"the indexer of {type(owner).__name__}")
    decline_if(getattr(owner, "use_sp_shardq", False), "an indexer whose tokens are shared among the ranks")
    # On Blackwell a key's scale is an exponent, and no fp32.
    decline_if(current_platform.has_device_capability(100), "an indexer's cache in Blackwell's layout")
    return sparse.IndexerDecoding, Geometry.indexer(
        heads=owner.indexer.n_head,
        topk=owner.indexer.topk_tokens,
        compress=cache.compress_ratio if module == sparse.V4_MODULE else 0,
        precision="fast",  # vLLM's own sums on the fp8 tensor cores too.
    )


def _two_caches(cache: Any, config: Any) -> Reading:
    _check_lists_are_whole(config)
    owner = sparse.owner_of(cache, config)
    kind = f"{sparse.V4_MODULE}.DeepseekV4FlashMLAAttention"
    decline_if(_name_of(type(owner)) != kind, f"a layer of the kind {type(owner).__name__}")
    decline_if(owner.kv_cache_dtype != "fp8_ds_mla", f"a cache of {owner.kv_cache_dtype}")
    return sparse.TwoCacheDecoding, Geometry(
        heads=owner.n_local_heads,
        qk_dim=owner.head_dim,
        v_dim=owner.head_dim,
        kv_format="fp8_dsv4",
        window=owner.window_size,
        sinks=True,
        compress=owner.compress_ratio if owner.compress_ratio > 1 else 0,
        topk=owner.indexer.topk_tokens if owner.indexer else 0,
    )


def _gqa(layer: Any, config: Any) -> Reading:
    impl, chunk = layer.impl, getattr(layer, "attention_chunk_size", 0)
    _check_backend(layer, layer.attn_backend.__base__ if chunk else layer.attn_backend, GQA_BACKENDS)
    decline_if(layer.attn_type != "decoder", "attention that is not a decoder's own")
    decline_if(impl.alibi_slopes is not None, "ALiBi")
    decline_if(getattr(impl, "chunk_lookback", -1) != -1, "a mask of the model's own")
    decline_if(
        config.cache_config.kv_sharing_fast_prefill and layer.kv_sharing_target_layer_name,
        "fast prefill of a shared cache",
    )
    decline_if(impl.dcp_world_size > 1 and impl.sinks is not None, "sinks under context parallelism")
    types, scales = _types(layer, layer.act_dtype), {layer._k_scale.numel(), layer._v_scale.numel()}
    decline_if(scales not in ({1}, {layer.num_kv_heads}), "K and V differ in their count of scales")
    return _checked(impls.GqaDecoding, "forward", layer), Geometry(
        op="gqa",
        kv_heads=layer.num_kv_heads,
        qk_dim=layer.head_size,
        v_dim=layer.head_size_v,
        window=impl.sliding_window[0] + 1,  # vLLM counts the tokens before the query's own, and -1 is none.
        chunk=chunk,
        soft_cap=impl.logits_soft_cap,
        sinks=impl.sinks is not None,
        head_scales=scales != {1} and types["kv_format"].startswith("fp8"),
        **_ranks(impl, layer.num_heads, config),
        **types,
    )


def _block_lists(layer: Any, config: Any) -> Reading:
    impl = layer.impl
    _check_lists_are_whole(config)
    decline_if(type(impl).__name__ != "MiniMaxM3SparseTritonImpl", f"block lists in {type(impl).__name__}")
    decline_if(impl.use_fp8_kv and not hasattr(layer, "_k_scale"), "an fp8 cache without scales")
    return _checked(sparse.BlockListDecoding, "forward", layer), Geometry.gqa(
        heads=impl.num_heads,
        kv_heads=impl.num_kv_heads,
        head_dim=impl.head_size,
        index_block=impl.block_size,
        index_lists=impl.num_kv_heads,
        topk=impl.topk_blocks * impl.block_size,
        **_types(layer, config.model_config.dtype),
    )
