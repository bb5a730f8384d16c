"""Small random models. Their weights keep values at unit scale, so that attention decides the output."""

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


def write(name: str, folder: Path) -> None:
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


def waves() -> list[list[list[int]]]:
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
    return [first, [first[-1][:-9] + prompt(9)]]
