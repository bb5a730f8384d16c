"""Sparse layers and their indexers. The stock builder sees every step whole, and we add our part."""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.v1.attention.backend import max_decode_query_len

from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.engines.vllm import backend
from mla_tune.engines.vllm.impls import Decoding
from mla_tune.routes import Geometry

V32_MODULE = "vllm.models.deepseek_v32.attention"


class Ours(NamedTuple):
    """The sequences at the start of a step that decode or verify."""

    step: DecodeStep
    tokens: int
    decoder: Decoder


class Beside:
    """Stands before the stock builder of layers that have one geometry."""

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: Any, **options: Any
    ) -> None:
        parent: Any = super()
        parent.__init__(kv_cache_spec, layer_names, vllm_config, device, **options)
        context = vllm_config.compilation_config.static_forward_context
        self._our_layers = [context[name].impl for name in layer_names]
        self._most_new_tokens = max_decode_query_len(vllm_config)
        capacity = vllm_config.model_config.max_model_len
        [self._our_decoder] = backend.decoders_for(
            self._our_layers, kv_cache_spec, vllm_config, device, capacity
        ).values()

    def build(self, common_prefix_len: int, common_attn_metadata: Any, *more: Any, **options: Any) -> Any:
        parent: Any = super()
        common, impl = common_attn_metadata, self._our_layers[0]
        metadata = parent.build(common_prefix_len, common, *more, **options)
        metadata.mla_tune = ours = self._our_part(common, metadata, impl.geometry)
        if ours is not None:
            backend.announce(ours.step, common, [ours.decoder])
        if ours is None or metadata.num_prefills > 0:
            impl.session.passed["prefill"] += len(self._our_layers)
        return metadata

    def _our_part(self, common: Any, metadata: Any, geometry: Geometry) -> Ours | None:
        size, tokens = metadata.num_decodes, metadata.num_decode_tokens
        if size == 0 or (geometry.is_sparse and metadata.num_prefills > 0 and _prefills_on_lists(metadata)):
            return None
        step = backend.decode_step(common, size, tokens, geometry, self._most_new_tokens)
        return Ours(step, tokens, self._our_decoder) if self._our_decoder.holds(step) else None


def _prefills_on_lists(metadata: Any) -> bool:
    """The stock kernel then takes the whole step, since it cannot take the prefill alone."""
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
        out, _ = ours.decoder.run(layer, ours.step, rows, kv_c_and_k_pe_cache, indices=slots, **operands)
        return out, None


class BlockListDecoding(Decoding):
    def forward(self, layer: Any, query: Tensor, kv_cache: Tensor, output: Tensor) -> Tensor:
        steps = get_forward_context().attn_metadata
        ours = steps[layer.layer_name].mla_tune if isinstance(steps, dict) else None
        if ours is None:
            return self.stock.forward(layer, query, kv_cache, output)  # type: ignore[no-any-return]
        q, out = (rows[: ours.tokens].view(ours.tokens, self.geometry.heads, -1) for rows in (query, output))
        blocks = layer.topk_indices_buffer[: ours.tokens]
        self._attend_by_head(layer, ours.decoder, ours.step, q, kv_cache, out=out, blocks=blocks)
        with hidden_decodes(steps[layer.layer_name]):
            self.stock.forward(layer, query, kv_cache, output)
        return output


@functools.cache
def intercept_indexers() -> None:
    """The model calls a function, and has no object that we could replace."""
    module: Any = importlib.import_module(V32_MODULE)
    module.sparse_attn_indexer = functools.partial(_choose_keys, module.sparse_attn_indexer)


def _choose_keys(stock: Callable[..., Tensor], *arguments: Any, **options: Any) -> Tensor:
    _, name, cache, q, _, _, weights = arguments[:7]
    steps = get_forward_context().attn_metadata
    ours = getattr(steps[name], "mla_tune", None) if isinstance(steps, dict) else None
    if ours is None:
        return stock(*arguments, **options)
    with hidden_decodes(steps[name]):
        chosen = stock(*arguments, **options)
    rows = slice(ours.tokens)
    ours.decoder.run(
        name, ours.step, q[rows], cache, weights=weights[rows].to(torch.float32), out=chosen[rows]
    )
    return chosen
