"""Our backend and its metadata builder.

vLLM puts the sequences that decode or verify first in a step. The builder cuts the step after them, and
the stock builder sees the rest as a step of its own.
"""

import dataclasses
import functools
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
        self._decoders: dict[Geometry, Decoder] = {}
        for name in layer_names:
            impl = vllm_config.compilation_config.static_forward_context[name].impl
            impl.geometry = dataclasses.replace(impl.geometry, page_size=kv_cache_spec.block_size)
            self._session = impl.session
            if impl.geometry not in self._decoders:
                self._decoders[impl.geometry] = Decoder(
                    impl.session,
                    impl.geometry,
                    device,
                    max_batch=vllm_config.scheduler_config.max_num_seqs,
                    max_q_len=self.reorder_batch_threshold,
                    kv_capacity=block_table_width * kv_cache_spec.block_size,
                )

    @classmethod
    def get_cudagraph_support(cls, vllm_config: Any, kv_cache_spec: Any) -> Any:
        """A mixed step's cut moves from step to step, so only steps that are all ours are captured whole."""
        uniform = AttentionCGSupport.UNIFORM_BATCH
        if cls.stock_backend.is_mla():
            return uniform
        # A draft's steps that are not causal are the stock backend's, also in a graph.
        stock = cls.stock_backend.get_builder_cls().get_cudagraph_support(vllm_config, kv_cache_spec)
        return min(uniform, stock, key=lambda support: support.value)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        common = common_attn_metadata
        split = self._split(common, lambda rest: self._stock.build(0, rest, fast_build))
        if (step := split.step) is not None:
            on_host = common.seq_lens_cpu_upper_bound
            lengths = common.seq_lens if on_host is None else on_host
            for decoder in self._decoders.values():
                decoder.announce(step, lambda: lengths[: step.size].tolist())
        if split.rest is not None:
            reason = "prefill" if common.causal is True else "attention that is not causal"
            self._session.passed[reason] += len(self.layer_names)
        return self._metadata(common, split)

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> Any:
        split = self._split(common_attn_metadata, self._stock.build_for_cudagraph_capture)
        return self._metadata(common_attn_metadata, split)

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        if metadata.split.rest is not None:
            self._stock.update_draft_decode_metadata(metadata.split.rest)

    def _split(self, common: Any, build_rest: Any) -> Split:
        starts = common.query_start_loc_cpu.numpy()
        new_tokens = np.diff(starts)
        prefills = np.flatnonzero(new_tokens > self.reorder_batch_threshold)
        if common.causal is not True or (len(prefills) > 0 and prefills[0] == 0):
            return Split(None, 0, self._decoders, build_rest(common))
        if len(prefills) == 0:  # In a graph both counts include the padding.
            size, tokens, rest = common.num_reqs, common.num_actual_tokens, None
        else:
            size, tokens = int(prefills[0]), int(starts[prefills[0]])
            rest = build_rest(_after(common, size, tokens))
        q_len = max(int(new_tokens[:size].max()), 1)
        indices = {"kv_lens": common.seq_lens[:size], "block_table": common.block_table_tensor[:size]}
        # A graph pads with empty sequences of q_len rows each, so it needs no offsets. Nor do its replays.
        if tokens != size * q_len or np.any(
            starts[:size] != np.minimum(np.arange(size) * q_len, starts[size])
        ):
            indices["qo_indptr"] = common.query_start_loc[: size + 1]
        return Split(DecodeStep(size, q_len, indices), tokens, self._decoders, rest)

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
                common.block_table_tensor[:decodes], common.seq_lens[:decodes], None
            ),
            **shared,
        )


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
    )


class Backend:
    """Stands before a stock backend. It keeps that one's name, by which models know the cache's layout."""

    builder: ClassVar[type[Builder]]

    @classmethod
    def get_builder_cls(cls) -> type[Builder]:
        return cls.builder


@functools.cache
def around(stock: Any) -> Any:
    builder = type(f"Tuned{stock.get_builder_cls().__name__}", (Builder,), {"stock_backend": stock})
    return type(f"Tuned{stock.__name__}", (Backend, stock), {"__module__": __name__, "builder": builder})
