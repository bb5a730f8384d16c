"""Mixins for vLLM's attention implementations, which stand before them and take their decode calls."""

import functools
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.forward_context import get_forward_context, is_forward_context_available

from mla_tune import _abi
from mla_tune._batch import Batch
from mla_tune._handle import Layer
from mla_tune._layouts import Cache
from mla_tune.engines import decline_if
from mla_tune.engines.hook import Hook, dtype_name
from mla_tune.routes import Geometry, Step

_FP8 = torch.float8_e4m3fn
_PREFILL = f"prefill: a sequence of the batch has more than {_abi.MLA_MAX_Q_LEN} new tokens"
_OWN_MASKS = ("mm_prefix_range_tensor", "mm_prefix_query_range_tensor", "rswa_prefix_lens")


class GqaDecoding:
    mla_tune_hook: Hook

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Any,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Any:
        arguments = (layer, query, key, value, kv_cache, attn_metadata, output)
        stock = functools.partial(super().forward, *arguments, output_scale, output_block_scale)  # type: ignore[misc]
        if attn_metadata is None:  # vLLM is measuring memory.
            return stock()

        def ours() -> Tensor:
            decline_if(output_scale is not None or output_block_scale is not None, "a quantised output")
            _decode_gqa(self, layer, query, kv_cache, attn_metadata, output)
            return output

        return self.mla_tune_hook.serve(ours, stock)


class MlaDecoding:
    mla_tune_hook: Hook

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> Any:
        arguments = (q, kv_c_and_k_pe_cache, attn_metadata, layer)
        stock = functools.partial(super().forward_mqa, *arguments)  # type: ignore[misc]
        return self.mla_tune_hook.serve(functools.partial(_decode_mla, self, *arguments), stock)


def _decode_gqa(impl: Any, layer: Any, query: Tensor, pool: Tensor, metadata: Any, output: Tensor) -> None:
    decline_if(metadata.max_query_len > _abi.MLA_MAX_Q_LEN, _PREFILL)
    decline_if(impl.attn_type != "decoder", "attention that is not a decoder's own")
    decline_if(impl.alibi_slopes is not None, "ALiBi")
    decline_if(impl.sinks is not None, "attention sinks")
    chunked = getattr(impl, "chunk_lookback", -1) != -1
    decline_if(
        chunked or any(getattr(metadata, mask, None) is not None for mask in _OWN_MASKS), "a special mask"
    )
    dim = impl.head_size
    known = pool.dim() == 4 and pool.shape[1] == impl.num_kv_heads and pool.shape[3] == 2 * dim
    decline_if(not known, "a cache that is not [blocks, kv_heads, block_size, 2 x head_size]")
    kv_format = _checked_format(impl, metadata, pool, output.dtype)
    geometry = Geometry.gqa(
        heads=impl.num_heads,
        kv_heads=impl.num_kv_heads,
        head_dim=dim,
        kv_format=kv_format,
        q_dtype=dtype_name(output.dtype),
        page_size=pool.shape[2],
        window=impl.sliding_window[0] + 1,  # vLLM counts the tokens before the query's own, and -1 is none.
        soft_cap=impl.logits_soft_cap,
    )
    keys, values = pool.transpose(1, 2).split(dim, dim=-1)  # type: ignore[no-untyped-call]
    cache = Cache(keys, _scale(layer._k_scale, kv_format), values, _scale(layer._v_scale, kv_format))
    tokens = metadata.num_actual_tokens
    q, sm_scale = _widened(impl, layer, query[:tokens], output.dtype)
    batch = Batch(metadata.block_table, metadata.seq_lens, qo_indptr=metadata.query_start_loc)
    out = output[:tokens].view(tokens, impl.num_heads, dim)
    _attend(impl, geometry, Layer(q, None, cache, sm_scale), metadata, batch, metadata.max_query_len, out)


def _decode_mla(
    impl: Any, query: Tensor | tuple[Tensor, Tensor], pool: Tensor, metadata: Any, layer: Any
) -> tuple[Tensor, Tensor]:
    decode = metadata.decode
    q, q_rope = query if isinstance(query, tuple) else (query, None)
    qo_indptr = getattr(decode, "query_start_loc", None)
    if qo_indptr is None:
        q_len, rest = divmod(len(q), max(len(decode.seq_lens), 1))
        decline_if(rest != 0, "sequences that differ in their new tokens, without query_start_loc")
    else:
        q_len = decode.max_query_len
    decline_if(q_len > _abi.MLA_MAX_Q_LEN, _PREFILL)
    qk_dim = impl.kv_lora_rank + impl.qk_rope_head_dim
    decline_if(pool.dim() != 3 or pool.shape[2] != qk_dim, "a cache that is not [blocks, block_size, latent]")
    dtype = torch.bfloat16 if q.dtype == _FP8 else q.dtype  # as FlashMLA's output is
    kv_format = _checked_format(impl, metadata, pool, dtype)
    geometry = Geometry(
        heads=q.shape[1],
        qk_dim=qk_dim,
        v_dim=impl.kv_lora_rank,
        kv_format=kv_format,
        q_dtype=dtype_name(dtype),
        page_size=pool.shape[1],
        window=getattr(impl, "decode_sliding_window", None) or 0,
    )
    q, sm_scale = _widened(impl, layer, q, dtype)
    q_rope = None if q_rope is None or impl.qk_rope_head_dim == 0 else q_rope.to(dtype)
    tensors = Layer(q, q_rope, Cache(pool, _scale(layer._k_scale, kv_format)), sm_scale)
    return _attend(
        impl, geometry, tensors, metadata, Batch(decode.block_table, decode.seq_lens, None, qo_indptr), q_len
    )


def _checked_format(impl: Any, metadata: Any, pool: Tensor, dtype: torch.dtype) -> str:
    decline_if(metadata.causal is not True, "attention that is not causal")
    decline_if(impl.dcp_world_size > 1 or impl.pcp_world_size > 1, "context parallelism")
    # Which path a sequence took would depend on whether a batch mate is in prefill.
    decline_if(envs.VLLM_BATCH_INVARIANT, "VLLM_BATCH_INVARIANT is set")
    if impl.kv_cache_dtype in ("fp8", "fp8_e4m3"):
        decline_if(torch.version.hip, "an fp8 cache on ROCm, whose kind of fp8 depends on the GPU")
        return "fp8"
    plain = impl.kv_cache_dtype in ("auto", "float16", "bfloat16") and pool.dtype == dtype
    decline_if(not plain, f"a cache of {impl.kv_cache_dtype} under a model in {dtype}")
    return dtype_name(dtype)


def _scale(scale: Tensor, kv_format: str) -> Tensor | None:
    if kv_format != "fp8":
        return None
    decline_if(scale.numel() != 1, "fp8 scales for each head")
    return scale


def _widened(impl: Any, layer: Any, q: Tensor, dtype: torch.dtype) -> tuple[Tensor, float]:
    """vLLM may have rounded Q to fp8. Its codes widen exactly, and its scale joins the softmax's."""
    if q.dtype != _FP8:
        return q, impl.scale
    _scale(layer._q_scale, "fp8")
    return q.to(dtype), impl.scale * layer._q_scale_float


def _attend(
    impl: Any,
    geometry: Geometry,
    layer: Layer,
    metadata: Any,
    batch: Batch,
    q_len: int,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    assert batch.kv_lens is not None
    size = len(batch.kv_lens)
    # No hints of length, so that eager steps and graphs take the same route: the one for any length.
    step = Step(size, max(q_len, 1), batch.table_capacity(geometry.page_size))
    # Draft models keep their metadata over several forward passes.
    sources = (metadata, get_forward_context() if is_forward_context_available() else None)
    hook: Hook = impl.mla_tune_hook

    def describe_step() -> tuple[Step, Batch]:
        return step, batch._replace(page_ids=batch.page_ids[:size])

    return hook.attend(geometry, impl, layer, sources, step, describe_step, out)
