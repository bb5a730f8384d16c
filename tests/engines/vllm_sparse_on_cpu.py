"""Stands in for the CUDA kernels of vLLM's sparse models. The metadata and Triton kernels are its own."""

import sys
import types

import torch

FP8 = torch.float8_e4m3fn


def serve_deepseek_v32():
    from vllm import ModelRegistry
    from vllm.v1.attention.backends import fa_utils

    fa_utils.flash_attn_supports_mla = lambda: True
    for name in ("vllm.vllm_flash_attn", "vllm.vllm_flash_attn.flash_attn_interface"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].flash_attn_varlen_func = _attend_listed
    from vllm.models.deepseek_v32 import attention
    from vllm.models.deepseek_v32.nvidia.model import DeepseekV32ForCausalLM

    ModelRegistry.register_model("DeepseekV32ForCausalLM", DeepseekV32ForCausalLM)
    attention.sparse_attn_indexer = lambda *given, **_: choose_keys(*given[1:4], given[6], given[13])
    keep_the_indexers_step()


def keep_the_indexers_step():
    from vllm.v1.attention.backends.mla import indexer

    torch.cuda.is_current_stream_capturing = lambda: False
    build = indexer.DeepseekV32IndexerMetadataBuilder.build

    def build_keeping_the_step(builder, prefix, common, *more, **options):
        metadata = build(builder, prefix, common, *more, **options)
        metadata.step, metadata.all_decodes = common, metadata.num_decodes
        return metadata

    indexer.DeepseekV32IndexerMetadataBuilder.build = build_keeping_the_step


def _attend_listed(*, q, k, v, q_v, seqused_k, block_table, softmax_scale, **_):
    out = torch.zeros_like(q_v)
    for token, (slots, count) in enumerate(zip(block_table, seqused_k, strict=True)):
        ropes, latents = (side[slots[:count], 0, 0].float() for side in (k, v))
        scores = (q[token].float() @ ropes.T + q_v[token].float() @ latents.T) * softmax_scale
        weights = scores.softmax(-1)
        out[token] = weights.to(q.dtype).float() @ latents
    return out


def choose_keys(name, cache, q, weights, chosen, compress=1):
    from vllm.forward_context import get_forward_context

    steps = get_forward_context().attn_metadata
    if not isinstance(steps, dict):
        return chosen
    metadata, step = steps[name], steps[name].step
    starts = step.query_start_loc_cpu.tolist()
    for sequence in range(0 if metadata.num_decodes else metadata.all_decodes, step.num_reqs):
        codes, scales = cache.flatten(1)[step.block_table_tensor[sequence]].split(128 * cache.shape[1], dim=1)
        keys, scales = codes.reshape(-1, 128).view(FP8).float(), scales.reshape(-1).view(torch.float32)
        for token in range(starts[sequence], starts[sequence + 1]):
            seen = (int(step.seq_lens[sequence]) - starts[sequence + 1] + token + 1) // compress
            logits = weights[token].float() @ (q[token].float() @ keys[:seen].T).relu() * scales[:seen]
            best = logits.topk(min(seen, chosen.shape[1])).indices
            chosen[token], chosen[token, : len(best)] = -1, best
    return chosen


def serve_minimax_m3():
    from triton.runtime.autotuner import Autotuner
    from vllm import _custom_ops
    from vllm.models.minimax_m3.common import indexer, sparse_attention
    from vllm.models.minimax_m3.nvidia import model

    Autotuner._bench = lambda *_, **__: [0, 0, 0]
    # Prefill takes the interpreter minutes. Without its attention, the cache is as good for a comparison.
    indexer.minimax_m3_index_score = indexer.minimax_m3_index_topk = lambda *_, **__: None
    sparse_attention.minimax_m3_sparse_attn = lambda *operands, **_: operands[10].zero_()
    # These import CUTLASS.
    model.MiniMAXGemmaRMSNorm.forward = _normalise
    model.MiniMaxM3MLP.__init__ = lambda mlp, *_, **__: torch.nn.Module.__init__(mlp)
    model.MiniMaxM3DecoderLayer.ffn_all_reduce_deferred = False
    model.MiniMaxM3MLP.forward = lambda _mlp, hidden: torch.zeros_like(hidden)
    _custom_ops.fused_minimax_m3_qknorm_rope_kv_insert = _store_unrotated


def _normalise(_norm, hidden, residual=None, **_):
    whole = hidden if residual is None else hidden + residual
    normalised = torch.nn.functional.rms_norm(whole, whole.shape[-1:])
    return normalised if residual is None else (normalised, whole)


def _store_unrotated(qkv, *given, **_):
    """Norms and rotations are left out, since both sides of a comparison would do them alike."""
    slots, index_slots, cache, index_cache, page_size, q, index_q = given[11:18]
    width = cache.shape[1] * cache.shape[3] // 2
    sizes = [q.shape[1], width, width, index_q.shape[1], index_cache.shape[-1]]
    q[:], keys, values, index_q[:], index_keys = qkv.split(sizes, dim=1)
    rows = torch.cat([side.unflatten(1, (cache.shape[1], -1)) for side in (keys, values)], dim=-1)
    cache[slots // page_size, :, slots % page_size] = rows[: len(slots)]
    index_cache.view(-1, sizes[-1])[index_slots] = index_keys[: len(index_slots)].to(index_cache.dtype)
