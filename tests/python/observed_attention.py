"""Builds a small model of a Transformers family, and watches what its attention computes in a decode step."""

import copy
import importlib.util
import math
from collections import Counter
from typing import Any, NamedTuple

import torch
import transformers
from torch.overrides import TorchFunctionMode

TOKENS = 12  # above every window of the small configs

# Each field applies to the families that have it. No two sizes agree, so that a mix-up shows.
SMALL: dict[str, Any] = {
    **dict.fromkeys(["hidden_size", "n_embd", "d_model", "word_embed_proj_dim"], 128),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"], 4),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers", "layers"], 7),
    **dict.fromkeys(["num_key_value_heads", "num_kv_heads", "num_kv_shared_layers"], 2),
    **dict.fromkeys(["head_dim", "kv_channels"], 64),
    **dict.fromkeys(["sliding_window", "window_size"], 5),
    **dict.fromkeys(["vocab_size", "vocab_size_per_layer_input"], 16),
    **dict.fromkeys(["n_group", "topk_group", "zero_expert_num"], 1),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"], 2),
    **dict.fromkeys(["num_experts_per_tok", "num_experts_per_token", "moe_topk", "moe_k"], 2),
    **dict.fromkeys(["max_position_embeddings", "n_positions", "max_seq_len"], 64),
    **{"local_attention": 8, "rotary_dim": 16, "max_window_layers": 3, "q_lora_rank": 16},
    **{"kv_lora_rank": 96, "qk_rope_head_dim": 32, "qk_nope_head_dim": 48, "v_head_dim": 40},
    **{"query_pre_attn_scalar": 100, "attention_multiplier": 0.3, "use_sliding_window": True},
    **{"attention_chunk_size": 8, "attn_layer_period": 3, "attn_layer_offset": 1, "mamba_n_heads": 4},
    **{"mamba_d_head": 64, "mamba_d_state": 8, "mamba_chunk_size": 4, "chunk_size": 4},
    **{"mamba_num_heads": 8, "mamba_head_dim": 8, "ssm_state_size": 8},
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "linear_num_heads"], 2),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "linear_head_dim"], 8),
}
PRODUCTS = ("matmul", "__matmul__", "bmm", "baddbmm")
MLP_SIZES = ("intermediate_size", "ffn_dim", "ffn_hidden_size", "share_expert_dim", "dff")

TINY_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def sections(*sizes: int) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(sizes)}}


# What else a family needs in order to run at that size, or to show all that it can do.
EXTRAS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["qwen2_vl_text", "qwen2_5_vl_text", "qwen2_5_omni_text"], sections(4, 6, 6)),
    **dict.fromkeys(["glm4v_text", "glm_ocr_text"], sections(4, 6, 6)),
    **dict.fromkeys(["paddleocr_vl_text", "cosmos3_edge_text", "hunyuan_vl_text"], sections(12, 10, 10)),
    "gemma4_text": {"num_hidden_layers": 9, "global_head_dim": 96},
    "gemma4_unified_text": {"num_hidden_layers": 9, "global_head_dim": 96},
    "glm4v_moe_text": sections(2, 3, 3),
    "ernie4_5_vl_moe_text": sections(6, 6, 4) | {"moe_intermediate_size": [16, 16]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": sections(6, 6, 4)["rope_parameters"]}},
    **dict.fromkeys(["qwen3_5_text", "qwen3_5_moe_text"], sections(2, 3, 3)),
    "bamba": {"attn_layer_indices": [1, 2, 5]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 3 + ["mamba"]},
    "deepseek_v4": {"num_key_value_heads": 1},
    "hy_v4_vl_text": sections(6, 6, 4),
    "lfm2": {"full_attn_idxs": [0, 4]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3 + ["conv"]},
    "mimo_v2_flash": {"v_head_dim": 32},
    "nemotron_h": {"hybrid_override_pattern": "M*E-M*M"},
    "chameleon": {
        "vocabulary_map": {"<image>": 15},
        "vq_config": {"base_channels": 32, "channel_multiplier": [1]},
    },
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"ffn_hidden_size": 16},
    },
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * 7},
    "dots1": {"n_shared_experts": 1},
    "git": {"vision_config": TINY_TOWER},
    "gpt_neo": {"attention_types": [[["global", "local"], 3], [["local"], 1]]},
    "helium": {"head_dim": 32},
    "hrm_text": {"num_hidden_layers": 2, "num_layers_per_stack": None},
    "kosmos_2_text_model": {"embed_dim": 128},
    "kosmos_2_5_text_model": {"embed_dim": 128},
    "kyutai_speech_to_text": {"codebook_vocab_size": 4, "num_codebooks": 1, "audio_pad_token_id": 0},
    "mistral4": {"head_dim": 80},
    "modernbert-decoder": {"local_attention": 14},
    "phi4_multimodal": {
        "vision_config": TINY_TOWER,
        "audio_config": TINY_TOWER
        | {
            "num_blocks": 1,
            "ext_pw_out_channel": 16,
            "depthwise_separable_out_channel": 16,
            "nemo_conv_channels": 16,
        },
    },
}


class Layer(NamedTuple):
    op: str
    heads: int
    kv_heads: int
    qk_dim: int
    v_dim: int
    window: int
    soft_cap: float
    sm_scale: float
    sinks: bool = False
    chunk: int = 0


class NotPlainError(Exception):
    """The model computes something else than a softmax over scaled dot products."""


def small_fields(family: str) -> dict[str, Any]:
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    fields = {name: SMALL[name] for name in defaults if name in SMALL}
    fields |= {name: 16 for name in defaults if any(size in name for size in MLP_SIZES)}
    if "kv_lora_rank" in fields:
        fields |= {"num_key_value_heads": 4, "head_dim": 32}
    return copy.deepcopy(fields | EXTRAS.get(family, {}))


class Watcher(TorchFunctionMode):
    """Puts known scores in place of Q times K. What reaches the softmax then shows scale, cap and mask."""

    LOW, HIGH = 2.0**-10, 2.0**20

    def __init__(self, queries: int) -> None:
        super().__init__()
        self.queries = queries
        self.layers: list[Layer] = []
        self.caches: list[float] = []
        self.pair: tuple[torch.Tensor, torch.Tensor] | None = None
        self.logits: torch.Tensor | None = None
        self.sinks = False  # whether the layer at work has them

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name == "cat" and self.pair and self.sinks:  # They join the scores as one more column.
            self.logits = args[0][0]
        elif name in ("softmax", "max") and self.pair and args[0].dim() > 2 and self.logits is None:
            self.logits = args[0]
        elif name in PRODUCTS and args[-1].dim() > 2 and result.shape[-2] == self.queries:
            if self.pair and self.logits is not None:
                self.record(*self.pair, self.logits, values=args[-1])
                self.pair = self.logits = None
            else:
                self.pair = args[-2:]
                result.fill_(self.LOW)[..., -1] = self.HIGH
                result *= (kwargs or {}).get("alpha", 1)
        return result

    def enter(self, module: torch.nn.Module, _: Any) -> None:
        """Forgets the products of layers that are no softmax attention."""
        self.pair = self.logits = None
        self.sinks = getattr(module, "sinks", None) is not None

    def record(self, q: torch.Tensor, k: torch.Tensor, logits: torch.Tensor, values: torch.Tensor) -> None:
        *older, newest = (logit for logit in logits.flatten(0, -2)[-1].tolist() if logit > -1e3)
        if logits.shape[-1] != k.shape[-1] or set(older) != {older[0]} or older[0] > 2 * self.LOW:
            raise NotPlainError
        scale = older[0] / self.LOW
        self.caches.append(k.sum().item())
        self.layers.append(
            Layer(
                op="gqa",
                heads=q.shape[:-2].numel(),
                kv_heads=len(set(k.flatten(0, -3)[:, -1, -1].tolist())),
                qk_dim=q.shape[-1],
                v_dim=values.shape[-1],
                window=(len(older) + 1) % TOKENS,
                soft_cap=0 if math.isclose(newest, scale * self.HIGH, rel_tol=1e-4) else newest,
                sm_scale=round(scale, 5),
                sinks=self.sinks,
            )
        )


def model_of(config: Any) -> Any:
    path = type(config).__module__.replace(".configuration_", ".modeling_")
    if importlib.util.find_spec(path) is None:  # It runs on another family's code.
        build = transformers.AutoModel.from_config
    else:
        name = type(config).__name__.replace("Config", "Model").replace("OmniText", "OmniThinkerText")
        build = getattr(
            importlib.import_module(path), name.replace("OmniMoeText", "OmniMoeThinkerText")
        )._from_config
    return build(config, attn_implementation="eager", experts_implementation="eager").eval()


@torch.no_grad()
def observe(config: Any) -> tuple[Counter[Layer], int]:
    """The count of each kind of attention layer, and how many of them keep a cache of their own."""
    model = model_of(config)
    tokens = torch.arange(1, TOKENS + 1)[None]
    # Two families that transcribe speech take more than text.
    if config.model_type == "kyutai_speech_to_text":
        tokens = torch.stack([tokens, 0 * tokens], dim=-1)
    more = {"t_cond": torch.zeros(1, 1, 128)} if config.model_type == "voxtral_realtime_text" else {}
    if config.model_type != "openai-gpt":  # It has no cache, so the last row of a whole pass stands in.
        more["cache"] = transformers.DynamicCache(config=config)
        model(input_ids=tokens[:, :-1], use_cache=True, **more)
        tokens = tokens[:, -1:]
    with Watcher(queries=tokens.shape[1]) as watcher:
        for name, module in model.named_modules():
            if name.endswith((".self_attn", ".mixer")):
                module.register_forward_pre_hook(watcher.enter)
        model(input_ids=tokens, **more)
    layers = watcher.layers
    if chunk := getattr(config, "attention_chunk_size", None):  # The last token sees its part of a chunk.
        layers = [
            one._replace(window=0, chunk=chunk) if one.window == TOKENS % chunk else one for one in layers
        ]
    # Transformers expands the latent into heads. Decode kernels attend to the latent itself.
    if latents := [module for module in model.modules() if hasattr(module, "kv_a_proj_with_mqa")]:
        layers = [
            layer._replace(
                op="mla",
                kv_heads=1,
                qk_dim=module.kv_a_proj_with_mqa.out_features,
                v_dim=module.kv_b_proj.in_features,
            )
            for layer, module in zip(layers, latents, strict=True)
        ]
    return Counter(layers), len(set(watcher.caches))
