"""Decides at start-up which of a model's layers are ours."""

import os
from collections import Counter
from typing import Any

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.deepseek_v4_memory_pool import DeepSeekV4TokenToKVPool
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool, MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec

from mla_tune import _abi
from mla_tune.engines import decline_if
from mla_tune.engines.session import Session
from mla_tune.engines.sglang import sparse
from mla_tune.engines.sglang.backend import stand_before
from mla_tune.engines.sglang.geometries import is_indexer, main_pool, read_layer
from mla_tune.errors import UnsupportedError
from mla_tune.routes import Geometry

# Models fuse nothing into these, and their caches hold plain rows.
BACKENDS = ("fa3", "flashinfer", "flashmla", "triton", "torch_native", "dsa", "dsv4")
# The others verify trees, or blocks of several widths.
_CHAIN_ALGORITHMS = ("EAGLE", "EAGLE3", "STANDALONE")


def take_layers(session: Session, backend: Any, name: str, runner: Any) -> Any:
    """Gives the backend to use. If it raises, the stock one is as it was."""
    taken: dict[Any, Geometry] = {}
    left: Counter[str] = Counter()
    for layer in _decode_layers(runner):
        try:
            _check_engine(name, runner)
            geometry = read_layer(layer, backend, name, runner)
            session.check(geometry, torch.device(runner.device))
        except UnsupportedError as reason:
            left[str(reason)] += 1
        else:
            taken[layer] = geometry
    draft_tokens = _chain_length(runner)
    if taken:
        backend = stand_before(backend, session, runner, taken, draft_tokens)
    for indexer in filter(is_indexer, taken):
        sparse.intercept_indexer(backend.mla_tune, indexer, runner.token_to_kv_pool)
    if taken and name == "dsv4":
        sparse.intercept_two_caches(backend)
    if any(geometry.index_block for geometry in taken.values()):
        sparse.intercept_block_lists(backend.mla_tune, runner)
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
    """An MLA model also has layers with a K and V for each head, which only prefill uses.

    Under context parallelism, so does its layer with one rank's heads.
    """
    modules, pool = list(runner.model.modules()), main_pool(runner)
    layers = [module for module in modules if isinstance(module, RadixAttention)]
    if isinstance(pool, MLATokenToKVPool):
        shared = [each for module in modules if (each := getattr(module, "attn_mqa_for_dcp_decode", None))]
        layers = shared or [layer for layer in layers if layer.v_head_dim == pool.kv_lora_rank]
    return layers + list(filter(is_indexer, modules))


def _chain_length(runner: Any) -> int:
    """How many tokens a verify step has for each sequence, or 0 if such steps are not ours."""
    speculation = get_spec()
    chain = runner.spec_algorithm.name in _CHAIN_ALGORITHMS and speculation.speculative_eagle_topk == 1
    tokens = int(speculation.speculative_num_draft_tokens) if chain else 0
    return tokens if tokens <= _abi.MLA_MAX_Q_LEN else 0


def _check_engine(name: str, runner: Any) -> None:
    pool, execution, parallel = main_pool(runner), get_exec(), get_parallel()
    decline_if(name not in BACKENDS, f"the backend {name} (we stand before {', '.join(BACKENDS)})")
    decline_if(
        type(pool) not in (MHATokenToKVPool, MLATokenToKVPool, DSATokenToKVPool, DeepSeekV4TokenToKVPool),
        f"a cache of the kind {type(pool).__name__}",
    )
    decline_if(getattr(pool, "kv_cache_layout", "nhd") != "nhd", "a cache whose layout is not NHD")
    codec = getattr(getattr(pool, "quant_method", None), "name", "unquantized")
    decline_if(codec != "unquantized", f"a cache in {codec}")
    decline_if(runner.runner_ids.is_translating, "unified memory")
    decline_if(runner.page_size.bit_count() != 1 or runner.page_size > 4096, f"pages of {runner.page_size}")
    decline_if(runner.hisparse_coordinator is not None, "a sparse cache in host memory")
    decline_if(parallel.attn_cp_size > 1, "context parallelism in prefill")
    decline_if(parallel.dcp_enabled and runner.spec_algorithm.is_some(), "drafts under context parallelism")
    decline_if(execution.deterministic.enable_deterministic_inference, "deterministic inference")
    decline_if(execution.overlap.enable_two_batch_overlap, "two-batch overlap")
    decline_if(execution.graph.enable_torch_compile, "torch.compile")
