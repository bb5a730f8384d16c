"""Small random models. Their weights keep values at unit scale, so that attention decides the output."""

import json
import random
import shutil
from pathlib import Path

import torch
import transformers

VOCABULARY = 256
LAYERS = 2
_SHARED = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
}
_GQA = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128}
CONFIGS = {
    "deepseek": lambda: transformers.DeepseekV3Config(
        num_attention_heads=16,
        num_key_value_heads=16,
        q_lora_rank=128,
        first_k_dense_replace=LAYERS,
        moe_layer_freq=1,
        **_SHARED,
    ),
    "llama": lambda: transformers.LlamaConfig(**_GQA, **_SHARED),
    "llama-mqa": lambda: transformers.LlamaConfig(**_GQA | {"num_key_value_heads": 1}, **_SHARED),
    # One layer has a window, and both a soft cap.
    "gemma": lambda: transformers.Gemma2Config(
        sliding_window=24,
        attn_logit_softcapping=4.0,
        query_pre_attn_scalar=128,
        **_GQA,
        **_SHARED | {"tie_word_embeddings": True},
    ),
    # One layer has a window, and both sinks.
    "gpt-oss": lambda: transformers.GptOssConfig(
        sliding_window=24, num_local_experts=2, num_experts_per_tok=2, **_GQA | {"head_dim": 64}, **_SHARED
    ),
}

# Transformers' releases lack these, or name their weights otherwise. scales.py draws them inside the engine.
CONFIGS_ALONE = {
    "v32": {
        "architectures": ["DeepseekV32ForCausalLM"],
        "model_type": "deepseek_v32",
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "q_lora_rank": 128,
        "first_k_dense_replace": LAYERS,
        "moe_layer_freq": 1,
        "index_topk": 128,
        "index_n_heads": 32,
        "index_head_dim": 128,
    },
    "v4": {
        "architectures": ["DeepseekV4ForCausalLM"],
        "model_type": "deepseek_v4",
        "num_hidden_layers": 3,
        "compress_ratios": [4, 128, 0],
        "num_attention_heads": 16,
        "q_lora_rank": 128,
        "num_key_value_heads": 1,
        "head_dim": 512,
        "sliding_window": 128,
        "index_head_dim": 128,
        "o_lora_rank": 128,
        "index_topk": 64,
        "index_n_heads": 32,
    },
    # A layer with a window and sinks, and one without.
    "mimo": {
        "architectures": ["MiMoV2FlashForCausalLM"],
        "model_type": "llama",
        **_GQA | {"head_dim": 192, "v_head_dim": 128},
        **{f"swa_{name}": size for name, size in (_GQA | {"head_dim": 192, "v_head_dim": 128}).items()},
        "hybrid_layer_pattern": [1, 0],
        "sliding_window_size": 24,
        "add_swa_attention_sink_bias": True,
        "moe_layer_freq": [0, 0],
        "layernorm_epsilon": 1e-5,
    },
    # A layer with chunks, and one without.
    "llama4": {
        "architectures": ["Llama4ForCausalLM"],
        "model_type": "llama4_text",
        **_GQA,
        "attention_chunk_size": 64,
        "no_rope_layers": [1, 0],
        "interleave_moe_layer_step": LAYERS + 1,
        "intermediate_size_mlp": 256,
    },
    # SGLang gives chunks to three layers in four, and only under this architecture's name.
    "llama4-whole": {
        "architectures": ["Llama4ForConditionalGeneration"],
        "model_type": "llama4_text",
        **_GQA,
        "num_hidden_layers": 4,
        "attention_chunk_size": 24,  # One prompt ends just before a border, and another spans several.
        "interleave_moe_layer_step": 5,
        "intermediate_size_mlp": 256,
        "use_qk_norm": False,  # On a CPU it gives bf16.
        "attn_temperature_tuning": False,  # It needs torch.compile.
    },
    # Linear and full layers take turns, so that a full layer's number is not its place in the cache.
    "qwen3.5": {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        **_GQA | {"head_dim": 256},
        "num_hidden_layers": 2 * LAYERS,
        "full_attention_interval": 2,
        "rope_parameters": {"rope_type": "default", "rope_theta": 10000, "partial_rotary_factor": 0.25},
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
    "minimax": {
        "architectures": ["MiniMaxM3SparseForCausalLM"],
        "model_type": "minimax_m3_vl_text",
        **_GQA | {"num_attention_heads": 32},
        "layer_types": ["minimax_m3_sparse"] * LAYERS,
        "mlp_layer_types": ["dense"] * LAYERS,
        "dense_intermediate_size": 256,
        "index_n_heads": 2,
        "index_topk_blocks": 2,
    },
    # As SGLang spells it, with a dense layer too.
    "minimax-mixed": {
        "architectures": ["MiniMaxM3SparseForCausalLM"],
        "model_type": "llama",
        **_GQA | {"num_attention_heads": 32},
        "moe_layer_freq": [0] * LAYERS,
        "num_local_experts": 1,
        "dense_intermediate_size": 256,
        "qk_norm_type": "per_head",
        "sparse_attention_config": {
            "sparse_attention_freq": [1, 0],
            "sparse_disable_index_value": [1, 0],
            "sparse_num_index_heads": 2,
            "sparse_index_dim": 128,
            "sparse_block_size": 64,
            "sparse_topk_blocks": 2,
            "sparse_init_block": 0,
            "sparse_local_block": 1,
        },
    },
}
LONGEST_PROMPTS = {
    "v32": 200,
    "v4": 400,
    "minimax": 400,
    "minimax-mixed": 200,
}  # so that their lists leave tokens out


def write(name: str, folder: Path) -> None:
    if name in CONFIGS_ALONE:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(_SHARED | CONFIGS_ALONE[name]))
        return
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]())
    for key, weight in model.named_parameters():
        if weight.dim() == 2:
            sharper = 2 if "q_proj" in key or "q_b_proj" in key else 1
            weight.data.normal_(std=sharper * weight.shape[1] ** -0.5)
        if key.endswith("sinks"):  # They take about half of each row.
            weight.data.normal_(mean=5)
    model.to(torch.bfloat16).save_pretrained(folder)
    # A draft with the same weights has its tokens accepted, so that every row of a verify step counts.
    draft = shutil.copytree(folder, folder.with_name(f"{folder.name}-draft"))
    config = draft / "config.json"  # The engines would look for an MTP layer in a DeepSeek V3.
    config.write_text(
        config.read_text().replace("deepseek_v3", "deepseek_v2").replace("DeepseekV3", "DeepseekV2")
    )


def waves(model: str = "") -> list[list[list[int]]]:
    """Two rounds of prompts. The long ones are in prefill when the short ones decode.

    The second round shares a prefix with the first.
    """
    draw = random.Random(0)

    def prompt(length: int) -> list[int]:
        return [draw.randrange(3, VOCABULARY) for _ in range(length)]

    # Without a GPU the stock kernels run in an interpreter.
    first = [
        prompt(length) for length in ((5, 30, 61, 140, 400) if torch.cuda.is_available() else (5, 20, 75))
    ]
    if len(first[-1]) < LONGEST_PROMPTS.get(model, 0):
        first[-1] = prompt(LONGEST_PROMPTS[model])
    return [first, [first[-1][:-9] + prompt(9)]]
