"""Stands in for the CUDA kernels of SGLang's sparse models. The metadata and the caches are its own."""

import torch

import v4_on_cpu

FP8 = torch.float8_e4m3fn


def serve_v32():
    from sglang.srt.layers.attention.dsa.dsa_indexer import Indexer
    from sglang.srt.layers.attention.dsa_backend import DeepseekSparseAttnBackend

    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    Indexer.forward, Indexer._get_topk_paged = _index, _choose_slots
    DeepseekSparseAttnBackend._build_topk_v2_plan = lambda *_: None
    DeepseekSparseAttnBackend._forward_fa3 = _attend_listed


def _index(indexer, *, x, q_lora, positions, forward_batch, layer_id, **_):
    """Keys go to SGLang's cache by its own writer, and to a plain copy for the stand-in."""
    from sglang.srt.model_executor.forward_context import get_attn_backend, get_token_to_kv_pool

    pool, backend, slots = get_token_to_kv_pool(), get_attn_backend(), forward_batch.out_cache_loc
    keys = x[:, : indexer.head_dim].float()
    scales = keys.abs().amax(1, keepdim=True) / 448
    codes = (keys / scales).to(FP8)
    pool.set_index_k_scale_buffer(layer_id, slots, codes, scales)
    copy = vars(indexer).setdefault("keys", torch.zeros(pool.size + pool.page_size, indexer.head_dim))
    copy[slots] = codes.float() * scales
    if forward_batch.forward_mode.is_decode():
        q = indexer.wq_b(q_lora)[0].view(len(x), indexer.n_heads, -1).to(FP8)
        weights, metadata = (
            x[:, -indexer.n_heads :, None],
            backend.get_indexer_metadata(layer_id, forward_batch),
        )
        return indexer._get_topk_paged(forward_batch, layer_id, q, weights.float(), metadata)
    chosen = positions[:, None] - 2 * torch.arange(indexer.index_topk)  # every other token
    rows = backend.req_to_token[
        forward_batch.req_pool_indices.repeat_interleave(forward_batch.extend_seq_lens)
    ]
    return rows.gather(1, chosen.clamp(min=0)).masked_fill(chosen < 0, -1).int()


def _choose_slots(indexer, batch, _layer_id, q, weights, _metadata):
    from sglang.srt.model_executor.forward_context import get_attn_backend

    chosen = torch.full((len(q), indexer.index_topk), -1, dtype=torch.int32)
    for token, (request, length) in enumerate(zip(batch.req_pool_indices, batch.seq_lens, strict=True)):
        slots = get_attn_backend().req_to_token[request, :length]
        logits = weights[token, :, 0] @ (q[token].float() @ indexer.keys[slots].T).relu()
        best = slots[logits.topk(min(length, indexer.index_topk)).indices]
        chosen[token, : len(best)] = best
    return chosen


def _attend_listed(_backend, *, q_rope, q_nope, kv_cache, page_table, sm_scale, v_head_dim, **_):
    rows = kv_cache.flatten(0, -2)[page_table.clamp(min=0)].float()
    scores = torch.cat((q_nope, q_rope), -1).float() @ rows.mT * sm_scale
    weights = scores.masked_fill(page_table[:, None] < 0, -torch.inf).softmax(-1)
    return (weights.to(q_nope.dtype).float() @ rows[..., :v_head_dim]).to(q_nope.dtype)


def serve_minimax():
    from sglang.srt.layers.attention.minimax_sparse_ops import minimax_sparse as kernels
    from triton.runtime.autotuner import Autotuner

    Autotuner._bench = lambda *_, **__: [0, 0, 0]
    # Prefill takes the interpreter minutes. Without its attention, the cache is as good for a comparison.
    kernels.minimax_sparse_prefill = lambda q, *_, **__: (None, torch.zeros_like(q))
    kernels.flash_decode_with_topk_idx = _choose_blocks


def _choose_blocks(*, q, seq_lens, block_size, topk, **_):
    """Back from the new token's block, in steps that differ between the heads."""
    steps = torch.arange(1, q.shape[1] + 1)[:, None, None] * torch.arange(topk)
    return None, ((seq_lens[:, None] - 1) // block_size - steps).clamp(min=-1).int(), None


def serve_v4():
    """The model becomes a stack of attention layers on SGLang's backend, as in vllm_v4_on_cpu.py."""
    from sglang.srt.layers.attention import deepseek_v4_backend as v4
    from sglang.srt.models.deepseek_v4 import DeepseekV4ForCausalLM

    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    v4._create_flashmla_metadata = v4.create_paged_compressor_data = lambda *_, **__: None
    v4.DeepseekV4AttnBackend.init_forward_metadata_indexer = lambda *_, **__: None
    v4.DeepseekV4AttnBackend._flash_mla_with_kvcache = staticmethod(v4_on_cpu.attend_listed)
    DeepseekV4ForCausalLM.__init__, DeepseekV4ForCausalLM.forward = _create_stack, _run_stack
    DeepseekV4ForCausalLM.post_load_weights = lambda *_, **__: None


def _create_stack(model, config, **_):
    from sglang.srt.layers.logits_processor import LogitsProcessor
    from sglang.srt.layers.radix_attention import RadixAttention
    from sglang.srt.layers.vocab_parallel_embedding import ParallelLMHead

    torch.nn.Module.__init__(model)
    heads, dim, layers = config.num_attention_heads, config.head_dim, range(config.num_hidden_layers)
    model.config, model.embedding = config, torch.nn.Embedding(config.vocab_size, config.hidden_size)
    model.projections = torch.nn.ModuleList(
        torch.nn.Linear(config.hidden_size, (heads + 1) * dim, bias=False) for _ in layers
    )
    model.attentions = torch.nn.ModuleList(
        RadixAttention(heads, dim, dim**-0.5, 1, index) for index in layers
    )
    model.lm_head, model.logits = (
        ParallelLMHead(config.vocab_size, config.hidden_size),
        LogitsProcessor(config),
    )


def _run_stack(model, input_ids, positions, batch, **_):
    hidden = v4_on_cpu.normalised(model.embedding(input_ids))
    for project, layer in zip(model.projections, model.attentions, strict=True):
        out = _attend_v4(layer, project(hidden).view(len(hidden), -1, layer.head_dim), positions, batch)
        hidden = v4_on_cpu.with_heads_added(hidden, out[:, : layer.tp_q_head_num])
    return model.logits(input_ids, hidden, model.lm_head, batch)


def _attend_v4(layer, rows, positions, batch):
    from sglang.srt.model_executor.forward_context import get_attn_backend, get_token_to_kv_pool

    import mla_tune

    def store(latents, pages, page_size, slots):
        cache = pages[:, : 584 * page_size].unflatten(1, (page_size, 584))
        mla_tune.pack_into(latents.contiguous(), cache, "fp8_dsv4", slots=slots.long())

    backend, pool, index, kv = get_attn_backend(), get_token_to_kv_pool(), layer.layer_id, rows[:, -1]
    core, ratio = backend.forward_metadata.core_attn_metadata, pool.layer_mapping[index].compress_ratio
    window_slots = backend.get_swa_out_cache_loc(batch)
    store(kv, pool.get_swa_key_buffer_radix(index), pool.get_swa_key_page_size(), window_slots)
    if ratio:
        slots = getattr(core, f"c{ratio}_out_loc").masked_fill((positions + 1) % ratio != 0, -1)
        store(2 * kv.flip(1), pool.get_extra_key_buffer(index), pool.get_extra_key_page_size(index), slots)
    if not batch.forward_mode.is_decode():
        return torch.zeros_like(rows)
    if ratio == 4:  # The earliest entries stand for an indexer's choice.
        earliest = backend.req_to_token[batch.req_pool_indices, ::ratio][:, : backend.index_topk] // ratio
        core.c4_sparse_page_indices[:, : earliest.shape[1]] = earliest
    q = torch.nn.functional.pad(rows[:, :-1], (0, 0, 0, 64 - layer.tp_q_head_num))
    backend.softmax_scale = layer.scaling
    options = {"compress_ratio": ratio, "attn_sink": torch.linspace(0, 8, 64), "save_kv_cache": False}
    return backend.forward(q=q, k=kv, v=kv, layer=layer, forward_batch=batch, **options)
