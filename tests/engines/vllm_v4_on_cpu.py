"""A stack of DeepSeek V4's attention layers. vLLM lays out their caches and makes their lists.

The rest of that model is CUDA code. Norms, rotations and compression are left out, since both sides of a
comparison would do them alike.
"""

import torch
from vllm import ModelRegistry
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

import mla_tune
import v4_on_cpu
import vllm_sparse_on_cpu


def serve():
    from vllm.models.deepseek_v4 import attention
    from vllm.models.deepseek_v4.nvidia import flashmla
    from vllm.v1.attention.backends.mla import sparse_swa

    ModelRegistry.register_model("DeepseekV4ForCausalLM", Stack)
    vllm_sparse_on_cpu.keep_the_indexers_step()
    torch.cuda.Event = lambda: None
    attention.build_deepseek_v4_rope = lambda *_, **__: None
    attention.SparseAttnIndexer.forward = _choose_keys
    sparse_swa.get_mla_metadata = lambda: (object(), None)
    flashmla.compute_fp8_einsum_recipe = lambda: (None, None)
    flashmla.flash_mla_with_kvcache = v4_on_cpu.attend_listed
    flashmla.DeepseekV4FlashMLAAttention._forward_prefill = lambda _layer, output, **_: output.zero_()


class Stack(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix=""):
        from vllm.models.deepseek_v4.nvidia.flashmla import DeepseekV4FlashMLAAttention

        super().__init__()
        config = vllm_config.model_config.hf_config
        tokens = vllm_config.scheduler_config.max_num_batched_tokens
        chosen = torch.zeros(tokens, config.index_topk, dtype=torch.int32)
        self.embedding = torch.nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = torch.nn.ModuleList(
            DeepseekV4FlashMLAAttention(vllm_config, f"model.layers.{index}.attn", chosen)
            for index in range(config.num_hidden_layers)
        )
        self.lm_head = ParallelLMHead(config.vocab_size, config.hidden_size)
        self._logits = LogitsProcessor(config.vocab_size)

    def embed_input_ids(self, input_ids):
        return self.embedding(input_ids)

    def forward(self, input_ids, positions, **_):
        hidden = v4_on_cpu.normalised(self.embed_input_ids(input_ids))
        if isinstance(steps := get_forward_context().attn_metadata, dict):
            for layer in self.layers:
                hidden = v4_on_cpu.with_heads_added(hidden, _attend(layer, hidden, positions, steps))
        return hidden

    def compute_logits(self, hidden):
        return self._logits(self.lm_head, hidden)


def _attend(layer, hidden, positions, steps):
    def store(rows, cache, kv_format):
        slots = steps[cache.prefix].slot_mapping
        mla_tune.pack_into(rows[: len(slots)].contiguous(), cache.kv_cache, kv_format, slots=slots)

    latent_q, kv = layer.fused_wqa_wkv(hidden)[0].split([layer.q_lora_rank, layer.head_dim], dim=-1)
    store(kv, layer.swa_cache_layer, "fp8_dsv4")
    if layer.compressor is not None:
        store(2 * kv.flip(1), layer, "fp8_dsv4")
    if (indexer := layer.indexer) is not None:
        store(kv[:, : indexer.head_dim], indexer.k_cache, "fp8_indexer")
        index_q = indexer.wq_b(latent_q)[0].view(len(hidden), indexer.n_head, -1).to(v4_on_cpu.FP8)
        indexer.indexer_op(hidden, index_q, None, hidden[:, : indexer.n_head].float())
    q, out = layer._alloc_attn_out(len(hidden), hidden).zero_(), layer._alloc_attn_out(len(hidden), hidden)
    q[:, : layer.n_local_heads] = layer.wq_b(latent_q).view(len(hidden), -1, layer.head_dim)
    layer.forward_mqa(q, kv, positions, out)
    return out[:, : layer.n_local_heads]


def _choose_keys(op, _hidden, q, _keys, weights):
    cache = op.k_cache
    return vllm_sparse_on_cpu.choose_keys(
        cache.prefix, cache.kv_cache, q, weights, op.topk_indices_buffer, cache.compress_ratio
    )
