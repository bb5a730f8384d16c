"""Our attention implementations. Each derives from the stock one, which fills the cache and does prefill."""

import functools
from typing import Any

import torch
from torch import Tensor

from mla_tune.engines.session import Session
from mla_tune.routes import Geometry


class Decoding:
    session: Session
    geometry: Geometry
    stock: Any  # the layer's implementation as vLLM made it

    def _operands(self, layer: Any, q: Tensor) -> tuple[Tensor, dict[str, Any]]:
        fp8 = self.geometry.kv_format.startswith("fp8")
        operands = {"sm_scale": self.stock.scale, "cache_scale": layer._k_scale if fp8 else None}
        if (
            q.element_size() == 1
        ):  # The model rounded it. Its codes widen exactly, and its scale joins the softmax's.
            q = q.to(layer.act_dtype)
            operands["sm_scale"] *= layer._q_scale_float
        return q, operands

    def _stock_wants_rounded(self, q: Tensor) -> bool:
        fp8 = self.geometry.kv_format.startswith("fp8")
        return fp8 and self.stock.supports_quant_query_input and q.element_size() > 1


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
            keys, values = kv_cache.transpose(1, 2).chunk(
                2, dim=-1
            )  # from [pages, kv_heads, page_size, K and V]
            q, operands = self._operands(layer, query[:tokens])
            v_scale = None if operands["cache_scale"] is None else layer._v_scale
            if self.geometry.sinks:
                operands["sinks"] = self.stock.sinks.float()
            split.decoders[self.geometry].run(
                layer, split.step, q, keys, v_cache=values, v_scale=v_scale, out=output[:tokens], **operands
            )
        if split.rest is not None:
            q = query[tokens:]
            key, value = (None if rows is None else rows[tokens:] for rows in (key, value))
            if self._stock_wants_rounded(q) and layer.query_quant is not None:
                q = layer.query_quant(q.flatten(1), layer._q_scale)[0].view(q.shape)
            self.stock.forward(layer, q, key, value, kv_cache, split.rest, output[tokens:])
        return output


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
    ) -> tuple[Tensor, None]:
        split, cache = attn_metadata.split, kv_c_and_k_pe_cache
        parts = q if isinstance(q, tuple) else (q,)
        if split.tokens == len(parts[0]):
            return self._decode(layer, split, parts, cache), None
        theirs: Any = tuple(part[split.tokens :] for part in parts)
        if self._stock_wants_rounded(parts[0]):
            theirs = theirs if len(theirs) == 2 else theirs[0].tensor_split([layer.kv_lora_rank], dim=-1)
            theirs = (layer._decode_concat_quant_fp8_op(*theirs, layer._q_scale),)
        out, _ = self.stock.forward_mqa(theirs if len(theirs) == 2 else theirs[0], cache, split.rest, layer)
        if split.step is None:
            return out, None
        ours = self._decode(layer, split, tuple(part[: split.tokens] for part in parts), cache)
        return torch.cat((ours, out.to(ours.dtype))), None

    def _decode(self, layer: Any, split: Any, parts: tuple[Tensor, ...], cache: Tensor) -> Tensor:
        q, operands = self._operands(layer, parts[0])
        q_rope = parts[1].to(q.dtype) if len(parts) == 2 and layer.qk_rope_head_dim > 0 else None
        out: Tensor = split.decoders[self.geometry].run(
            layer, split.step, q, cache, q_rope=q_rope, **operands
        )
        return out


@functools.cache
def _derived(mixin: type, stock: type) -> type:
    return type(f"Tuned{stock.__name__}", (mixin, stock), {"__module__": __name__})


def taking_over(stock: Any, session: Session, geometry: Geometry) -> Decoding:
    impl: Decoding = object.__new__(
        _derived(MlaDecoding if geometry.op == "mla" else GqaDecoding, stock.__class__)
    )
    # Our kernels read an fp8 cache with Q as it is, so only the rows for the stock kernel are rounded.
    vars(impl).update(
        vars(stock), stock=stock, session=session, geometry=geometry, supports_quant_query_input=False
    )
    return impl
