"""Holds `--model` to the code of every decoder family in Transformers."""

import copy
import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from mla_tune._files import program_path

transformers = pytest.importorskip("transformers")

from built_attention import SparseLayer, sparse_layers  # noqa: E402
from observed_attention import EXTRAS, Layer, NotPlainError, observe, small_fields  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
AUTO = transformers.models.auto.modeling_auto

# These have layers that are no plain attention, or are no decoders of text.
REFUSED = """axk2 bailing_hybrid bert-generation blip blt bloom cpmant diffusion_gemma doge dory dots3_note
dots3_note_text evolla falcon_h1 falcon_mamba flint florence2 gemma4_assistant gemma4_unified_assistant
idefics inkling2 inkling2_loop inkling2_loop_text inkling2_text inkling_mm_model inkling_text kolibri1_1
lara_mini lfm3 lfm3_vl mamba mamba2 minimax mllama mpt musicgen
musicgen_melody pi0 pi05 pix2struct pp_formulanet qwen4_exp qwen4_exp_text recurrent_gemma rwkv trocr udop
unlimited_ocr vision-encoder-decoder whisper xlnet xlstm zamba zamba2 zaya"""
NOT_READ = {
    *REFUSED.split(),
    *AUTO.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    *AUTO.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.keys()
    - AUTO.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES.keys(),
    "t5gemma2",
}
MODELS = sorted({*AUTO.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *AUTO.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES})
DEFAULTS = {name: transformers.AutoConfig.for_model(name) for name in MODELS if name not in NOT_READ}
TEXTS = {name: config.get_text_config(decoder=True) for name, config in DEFAULTS.items()}
FAMILIES = sorted({text.model_type for text in TEXTS.values()} | {"gpt-sw3"})
SPARSE = [
    "deepseek_v32",
    "deepseek_v4",
    "glm5_next_text",
    "glm_moe_dsa",
    "hy_v4",
    "hy_v4_vl_text",
    "mistral_large4_text",
]
DENSE = [family for family in FAMILIES if family not in SPARSE]
# Transformers scales their Q before attention, and engines pass the same factor as the scale.
SCALED_EARLY = ("opt", "xglm", "kosmos_2_5_text_model")


def run(folder: Path, config: dict[str, Any]) -> subprocess.CompletedProcess[str]:
    (folder / "config.json").write_text(json.dumps(config))
    command = [program_path(), "memory", "--model", folder, "--device", "H100", "--json"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def read(folder: Path, config: dict[str, Any]) -> tuple[Counter[Layer], int]:
    result = run(folder, config)
    assert result.returncode == 0, result.stderr
    kinds = json.loads(result.stdout)["models"][0]["kinds"]
    layers: Counter[Layer] = Counter()
    for kind in kinds:
        kind["sm_scale"] = round(kind["sm_scale"], 5)
        layers[Layer(*(kind[field] for field in Layer._fields))] += kind["layers"]
    return layers, sum(kind["cached_layers"] for kind in kinds)


def config_of(family: str, fields: dict[str, Any]) -> Any:
    return transformers.AutoConfig.for_model(family, **copy.deepcopy(fields))


def saved(config: Any) -> dict[str, Any]:
    return json.loads(config.to_json_string())


VARIANTS: list[tuple[str, dict[str, Any]]] = [
    ("cohere2_moe", {"first_k_dense_replace": 2, "sliding_window_pattern": 3}),
    ("deepseek_v3", {"rope_parameters": {"rope_type": "yarn", "factor": 40.0, "mscale_all_dim": 0.7}}),
    ("falcon", {"new_decoder_architecture": True}),
    ("gemma3_text", {"attn_logit_softcapping": 50.0, "sliding_window_pattern": 3}),
    ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    ("gemma4_text", {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"] * 3}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ("gpt_bigcode", {"multi_query": False, "scale_attn_weights": False, "num_key_value_heads": 4}),
    ("jetmoe", {"num_experts_per_tok": 1}),
    (
        "laguna",
        {"num_attention_heads_per_layer": [4, 6, 6, 4, 6, 6, 8], "layer_types": ["sliding_attention"] * 7},
    ),
    ("kimi_linear", {"linear_attn_config": {"full_attn_layers": [1, 4, 7], "kda_layers": [2, 3, 5, 6]}}),
    ("llama4_text", {"no_rope_layers": [0, 1, 0, 1, 1, 1, 0]}),
    ("llama4_text", {"attention_chunk_size": None}),
    ("qwen3_next", {"full_attention_interval": 3}),
    ("llama", {"sliding_window": 5}),
    ("mistral", {"sliding_window": None}),
    ("smollm3", {"no_rope_layers": [0, 1, 0, 1, 1, 1, 0]}),
    (
        "step3p5",
        {
            "attention_other_setting": {"attention_type": "sliding_attention", "num_attention_heads": 6},
            "layer_types": ["full_attention", "sliding_attention", "sliding_attention"] * 3,
            "num_nextn_predict_layers": 2,
        },
    ),
]


@pytest.mark.parametrize(("family", "more"), [(family, {}) for family in DENSE] + VARIANTS)
def test_the_layers_are_those_that_the_model_runs(tmp_path: Path, family: str, more: dict[str, Any]) -> None:
    fields = small_fields(family) | more
    config = config_of(family, fields)
    layers, caches = observe(config)
    if family in SCALED_EARLY:
        layers = Counter(one._replace(sm_scale=round(one.qk_dim**-0.5, 5)) for one in layers.elements())
    assert read(tmp_path, fields | {"model_type": family}) == (layers, caches)
    assert read(tmp_path, saved(config)) == (layers, caches)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_field_that_is_left_out_takes_the_familys_default(tmp_path: Path, family: str) -> None:
    # Every family's default count of KV heads divides 160.
    sizes = {"hidden_size": 160 * 96, "num_attention_heads": 160, "num_hidden_layers": 90}
    small = small_fields(family)
    names = transformers.CONFIG_MAPPING[family].attribute_map
    fields: dict[str, Any] = {names.get(name, name): size for name, size in sizes.items()}
    fields |= {name: small[name] for name in small if name.startswith(("kv_lora", "qk_", "use_sliding"))}
    if family == "gpt_neo":
        fields["attention_types"] = [[["global", "local"], 45]]
    if family in ("bamba", "granitemoehybrid", "lfm2_moe"):  # By default they have no attention.
        fields |= {"num_hidden_layers": 7} | EXTRAS[family]
    if family in ("nemotron_h", "hy_v4_vl_text"):
        fields |= EXTRAS[family]
    if family == "glm5_next_text":
        fields |= {"num_key_value_heads": 160, "qk_rope_head_dim": 0}
    assert read(tmp_path, fields | {"model_type": family}) == read(tmp_path, saved(config_of(family, fields)))


@pytest.mark.parametrize("model", [name for name in DEFAULTS if TEXTS[name] is not DEFAULTS[name]])
def test_a_multimodal_model_is_read_as_its_text_half(tmp_path: Path, model: str) -> None:
    whole, text = (run(tmp_path, saved(config)) for config in (DEFAULTS[model], TEXTS[model]))
    assert whole.stdout == text.stdout
    odd_defaults = ("heads do not divide", "qk_dim is 80")  # of three families
    assert whole.returncode == 0 or any(refusal in whole.stderr for refusal in odd_defaults)


@pytest.mark.parametrize("model", sorted(NOT_READ.intersection(MODELS)))
def test_any_other_model_is_refused_for_its_type_alone(tmp_path: Path, model: str) -> None:
    result = run(tmp_path, {"model_type": model, "hidden_size": 256, "num_attention_heads": 4})
    assert result.returncode == 2
    assert "not modelled" in result.stderr or "not a known family" in result.stderr


def test_watching_a_model_shows_a_bias(tmp_path: Path) -> None:
    config = config_of("doge", small_fields("doge"))
    with pytest.raises(NotPlainError):
        observe(config)
    assert "not modelled" in run(tmp_path, saved(config)).stderr


YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 40.0, "mscale_all_dim": 0.7}
SPARSE_VARIANTS: list[tuple[str, dict[str, Any]]] = [
    ("deepseek_v32", {"rope_parameters": YARN}),
    ("deepseek_v4", {"compress_ratios": [0, 0, 4, 128, 4, 128, 4, 0], "rope_parameters": YARN}),
    ("deepseek_v4", {"compress_rate_csa": 2, "compress_rate_hca": 16}),
    ("glm5_next_text", {"layer_types": ["full_attention", "linear_attention"] * 3 + ["full_attention"]}),
    ("glm_moe_dsa", {"index_topk_freq": 4, "index_skip_topk_offset": 3}),
    ("glm_moe_dsa", {"index_topk_pattern": "FSSFSFS"}),
    ("hy_v4", {"indexer_types": ["full"] * 5 + ["shared"] * 2}),
    ("mistral_large4_text", {"kv_source_layers": [0, 0, 0, 3, 4, 4, 6], "index_topk_freq": 2}),
]


@pytest.mark.parametrize(("family", "more"), [(family, {}) for family in SPARSE] + SPARSE_VARIANTS)
def test_the_sparse_layers_are_those_that_the_model_builds(
    tmp_path: Path, family: str, more: dict[str, Any]
) -> None:
    fields = small_fields(family) | {"index_topk": 48} | more
    if family == "glm5_next_text":
        fields["qk_rope_head_dim"] = 0
    config = config_of(family, fields)
    built = sparse_layers(config)
    for written in (fields | {"model_type": family}, saved(config)):
        result = run(tmp_path, written)
        assert result.returncode == 0, result.stderr
        kinds = json.loads(result.stdout)["models"][0]["kinds"]
        indexers = [kind for kind in kinds if kind["op"] == "indexer"]
        assert sum(kind["layers"] for kind in indexers) == sum(one["indexers"] for one in built.values())
        assert {kind["heads"] for kind in indexers} == {config.index_n_heads}
        kinds = kinds[: -len(indexers)]
        for kind in kinds:
            kind["sm_scale"] = round(kind["sm_scale"], 5)
        assert {
            SparseLayer(*(kind[field] for field in SparseLayer._fields)): Counter(
                {count: kind[count] for count in ("layers", "cached_layers", "indexers")}
            )
            for kind in kinds
        } == built
