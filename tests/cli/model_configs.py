"""The fields of some public models' config.json that bear on attention."""

DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "hidden_size": 7168,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "max_position_embeddings": 163840,
    "rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1.0, "mscale_all_dim": 1.0},
}
DEEPSEEK_V2_LITE = DEEPSEEK_V3 | {
    "model_type": "deepseek_v2",
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "rope_scaling": {"type": "yarn", "factor": 40, "mscale": 0.707, "mscale_all_dim": 0.707},
}
KIMI_K2 = DEEPSEEK_V3 | {
    "model_type": "kimi_k2",
    "num_attention_heads": 64,
    "rope_scaling": None,
    "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "mscale_all_dim": 1.0},
}
GLM_4_7_FLASH = DEEPSEEK_V3 | {
    "model_type": "glm4_moe_lite",
    "num_attention_heads": 20,
    "head_dim": 64,
    "qk_nope_head_dim": 192,
    "rope_scaling": None,
}
MINICPM3 = {
    "model_type": "minicpm3",
    "num_attention_heads": 40,
    "kv_lora_rank": 256,
    "qk_nope_head_dim": 64,
    "qk_rope_head_dim": 32,
    "rope_scaling": {"type": "longrope", "long_factor": [1.06, 1.12]},
}
LLAMA_8B = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "hidden_size": 4096,
    "rope_scaling": {"rope_type": "llama3", "factor": 8.0},
}
LLAMA_70B = LLAMA_8B | {"num_hidden_layers": 80, "num_attention_heads": 64, "hidden_size": 8192}
QWEN3_32B = {
    "model_type": "qwen3",
    "num_hidden_layers": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "hidden_size": 5120,
    "head_dim": 128,
    "sliding_window": 4096,
    "use_sliding_window": False,
    "max_window_layers": 64,
}
GEMMA2_27B = {
    "model_type": "gemma2",
    "num_hidden_layers": 46,
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "hidden_size": 4608,
    "head_dim": 128,
    "query_pre_attn_scalar": 144,
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
    "sliding_window": 4096,
    "max_position_embeddings": 8192,
}
GEMMA4_E4B = {
    "model_type": "gemma4",
    "vision_config": {"num_attention_heads": 12, "head_dim": 64},
    "text_config": {
        "model_type": "gemma4_text",
        "num_hidden_layers": 42,
        "num_kv_shared_layers": 18,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "num_global_key_value_heads": None,
        "hidden_size": 2560,
        "head_dim": 256,
        "global_head_dim": 512,
        "sliding_window": 512,
        "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 7,
        "rope_parameters": {"full_attention": {"rope_type": "proportional"}},
    },
}
MINIMAX_M2 = {
    "model_type": "minimax_m2",
    "num_hidden_layers": 62,
    "num_attention_heads": 48,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "attn_type_list": [1] * 62,
}
CHATGLM3 = {
    "model_type": "chatglm",
    "num_layers": 28,
    "num_attention_heads": 32,
    "kv_channels": 128,
    "multi_query_attention": True,
    "multi_query_group_num": 2,
}
MIMO_V2 = {
    "model_type": "mimo_v2_flash",
    "num_hidden_layers": 48,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "head_dim": 192,
    "v_head_dim": 128,
    "swa_num_key_value_heads": 8,
    "sliding_window_size": 128,
    "attention_chunk_size": 128,
    "hybrid_layer_pattern": [0, 1, 1, 1, 1, 0] + [1, 1, 1, 1, 1, 0] * 7,
    "add_swa_attention_sink_bias": True,
}

# Small models of the families that are more than plain MLA or GQA.
GROUPED = {"num_hidden_layers": 8, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64}
LATENT = {
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
}
TWO_CACHES = {
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "head_dim": 512,
    "sliding_window": 16,
    "index_topk": 32,
}
BLOCKS = {"index_n_heads": 2, "index_block_size": 16, "index_topk_blocks": 4}
SMALL = {
    family: {"model_type": family} | fields
    for families, fields in [
        ("deepseek_v3 kimi_k2", LATENT),
        ("mistral4", LATENT | {"kv_lora_rank": 256}),
        ("llama qwen3 minimax_m2 gemma4 muse_spark", GROUPED),
        ("qwen3_5 qwen3_5_moe qwen3_next olmo_hybrid jamba", GROUPED),
        ("kimi_linear", LATENT | {"linear_attn_config": {"full_attn_layers": [4, 7, 8]}}),
        ("nemotron_h", GROUPED | {"hybrid_override_pattern": "ME-" * 30 + "M*E*"}),
        ("bamba", GROUPED | {"attn_layer_indices": [3]}),
        ("granitemoehybrid", GROUPED | {"layer_types": ["mamba", "attention"] * 4}),
        ("lfm2 lfm2_moe", GROUPED | {"layer_types": ["conv", "full_attention"] * 4}),
        ("gpt_oss granite_swa granitemoe_swa mimo_v2_flash llama4", GROUPED),
        ("minimax_m3", GROUPED | BLOCKS | {"layer_types": ["full_attention"] + ["minimax_m3_sparse"] * 7}),
        ("deepseek_v32 glm_moe_dsa hy_v4 mistral_large4", LATENT | {"index_topk": 32}),
        ("glm5_next", LATENT | {"index_topk": 32, "qk_rope_head_dim": 0}),
        ("deepseek_v4", TWO_CACHES | {"compress_ratios": [0, 4, 128, 4, 0]}),
        (
            "deepseek_v41",
            TWO_CACHES
            | {
                "compress_ratios": [0, 2, 2, 2, 0],
                "kv_source_layer_ids": [1],
                "index_n_heads": 4,
                "candidate_source_layer_id": 2,
                "index_source_layer_ids": [1, 2, 3],
            },
        ),
    ]
    for family in families.split()
}
