"""A small random model of any causal language model family of Transformers."""

import copy
from typing import Any

import torch

VOCABULARY = 64
HEADS = 4

# Each replaces the field of its name, where a config has one. Heads of 64 suit every backend.
SIZES = {
    "vocab_size vocab_size_per_layer_input": VOCABULARY,
    "hidden_size d_model n_embd embed_dim": 256,
    "num_attention_heads n_head n_heads decoder_attention_heads encoder_attention_heads": HEADS,
    "swa_num_attention_heads": HEADS,
    "num_key_value_heads swa_num_key_value_heads num_global_key_value_heads": 2,
    "head_dim global_head_dim swa_head_dim v_head_dim swa_v_head_dim index_head_dim kv_channels": 64,
    "qk_nope_head_dim qk_rope_head_dim rotary_dim kv_lora_rank q_lora_rank o_lora_rank": 32,
    "num_hidden_layers num_layers n_layer n_layers decoder_layers encoder_layers": 4,
    "intermediate_size ffn_dim decoder_ffn_dim encoder_ffn_dim ffn_hidden_size n_inner dff": 32,
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 32,
    "dense_intermediate_size intermediate_size_mlp expert_ffn_hidden_size": 32,
    "moe_shared_expert_intermediate_size hidden_size_per_layer_input": 32,
    # Every expert is chosen, since rounding would tip a choice among them.
    "num_experts num_local_experts n_routed_experts moe_num_experts num_experts_per_tok moe_k moe_topk": 2,
    "n_group topk_group first_k_dense_replace index_n_heads": 1,
    "sliding_window sliding_window_size attention_chunk_size": 8,
    "max_position_embeddings n_positions": 64,
    "linear_num_key_heads linear_num_value_heads": 2,
    "linear_key_head_dim linear_value_head_dim mamba_d_state mamba_chunk_size chunk_size": 16,
    "pad_token_id": 0,
    "bos_token_id eos_token_id decoder_start_token_id": 1,
    "mamba_n_heads n_mamba_heads mamba_num_heads": 8,
    "mamba_d_head mamba_head_dim": 64,
    "n_shared_experts num_expert_group attn_layer_offset": 1,
    "attn_layer_period num_experts_per_token linear_num_heads layer_group_size": 2,
    "shared_experts_intermediate_size linear_head_dim": 32,
    "attention_multiplier": 0.125,
    "num_codebooks": 1,
    "unpadded_vocab_size encoder_hash_byte_group_vocab": VOCABULARY,
    "is_decoder": True,
}
FIELDS = {name: value for names, value in SIZES.items() for name in names.split()}

LATENT = {"num_key_value_heads": HEADS, "head_dim": 32}

HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 2}
SHARED_KV = {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2}
ASSISTANT = {
    "backbone_hidden_size": 64,
    "text_config": {name: value for name, value in FIELDS.items() if name != "attention_chunk_size"}
    | SHARED_KV
    | {"num_kv_shared_layers": 4, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0},
}
ROPE = {"rope_type": "default", "rope_theta": 10000.0}

# What a config needs besides, to be valid at these sizes or to show its own kind of attention.
SPECIAL: dict[str, dict[str, Any]] = {
    "BambaConfig": {"attn_layer_indices": [1, 3]},
    "BltGlobalTransformerConfig": {"hidden_size": 512, "num_attention_heads": 8},
    "BltLocalDecoderConfig": {"hidden_size_global": 512},
    "BltLocalEncoderConfig": {"hidden_size_global": 512},
    "CohereCompassTextConfig": {"rope_parameters": {"full_attention": ROPE | {"mrope_section": [12, 12, 8]}}},
    "DbrxAttentionConfig": {"rope_theta": 10000.0, "clip_qkv": 8.0},
    "DoryConfig": {"n_input_layers": 1, "n_recurrent_layers": 2, "n_output_layers": 1, "sliding_window": 64},
    "Dots3NoteTextConfig": {"per_layer_config": {}, "head_dim": 64},
    "Dots3NoteConfig": {"vision_config": None, "audio_config": None},
    "FalconH1Config": {"mamba_d_ssm": 512},
    "Gemma3nTextConfig": SHARED_KV,
    "Gemma4AssistantConfig": ASSISTANT,
    "Gemma4UnifiedAssistantConfig": ASSISTANT,
    "Gemma4TextConfig": SHARED_KV,
    "Gemma4UnifiedTextConfig": SHARED_KV,
    "GraniteMoeHybridConfig": HYBRID,
    "KimiLinearConfig": HYBRID,
    "Kolibri1_1Config": {"index_num_heads": 1},
    "Lfm2MoeConfig": {"layer_types": ["conv", "full_attention"] * 2},
    "Mamba2Config": {"num_heads": 8},
    "MiniMaxM3VLTextConfig": {
        "layer_types": ["full_attention", "minimax_m3_sparse"] * 2,
        "index_n_heads": 2,
        "index_block_size": 4,
        "index_topk_blocks": 2,
    },
    "Qwen4ExpTextConfig": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 64,
        "indexer_budget": 8,
        "indexer_compress_ratio": 2,
    },
    "XmodConfig": {"default_language": "en_XX"},
    "Zamba2Config": {"layers_block_type": ["linear_attention", "hybrid"] * 2},
    "ZambaConfig": {"num_hidden_layers": 6},
    "ZayaConfig": {"num_experts_per_tok": 1},
}


def small_config(kind: Any) -> Any:
    special = copy.deepcopy(SPECIAL.get(kind.__name__, {}))
    if "text_config" in special:  # Its defaults are not valid.
        return kind(**special)
    default = kind()
    fields = default.to_dict()
    changes = {name: value for name, value in FIELDS.items() if name in fields}
    if "kv_lora_rank" in fields:
        changes |= {name: value for name, value in LATENT.items() if name in fields}
    for name in default.sub_configs:
        if name not in special and (part := getattr(default, name, None)) is not None:
            changes[name] = small_config(type(part))
    return kind(**(changes | special))


def small_model(kind: Any, device: str) -> Any:
    """Of that class, in fp16, with weights large enough that attention decides the result."""
    config = small_config(kind.config_class)
    options = {"attn_implementation": "eager", "dtype": torch.float16}
    with torch.device("meta"):  # A new family may have a large size under a new name.
        size = kind._from_config(config, **options).num_parameters()
    most = 4e8 if kind.__name__ == "Gemma3nForConditionalGeneration" else 6e7  # timm sizes its vision tower.
    assert size < most, f"{kind.__name__} has {size} parameters; add its sizes to SIZES or SPECIAL"
    model = kind._from_config(config, **options)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=module.in_features**-0.5)
    return model.to(device).eval()
