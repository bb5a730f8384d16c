"""Sparse layers and their indexers. The stock builder sees every step whole, and we add our part."""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.v1.attention.backend import max_decode_query_len

from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.engines.vllm import backend
from mla_tune.engines.vllm.impls import Decoding
from mla_tune.routes import Geometry

V32_MODULE = "vllm.models.deepseek_v32.attention"
V4_MODULE = "vllm.models.deepseek_v4.nvidia.flashmla"


class Ours(NamedTuple):
    """The sequences at the start of a step that decode or verify."""

    step: DecodeStep
    tokens: int
    decoders: dict[Geometry, Decoder]


class Beside:
    """Stands before the stock builder of layers that are all indexers, or all read lists."""

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: Any, **options: Any
    ) -> None:
        parent: Any = super()
        parent.__init__(kv_cache_spec, layer_names, vllm_config, device, **options)
        context = vllm_config.compilation_config.static_forward_context
        self._our_layers = [context[name].impl for name in layer_names]
        self._most_new_tokens = max_decode_query_len(vllm_config)
        capacity = vllm_config.model_config.max_model_len
        self._our_decoders = backend.decoders_for(
            self._our_layers, kv_cache_spec, vllm_config, device, capacity
        )

    def build(self, common_prefix_len: int, common_attn_metadata: Any, *more: Any, **options: Any) -> Any:
        parent: Any = super()
        common, impl = common_attn_metadata, self._our_layers[0]
        metadata = parent.build(common_prefix_len, common, *more, **options)
        metadata.mla_tune = ours = self._our_part(common, metadata, impl.geometry)
        if ours is not None:
            backend.announce(ours.step, common, ours.decoders.values())
        if ours is None or metadata.num_prefills > 0:
            impl.session.passed["prefill"] += len(self._our_layers)
        return metadata

    def _our_part(self, common: Any, metadata: Any, geometry: Geometry) -> Ours | None:
        size, tokens = metadata.num_decodes, metadata.num_decode_tokens
        if size == 0 or (geometry.is_sparse and _prefills_on_lists(metadata)):
            return None
        step = backend.decode_step(common, size, tokens, geometry, self._most_new_tokens)
        return Ours(step, tokens, self._our_decoders) if self._our_decoders[geometry].holds(step) else None


def _prefills_on_lists(metadata: Any) -> bool:
    """V3.2's stock kernel then takes the whole step, since it cannot take the prefill alone. V4's can."""
    if metadata.num_prefills == 0 or not hasattr(metadata, "prefill"):
        return False
    return metadata.prefill is None or metadata.prefill.route.name == "SPARSE_MQA"


@functools.cache
def beside(stock: Any) -> Any:
    builder = stock.get_builder_cls()
    return backend.with_builder(stock, type(f"Tuned{builder.__name__}", (Beside, builder), {}))


@contextmanager
def hidden_decodes(metadata: Any) -> Iterator[None]:
    """The stock code then does all else: it stores the new tokens, and runs prefill."""
    count, metadata.num_decodes = metadata.num_decodes, 0
    try:
        yield
    finally:
        metadata.num_decodes = count


class TokenListDecoding(Decoding):
    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, Tensor | None]:
        from vllm.v1.attention.backends.mla.sparse_utils import triton_convert_req_index_to_global_index

        ours, parts = getattr(attn_metadata, "mla_tune", None), q if isinstance(q, tuple) else (q,)
        if ours is None:
            return self.stock.forward_mqa(q, kv_c_and_k_pe_cache, attn_metadata, layer)  # type: ignore[no-any-return]
        positions = self.stock.topk_indices_buffer[: ours.tokens]
        slots = triton_convert_req_index_to_global_index(
            attn_metadata.req_id_per_token[: ours.tokens],
            attn_metadata.block_table,
            positions,
            BLOCK_SIZE=self.geometry.page_size,
            NUM_TOPK_TOKENS=positions.shape[1],
        )
        rows, operands = self._latent_operands(layer, parts)
        decoder = ours.decoders[self.geometry]
        return decoder.run(layer, ours.step, rows, kv_c_and_k_pe_cache, indices=slots, **operands)[0], None


class BlockListDecoding(Decoding):
    def forward(self, layer: Any, query: Tensor, kv_cache: Tensor, output: Tensor) -> Tensor:
        steps = get_forward_context().attn_metadata
        ours = steps[layer.layer_name].mla_tune if isinstance(steps, dict) else None
        if ours is None:
            return self.stock.forward(layer, query, kv_cache, output)  # type: ignore[no-any-return]
        q, out = (rows[: ours.tokens].view(ours.tokens, self.geometry.heads, -1) for rows in (query, output))
        decoder, blocks = ours.decoders[self.geometry], layer.topk_indices_buffer[: ours.tokens]
        self._attend_by_head(layer, decoder, ours.step, q, kv_cache, out=out, blocks=blocks)
        with hidden_decodes(steps[layer.layer_name]):
            self.stock.forward(layer, query, kv_cache, output)
        return output


def owner_of(cache: Any, config: Any) -> Any:
    """The attention layer of an indexer's cache, or of a V4 window's."""
    context, name = config.compilation_config.static_forward_context, cache.prefix
    parent = name.removesuffix(".swa_cache").removesuffix(".indexer.k_cache")
    return context.get(f"{parent}.attn", context.get(parent))


class IndexerDecoding(Decoding):
    """Stands on the indexer's cache, which is what vLLM describes a step for."""

    def attach(self, layer: Any, config: Any) -> None:
        owner = owner_of(layer, config)
        if type(owner).__module__ == V32_MODULE:
            _intercept_v32_indexers()
            return
        choose = owner.indexer.indexer_op.forward

        def forward(hidden: Tensor, q: Tensor, keys: None, weights: Tensor) -> Tensor:
            stock = functools.partial(choose, hidden, q, keys, weights)
            return _choose_keys(stock, layer.prefix, layer.kv_cache, q, weights)

        owner.indexer.indexer_op.forward = forward


@functools.cache
def _intercept_v32_indexers() -> None:
    """The model calls a function, and has no object that we could replace."""
    module: Any = importlib.import_module(V32_MODULE)
    choose = module.sparse_attn_indexer

    def sparse_attn_indexer(*arguments: Any, **options: Any) -> Tensor:
        _, name, cache, q, _, _, weights = arguments[:7]
        return _choose_keys(functools.partial(choose, *arguments, **options), name, cache, q, weights)

    module.sparse_attn_indexer = sparse_attn_indexer


def _choose_keys(stock: Callable[[], Tensor], name: str, cache: Tensor, q: Tensor, weights: Tensor) -> Tensor:
    steps = get_forward_context().attn_metadata
    ours = getattr(steps[name], "mla_tune", None) if isinstance(steps, dict) else None
    if ours is None:
        return stock()
    with hidden_decodes(steps[name]):
        chosen = stock()
    rows, [decoder] = slice(ours.tokens), ours.decoders.values()
    decoder.run(name, ours.step, q[rows], cache, weights=weights[rows].to(torch.float32), out=chosen[rows])
    return chosen


class TwoCacheDecoding(Decoding):
    """Stands on the cache of a V4 layer's window. vLLM makes the lists, and we answer its FlashMLA call."""

    def attach(self, layer: Any, config: Any) -> None:
        owner = owner_of(layer, config)
        decode = owner._forward_decode

        def forward_decode(*, swa_metadata: Any, **operands: Any) -> Any:
            if (ours := swa_metadata.mla_tune) is None:
                return decode(swa_metadata=swa_metadata, **operands)
            answer = functools.partial(ours.decoders[self.geometry].answer_flashmla, layer, ours.step)
            with patch(f"{V4_MODULE}.flash_mla_with_kvcache", answer):
                return decode(swa_metadata=swa_metadata, **operands)

        owner._forward_decode = forward_decode
