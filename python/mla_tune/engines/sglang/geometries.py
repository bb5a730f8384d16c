"""Reads each kind of SGLang's layers as a geometry, or says why it stays with SGLang."""

from typing import Any

import torch
from sglang.srt.configs.model_config import get_minimax_sparse_attention_config
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.memory_pool import HybridLinearKVPool, MiniMaxSparseKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS
from sglang.srt.runtime_context import get_parallel

from mla_tune.engines import decline_if
from mla_tune.engines.session import cache_format
from mla_tune.providers._packages import nvidia_generation
from mla_tune.routes import Geometry

HOPPER = 9
INDEXED_RATIO = 4  # DeepSeek V4 reads its other compressed caches whole.


def main_pool(runner: Any) -> Any:
    """A hybrid model has another for its windows, its linear layers or its indexers."""
    pool = runner.token_to_kv_pool
    if type(pool) is MiniMaxSparseKVPool:
        return pool.main_pool
    return pool.full_kv_pool if type(pool) in (SWAKVPool, HybridLinearKVPool) else pool


def is_indexer(module: Any) -> bool:
    return hasattr(module, "_get_topk_paged")


def read_layer(layer: Any, backend: Any, name: str, runner: Any) -> Geometry:
    """`name` is that of the stock backend."""
    has_blocks = layer.layer_id in getattr(runner.token_to_kv_pool, "sparse_layer_id_mapping", ())
    has_lists = is_indexer(layer) or name in ("dsa", "dsv4") or has_blocks
    decline_if(has_lists and get_parallel().dcp_enabled, "lists under context parallelism")
    if is_indexer(layer):
        return _indexer(layer, backend, runner)
    if name == "dsv4":
        return _two_caches(layer, backend, runner)
    decline_if(type(layer) is not RadixAttention, f"a layer of the kind {type(layer).__name__}")
    decline_if(
        layer.is_cross_attention or layer.attn_type != AttentionType.DECODER,
        "attention that is not a decoder's own",
    )
    # SGLang's backends differ among themselves in how they read chunks and scales.
    chunk = (runner.attention_chunk_size or 0) if layer.use_irope else 0
    masks_chunks = name == "fa3" and backend.has_local_attention  # It goes by the architecture's name.
    decline_if(chunk and not masks_chunks, f"chunks, which {name} does not mask in this model")
    decline_if(layer.logit_cap and layer.logit_capping_method != "tanh", "a soft cap that is not tanh")
    decline_if({layer.k_scale_float, layer.v_scale_float} - {None, 1.0}, "fp8 scales other than 1")
    decline_if(
        layer.xai_temperature_len > 0 or layer.pos_encoding_mode != "NONE", "scores that depend on positions"
    )
    decline_if(layer.out_dtype not in (None, runner.dtype), "a quantised output")
    pool = main_pool(runner)
    fields: dict[str, Any] = {
        "op": "mla" if isinstance(pool, MLATokenToKVPool) else "gqa",
        "heads": layer.tp_q_head_num,
        "kv_heads": layer.tp_k_head_num,
        "qk_dim": layer.qk_head_dim,
        "v_dim": layer.v_head_dim,
        "page_size": runner.page_size,
        "soft_cap": layer.logit_cap or 0,
        "window": _window(layer, name, runner),
        "chunk": chunk,
        **cache_format(pool.dtype, runner.dtype),
    }
    if name == "dsa":
        fields |= _token_lists(backend)
    if has_blocks:
        fields |= _block_lists(layer, runner)
    if get_parallel().dcp_enabled:
        fields |= _ranks(fields, name, runner)
    return Geometry(**fields)


def _window(layer: Any, name: str, runner: Any) -> int:
    """SGLang counts the tokens before the query's own, and -1 is none. Its Triton decode reads one fewer."""
    is_shorter = name == "triton" and layer.sliding_window_size > 0
    decline_if(
        is_shorter and runner.spec_algorithm.is_some(), "a window that differs between decode and verify"
    )
    return int(layer.sliding_window_size) + (0 if is_shorter else 1)


def _token_lists(backend: Any) -> dict[str, Any]:
    decline_if(not backend.use_fused_topk, "an indexer that gives positions and not slots")
    decline_if(backend.dsa_index_kpool != 1, "an indexer of pooled keys")
    return {
        "topk": backend.dsa_index_topk,
        **({"kv_format": "fp8_dsv32"} if backend.dsa_kv_cache_store_fp8 else {}),
    }


def _indexer(indexer: Any, backend: Any, runner: Any) -> Geometry:
    decline_if(type(indexer).__name__ != "Indexer", f"an indexer of the kind {type(indexer).__name__}")
    decline_if(indexer.num_init_tokens or indexer.num_local_tokens, "an indexer that must choose some keys")
    is_plain = runner.token_to_kv_pool.index_page_size == runner.page_size and not indexer.fp4_index_k
    decline_if(torch.version.hip or not is_plain, "an indexer's cache in another layout")
    # SGLang's own sums on the fp8 tensor cores too.
    return Geometry.indexer(
        heads=indexer.n_heads,
        topk=_token_lists(backend)["topk"],
        page_size=runner.page_size,
        precision="fast",
    )


def _two_caches(layer: Any, backend: Any, runner: Any) -> Geometry:
    from sglang.srt.layers.attention.deepseek_v4_backend import SWA_WINDOW, DeepseekV4AttnBackend

    pool = runner.token_to_kv_pool
    _check_kernel_is_hoppers(runner)
    decline_if(type(backend) is not DeepseekV4AttnBackend, f"the backend {type(backend).__name__}")
    decline_if(backend.is_dsv41 or pool.get_swa_key_layout() != "v4", "a cache that is not in V4's layout")
    ratio = pool.layer_mapping[layer.layer_id].compress_ratio
    return Geometry(
        heads=layer.tp_q_head_num,
        qk_dim=layer.qk_head_dim,
        v_dim=layer.v_head_dim,
        kv_format="fp8_dsv4",
        page_size=pool.get_swa_key_page_size(),
        window=SWA_WINDOW,
        sinks=True,
        compress=ratio,
        topk=backend.index_topk if ratio == INDEXED_RATIO else 0,
    )


def _check_kernel_is_hoppers(runner: Any) -> None:
    is_later = nvidia_generation(torch.device(runner.device)) > HOPPER
    decline_if(is_later, "lists for which SGLang has other kernels on this card")


def _block_lists(layer: Any, runner: Any) -> dict[str, Any]:
    _check_kernel_is_hoppers(runner)
    config = get_minimax_sparse_attention_config(runner.model_config.hf_config)
    block = config["sparse_block_size"]
    return {
        "index_block": block,
        "index_lists": layer.tp_k_head_num,
        "topk": config["sparse_topk_blocks"] * block,
    }


def _ranks(fields: dict[str, Any], name: str, runner: Any) -> dict[str, Any]:
    """Under context parallelism a rank attends for the heads of all."""
    parallel = get_parallel()
    decline_if(type(runner.token_to_kv_pool) is SWAKVPool, "a pool of windows under context parallelism")
    heads = runner.model_config.num_attention_heads // parallel.attn_tp_size * parallel.attn_dcp_size
    if fields["op"] == "mla":  # The model gathers the heads.
        shares = name in FORWARD_ABSORB_CORE_ATTENTION_BACKENDS and fields["heads"] == heads
    else:
        shares = name == "triton" and fields["kv_heads"] == main_pool(runner).head_num
    decline_if(not shares, f"context parallelism that this layer lacks under {name}")
    return {"heads": heads, "cp_size": parallel.attn_dcp_size, "cp_rank": parallel.attn_dcp_rank}
