"""Decides at start-up which of a model's layers are ours."""

import os
from collections import Counter
from typing import Any

import torch
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.memory_pool import (
    DSATokenToKVPool,
    HybridLinearKVPool,
    MHATokenToKVPool,
    MLATokenToKVPool,
)
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec

from mla_tune import _abi
from mla_tune.engines import decline_if
from mla_tune.engines.session import Session, cache_format
from mla_tune.engines.sglang.backend import stand_before
from mla_tune.errors import UnsupportedError
from mla_tune.routes import Geometry

# Models fuse nothing into these, and their caches hold plain rows.
BACKENDS = ("fa3", "flashinfer", "flashmla", "triton", "torch_native", "dsa")
# The others verify trees, or blocks of several widths.
_CHAIN_ALGORITHMS = ("EAGLE", "EAGLE3", "STANDALONE")


def take_layers(session: Session, backend: Any, name: str, runner: Any) -> Any:
    """Gives the backend to use. If it raises, the stock one is as it was."""
    taken: dict[Any, Geometry] = {}
    left: Counter[str] = Counter()
    for layer in _decode_layers(runner):
        try:
            _check_engine(name, runner)
            geometry = _geometry_of(layer, backend, name, runner)
            session.check(geometry, torch.device(runner.device))
        except UnsupportedError as reason:
            left[str(reason)] += 1
        else:
            taken[layer] = geometry
    draft_tokens = _chain_length(runner)
    if taken:
        backend = stand_before(backend, session, runner, taken, draft_tokens)
    # With a backend of its own for prefill, SGLang builds the one for decode first.
    if not session.started:
        session.left.update(left)
        for geometry in taken.values():
            session.note_taken(geometry)
        others = f"prefill ({runner.prefill_attention_backend_str})"
        if runner.spec_algorithm.is_some():
            others += "; drafting" if draft_tokens else "; drafting, and verifying what is not a short chain"
        logs = get_parallel().attn_tp_rank == 0
        session.start("SGLang", others, os.environ.get("PROMETHEUS_MULTIPROC_DIR"), logs=logs)
    return backend


def _decode_layers(runner: Any) -> list[Any]:
    """An MLA model also has layers with a K and V for each head, which only prefill uses."""
    layers = [module for module in runner.model.modules() if isinstance(module, RadixAttention)]
    pool = _main_pool(runner)
    if not isinstance(pool, MLATokenToKVPool):
        return layers
    return [layer for layer in layers if layer.v_head_dim == pool.kv_lora_rank]


def _main_pool(runner: Any) -> Any:
    """A hybrid model has another for its windows or its linear layers."""
    pool = runner.token_to_kv_pool
    return pool.full_kv_pool if type(pool) in (SWAKVPool, HybridLinearKVPool) else pool


def _chain_length(runner: Any) -> int:
    """How many tokens a verify step has for each sequence, or 0 if such steps are not ours."""
    speculation = get_spec()
    chain = runner.spec_algorithm.name in _CHAIN_ALGORITHMS and speculation.speculative_eagle_topk == 1
    tokens = int(speculation.speculative_num_draft_tokens) if chain else 0
    return tokens if tokens <= _abi.MLA_MAX_Q_LEN else 0


def _check_engine(name: str, runner: Any) -> None:
    pool, execution, parallel = _main_pool(runner), get_exec(), get_parallel()
    decline_if(name not in BACKENDS, f"the backend {name} (we stand before {', '.join(BACKENDS)})")
    decline_if(
        type(pool) not in (MHATokenToKVPool, MLATokenToKVPool, DSATokenToKVPool),
        f"a cache of the kind {type(pool).__name__}",
    )
    decline_if(getattr(pool, "kv_cache_layout", "nhd") != "nhd", "a cache whose layout is not NHD")
    codec = getattr(getattr(pool, "quant_method", None), "name", "unquantized")
    decline_if(codec != "unquantized", f"a cache in {codec}")
    decline_if(runner.runner_ids.is_translating, "unified memory")
    decline_if(runner.page_size.bit_count() != 1 or runner.page_size > 4096, f"pages of {runner.page_size}")
    decline_if(parallel.dcp_enabled or parallel.attn_cp_size > 1, "context parallelism")
    decline_if(execution.deterministic.enable_deterministic_inference, "deterministic inference")
    decline_if(execution.overlap.enable_two_batch_overlap, "two-batch overlap")
    decline_if(execution.graph.enable_torch_compile, "torch.compile")


def _sparsity(backend: Any) -> dict[str, Any]:
    decline_if(not backend.use_fused_topk, "an indexer that gives positions and not slots")
    decline_if(backend.hisparse_coordinator is not None, "a sparse cache in host memory")
    decline_if(backend.dsa_index_kpool != 1, "an indexer of pooled keys")
    return {
        "topk": backend.dsa_index_topk,
        **({"kv_format": "fp8_dsv32"} if backend.dsa_kv_cache_store_fp8 else {}),
    }


def _window(layer: Any, name: str, runner: Any) -> int:
    """SGLang counts the tokens before the query's own, and -1 is none. Its Triton decode reads one fewer."""
    is_shorter = name == "triton" and layer.sliding_window_size > 0
    decline_if(
        is_shorter and runner.spec_algorithm.is_some(), "a window that differs between decode and verify"
    )
    return int(layer.sliding_window_size) + (0 if is_shorter else 1)


def _geometry_of(layer: Any, backend: Any, name: str, runner: Any) -> Geometry:
    decline_if(type(layer) is not RadixAttention, f"a layer of the kind {type(layer).__name__}")
    decline_if(
        layer.is_cross_attention or layer.attn_type != AttentionType.DECODER,
        "attention that is not a decoder's own",
    )
    # SGLang's backends differ among themselves in how they read chunks and scales.
    decline_if(layer.use_irope and name != "fa3", f"chunks, which {name} does not mask")
    decline_if(layer.logit_cap and layer.logit_capping_method != "tanh", "a soft cap that is not tanh")
    decline_if({layer.k_scale_float, layer.v_scale_float} - {None, 1.0}, "fp8 scales other than 1")
    decline_if(
        layer.xai_temperature_len > 0 or layer.pos_encoding_mode != "NONE", "scores that depend on positions"
    )
    decline_if(layer.out_dtype not in (None, runner.dtype), "a quantised output")
    pool = _main_pool(runner)
    fields = cache_format(pool.dtype, runner.dtype) | (_sparsity(backend) if name == "dsa" else {})
    return Geometry(
        op="mla" if isinstance(pool, MLATokenToKVPool) else "gqa",
        heads=layer.tp_q_head_num,
        kv_heads=layer.tp_k_head_num,
        qk_dim=layer.qk_head_dim,
        v_dim=layer.v_head_dim,
        page_size=runner.page_size,
        soft_cap=layer.logit_cap or 0,
        window=_window(layer, name, runner),
        chunk=(runner.attention_chunk_size or 0) if layer.use_irope else 0,
        **fields,
    )
