"""Indexers, MiniMax M3 and DeepSeek V4. SGLang's own code runs, and we stand in for its one kernel."""

import functools
from typing import Any
from unittest.mock import patch

from sglang.srt.layers.attention.minimax_sparse import resolve_minimax_sparse_backend_cls
from torch import Tensor

from mla_tune.engines.sglang.backend import Steps, decodes


def intercept_indexer(steps: Steps, indexer: Any, pool: Any) -> None:
    stock = indexer._get_topk_paged

    def choose_slots(batch: Any, layer_id: int, q: Tensor, weights: Tensor, metadata: Any) -> Any:
        if metadata.force_unfused_topk or not steps.takes(indexer, q, {}):  # The former wants positions.
            return stock(batch, layer_id, q, weights, metadata)
        return steps.choose_slots(indexer, q, weights, indexer._get_index_k_read_buffer(pool, layer_id))

    indexer._get_topk_paged = choose_slots


def intercept_two_caches(backend: Any) -> None:
    steps, stock = backend.mla_tune, backend.forward

    def forward(q: Tensor, k: Any, v: Any, layer: Any, forward_batch: Any, **options: Any) -> Any:
        is_ours = decodes(forward_batch) and steps.takes(layer, q, {})
        kernel = steps.flashmla_for(layer) if is_ours else backend._flash_mla_with_kvcache
        with patch.object(backend, "_flash_mla_with_kvcache", kernel):
            return stock(q, k, v, layer, forward_batch, **options)

    backend.forward = forward


def intercept_block_lists(steps: Steps, runner: Any) -> None:
    from sglang.srt.layers.attention.minimax_sparse_ops import minimax_sparse as kernels

    backend = resolve_minimax_sparse_backend_cls(runner)
    decode, caches = backend.forward_decode, runner.token_to_kv_pool.layer_router

    def attend(stock: Any, layer: Any, *, q: Tensor, topk_idx: Tensor, **more: Any) -> Any:
        if not steps.takes(layer, q, {"sink": more["sink"]}):
            return stock(q=q, topk_idx=topk_idx, **more)
        return steps.attend(layer, q, {"blocks": topk_idx.transpose(0, 1)}, caches.read(layer.layer_id))

    def forward_decode(self: Any, q: Tensor, k: Any, v: Any, layer: Any, *more: Any, **options: Any) -> Any:
        ours = functools.partial(attend, kernels.flash_decode_with_gqa_share_sparse, layer)
        with patch.object(kernels, "flash_decode_with_gqa_share_sparse", ours):
            return decode(self, q, k, v, layer, *more, **options)

    backend.forward_decode = forward_decode
