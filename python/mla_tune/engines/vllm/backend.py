"""Our backend and its metadata builder.

vLLM puts the sequences that decode or verify first in a step. The builder cuts the step after them, and
the stock builder sees the rest as a step of its own.
"""

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from vllm.model_executor.layers.attention.mla_attention import MLACommonDecodeMetadata, MLACommonMetadata
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionMetadataBuilder,
    CommonAttentionMetadata,
    max_decode_query_len,
)

from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.routes import Geometry

# What the builder reads of a step.
COMMON_FIELDS = (
    "query_start_loc",
    "query_start_loc_cpu",
    "seq_lens",
    "seq_lens_cpu_upper_bound",
    "num_reqs",
    "num_actual_tokens",
    "max_query_len",
    "max_seq_len",
    "block_table_tensor",
    "slot_mapping",
    "causal",
    "is_prefilling",
    "dcp_local_seq_lens",
    "dcp_local_seq_lens_cpu_upper_bound",
)


@dataclass
class Split:
    step: DecodeStep | None
    tokens: int  # of `step`
    decoders: dict[Geometry, Decoder]
    rest: Any  # the stock backend's metadata for the other sequences, or None


@dataclass
class GqaMetadata:
    """Some models read these fields, which every stock backend has."""

    num_actual_tokens: int
    max_query_len: int
    query_start_loc: Tensor
    max_seq_len: int
    seq_lens: Tensor
    block_table: Tensor
    slot_mapping: Tensor
    split: Split


@dataclass(kw_only=True)
class MlaMetadata(MLACommonMetadata):  # type: ignore[misc]
    split: Split


class Builder(AttentionMetadataBuilder):  # type: ignore[misc]
    stock_backend: ClassVar[Any]
    requires_block_table_width = True

    def __init__(
        self,
        kv_cache_spec: Any,
        layer_names: list[str],
        vllm_config: Any,
        device: torch.device,
        block_table_width: int,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        stock = self.stock_backend.get_builder_cls()
        width = {"block_table_width": block_table_width} if stock.requires_block_table_width else {}
        self._stock = stock(kv_cache_spec, layer_names, vllm_config, device, **width)
        self._is_mla = self.stock_backend.is_mla()
        self.reorder_batch_threshold = max_decode_query_len(vllm_config)
        # Our steps hold only vLLM's own buffers, so a draft's next step needs no new metadata.
        self.supports_draft_decode_metadata_update = (
            self._is_mla or self._stock.supports_draft_decode_metadata_update
        )
        context = vllm_config.compilation_config.static_forward_context
        layers = [context[name].impl for name in layer_names]
        self._make_decoders = functools.partial(
            decoders_for,
            layers,
            kv_cache_spec,
            vllm_config,
            device,
            block_table_width * kv_cache_spec.block_size,
        )
        self._decoders = {True: self._make_decoders()}  # by whether a step is causal
        self._session, self._geometry = layers[0].session, layers[0].geometry
        # Without a causal mask, vLLM's windows reach both ways.
        self._takes_non_causal = not any(layer.geometry.window or layer.geometry.chunk for layer in layers)

    @classmethod
    def get_cudagraph_support(cls, vllm_config: Any, kv_cache_spec: Any) -> Any:
        """A mixed step's cut moves from step to step, so only steps that are all ours are captured whole."""
        uniform = AttentionCGSupport.UNIFORM_BATCH
        if cls.stock_backend.is_mla():
            return uniform
        # Steps with a mask of their own are the stock backend's, also in a graph.
        stock = cls.stock_backend.get_builder_cls().get_cudagraph_support(vllm_config, kv_cache_spec)
        return min(uniform, stock, key=lambda support: support.value)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        common = common_attn_metadata
        split = self._split(common, lambda rest: self._stock.build(0, rest, fast_build))
        if split.step is not None:
            announce(split.step, common, split.decoders.values())
        if split.rest is not None:
            reason = "prefill" if self._takes_mask_of(common) else "a mask of the step's own"
            self._session.passed[reason] += len(self.layer_names)
        return self._metadata(common, split)

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Any:
        split = self._split(common_attn_metadata, self._stock.build_for_cudagraph_capture)
        return self._metadata(common_attn_metadata, split)

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        if metadata.split.rest is not None:
            self._stock.update_draft_decode_metadata(metadata.split.rest)

    def _takes_mask_of(self, common: Any) -> bool:
        return common.causal is True or (common.causal is False and self._takes_non_causal)

    def _split(self, common: Any, build_rest: Any) -> Split:
        starts = common.query_start_loc_cpu.numpy()
        prefills = np.flatnonzero(np.diff(starts) > self.reorder_batch_threshold)
        if not self._takes_mask_of(common) or (len(prefills) > 0 and prefills[0] == 0):
            return Split(None, 0, {}, build_rest(common))
        if len(prefills) == 0:  # In a graph both counts include the padding.
            size, tokens, rest = common.num_reqs, common.num_actual_tokens, None
        else:
            size, tokens = int(prefills[0]), int(starts[prefills[0]])
            rest = build_rest(_after(common, size, tokens))
        if common.causal not in self._decoders:
            self._decoders[common.causal] = self._make_decoders(common.causal)
        step = decode_step(common, size, tokens, self._geometry, self.reorder_batch_threshold)
        return Split(step, tokens, self._decoders[common.causal], rest)

    def _metadata(self, common: Any, split: Split) -> Any:
        shared = {
            "num_actual_tokens": common.num_actual_tokens,
            "max_query_len": common.max_query_len,
            "query_start_loc": common.query_start_loc,
            "max_seq_len": common.max_seq_len,
            "slot_mapping": common.slot_mapping,
            "split": split,
        }
        if not self._is_mla:
            return GqaMetadata(seq_lens=common.seq_lens, block_table=common.block_table_tensor, **shared)
        # Some stock backends run short prefills on the latent too. The layer counts those as decodes.
        rest = split.rest
        prefills = 0 if rest is None else rest.num_prefills
        decodes = common.num_reqs - prefills
        return MlaMetadata(
            num_reqs=common.num_reqs,
            num_decodes=decodes,
            num_decode_tokens=split.tokens + (0 if rest is None else rest.num_decode_tokens),
            num_prefills=prefills,
            prefill=None if rest is None else rest.prefill,
            decode=MLACommonDecodeMetadata(
                common.block_table_tensor[:decodes], _own_lengths(common, self._geometry)[:decodes], None
            ),
            **shared,
        )


def decoders_for(
    layers: list[Any],
    kv_cache_spec: Any,
    config: Any,
    device: torch.device,
    kv_capacity: int,
    causal: bool = True,
) -> dict[Geometry, Decoder]:
    """By the geometries of these implementations, whose page size is settled only now."""
    decoders, limits = {}, config.scheduler_config
    for impl in layers:
        page_size = kv_cache_spec.block_size // impl.geometry.tokens_per_row
        impl.geometry = dataclasses.replace(impl.geometry, page_size=page_size)
        if impl.geometry not in decoders:
            decoders[impl.geometry] = Decoder(
                impl.session,
                dataclasses.replace(impl.geometry, causal=causal),
                device,
                max_batch=limits.max_num_batched_tokens if impl.geometry.is_sparse else limits.max_num_seqs,
                max_q_len=max_decode_query_len(config),
                kv_capacity=kv_capacity,
            )
    return decoders


def decode_step(common: Any, size: int, tokens: int, geometry: Geometry, most_new_tokens: int) -> DecodeStep:
    """Of a step's first `size` sequences."""
    starts = common.query_start_loc_cpu.numpy()[: size + 1]
    q_len = max(int(np.diff(starts).max()), 1)
    # A graph pads with empty sequences of q_len rows each, so it needs no offsets. Nor do its replays.
    is_ragged = tokens != size * q_len or np.any(
        starts[:-1] != np.minimum(np.arange(size) * q_len, starts[-1])
    )
    if geometry.is_sparse:  # Each token has its own list, so it can stand as a sequence.
        size, q_len = (tokens, 1) if is_ragged or q_len > most_new_tokens else (size, q_len)
        return DecodeStep(size, q_len, {"batch": size})
    indices = {
        "kv_lens": _own_lengths(common, geometry)[:size],
        "block_table": common.block_table_tensor[:size],
    }
    if geometry.cp_size > 1:
        indices["global_lens"] = common.seq_lens[:size]
    if is_ragged:
        indices["qo_indptr"] = common.query_start_loc[: size + 1]
    return DecodeStep(size, q_len, indices)


def announce(step: DecodeStep, common: Any, decoders: Iterable[Decoder]) -> None:
    def read_lengths() -> list[int]:
        is_shared = "global_lens" in step.indices
        known = common.dcp_local_seq_lens_cpu_upper_bound if is_shared else common.seq_lens_cpu_upper_bound
        lengths = step.indices.get("kv_lens", common.seq_lens) if known is None else known
        return list(lengths[: step.size].tolist())

    for decoder in decoders:
        decoder.announce(step, read_lengths)


def _own_lengths(common: Any, geometry: Geometry) -> Any:
    return common.dcp_local_seq_lens if geometry.cp_size > 1 else common.seq_lens


def _after(common: Any, size: int, tokens: int) -> Any:
    """The step without its first `size` sequences."""

    def later(values: Tensor | None) -> Tensor | None:
        return None if values is None else values[size:]

    return CommonAttentionMetadata(
        query_start_loc=common.query_start_loc[size:] - tokens,
        query_start_loc_cpu=common.query_start_loc_cpu[size:] - tokens,
        # Triton would compile again for an address that is not aligned.
        seq_lens=common.seq_lens[size:].clone(),
        seq_lens_cpu_upper_bound=later(common.seq_lens_cpu_upper_bound),
        num_reqs=common.num_reqs - size,
        num_actual_tokens=common.num_actual_tokens - tokens,
        max_query_len=common.max_query_len,
        max_seq_len=common.max_seq_len,
        block_table_tensor=common.block_table_tensor[size:],
        slot_mapping=common.slot_mapping[tokens:],
        is_prefilling=later(common.is_prefilling),
        causal=common.causal,
        dcp_local_seq_lens=later(common.dcp_local_seq_lens),
        dcp_local_seq_lens_cpu_upper_bound=later(common.dcp_local_seq_lens_cpu_upper_bound),
    )


class Backend:
    """Stands before a stock backend. It keeps that one's name, by which models know the cache's layout."""

    builder: ClassVar[type]

    @classmethod
    def get_builder_cls(cls) -> type:
        return cls.builder


def with_builder(stock: Any, builder: type) -> Any:
    return type(f"Tuned{stock.__name__}", (Backend, stock), {"__module__": __name__, "builder": builder})


@functools.cache
def around(stock: Any) -> Any:
    builder = type(f"Tuned{stock.get_builder_cls().__name__}", (Builder,), {"stock_backend": stock})
    return with_builder(stock, builder)
