"""Our attention implementations. Each derives from the stock one, which fills the cache and does prefill."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_dcp_group
from vllm.v1.attention.ops.dcp import cp_lse_ag_out_rs

from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.engines.session import Session
from mla_tune.routes import Geometry


class Decoding:
    session: Session
    geometry: Geometry
    stock: Any  # the layer's implementation as vLLM made it

    def attach(self, layer: Any, config: Any) -> None:
        """For a model that calls its kernel without going through the layer's implementation."""

    def _operands(self, layer: Any, q: Tensor) -> tuple[Tensor, dict[str, Any]]:
        operands = {"sm_scale": self.stock.scale, "cache_scale": layer._k_scale if self._has_scales else None}
        # The model rounded it. Its codes widen exactly, and its scale joins the softmax's.
        if q.element_size() == 1:
            q = q.to(layer.act_dtype)
            operands["sm_scale"] *= layer._q_scale_float
        return q, operands

    def _latent_operands(self, layer: Any, parts: tuple[Tensor, ...]) -> tuple[Tensor, dict[str, Any]]:
        q, operands = self._operands(layer, parts[0])
        operands["q_rope"] = parts[1].to(q.dtype) if len(parts) == 2 and layer.qk_rope_head_dim > 0 else None
        return q, operands

    def _attend_by_head(
        self, layer: Any, decoder: Decoder, step: DecodeStep, query: Tensor, kv_cache: Tensor, **more: Any
    ) -> Any:
        """`kv_cache` is [pages, kv_heads, page_size, K and V]."""
        keys, values = kv_cache.transpose(1, 2).tensor_split([self.geometry.qk_dim], dim=-1)
        q, operands = self._operands(layer, query)
        v_scale = layer._v_scale if self._has_scales else None
        return decoder.run(layer, step, q, keys, v_cache=values, v_scale=v_scale, **operands, **more)

    @property
    def _has_scales(self) -> bool:
        return self.geometry.kv_format in ("fp8", "fp8_fnuz")

    def _stock_wants_rounded(self, q: Tensor) -> bool:
        return self._has_scales and self.stock.supports_quant_query_input and q.element_size() > 1


class GqaDecoding(Decoding):
    def fused_output_quant_supported(self, quant_key: Any) -> bool:
        return False

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor | None,
        value: Tensor | None,
        kv_cache: Tensor,
        attn_metadata: Any,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("mla-tune writes no quantised output")
        if attn_metadata is None:  # vLLM is measuring memory.
            return output.fill_(0)
        split = attn_metadata.split
        tokens = split.tokens
        if split.step is not None:
            self._decode(layer, split, query[:tokens], kv_cache, output[:tokens])
        if split.rest is not None:
            q = query[tokens:]
            key, value = (None if rows is None else rows[tokens:] for rows in (key, value))
            if self._stock_wants_rounded(q) and layer.query_quant is not None:
                q = layer.query_quant(q.flatten(1), layer._q_scale)[0].view(q.shape)
            self.stock.forward(layer, q, key, value, kv_cache, split.rest, output[tokens:])
        return output

    def _decode(self, layer: Any, split: Any, q: Tensor, kv_cache: Tensor, out: Tensor) -> None:
        attend = functools.partial(self._attend_by_head, layer, split.decoders[self.geometry], split.step)
        if self.geometry.cp_size > 1:  # Each rank attends for the heads of all, to its own tokens.
            ranks = get_dcp_group()
            out.copy_(cp_lse_ag_out_rs(*attend(ranks.all_gather(q.contiguous(), dim=1), kv_cache), ranks))
        else:
            attend(q, kv_cache, out=out, sinks=self.stock.sinks.float() if self.geometry.sinks else None)


class MlaDecoding(Decoding):
    def decode_query_padded_num_heads(self, attn_metadata: Any) -> None:
        return None

    def forward_mha(
        self,
        q: Tensor,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        cache: Tensor,
        attn_metadata: Any,
        *more: Any,
        **options: Any,
    ) -> None:
        self.stock.forward_mha(q, kv_c_normed, k_pe, cache, attn_metadata.split.rest, *more, **options)

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, Tensor | None]:
        split, cache = attn_metadata.split, kv_c_and_k_pe_cache
        parts = q if isinstance(q, tuple) else (q,)
        if split.tokens == len(parts[0]):
            return self._decode(layer, split, parts, cache)
        theirs: Any = tuple(part[split.tokens :] for part in parts)
        if self._stock_wants_rounded(parts[0]):
            theirs = theirs if len(theirs) == 2 else theirs[0].tensor_split([layer.kv_lora_rank], dim=-1)
            theirs = (layer._decode_concat_quant_fp8_op(*theirs, layer._q_scale),)
        out, lse = self.stock.forward_mqa(theirs if len(theirs) == 2 else theirs[0], cache, split.rest, layer)
        if split.step is None:
            return out, lse
        ours, our_lse = self._decode(layer, split, tuple(part[: split.tokens] for part in parts), cache)
        return torch.cat((ours, out.to(ours.dtype))), None if our_lse is None else torch.cat((our_lse, lse))

    def _decode(
        self, layer: Any, split: Any, parts: tuple[Tensor, ...], cache: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """With several ranks the layer merges them, by a log-sum-exp in the stock kernel's base."""
        q, operands = self._latent_operands(layer, parts)
        out, lse = split.decoders[self.geometry].run(layer, split.step, q, cache, **operands)
        if self.geometry.cp_size <= 1:
            return out, None
        return out, lse if self.stock.lse_base_on_e else lse / math.log(2)


@functools.cache
def _derived(mixin: type, stock: type) -> type:
    return type(f"Tuned{stock.__name__}", (mixin, stock), {"__module__": __name__})


def taking_over(stock: Any, mixin: type, session: Session, geometry: Geometry) -> Decoding:
    impl: Decoding = object.__new__(_derived(mixin, stock.__class__))
    # Our kernels read an fp8 cache with Q as it is, so only the rows for the stock kernel are rounded.
    vars(impl).update(
        vars(stock), stock=stock, session=session, geometry=geometry, supports_quant_query_input=False
    )
    return impl
