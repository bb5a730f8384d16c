import json
import math

import model_configs as models
import pytest

FIELDS = ("op", "heads", "kv_heads", "qk_dim", "v_dim", "window", "soft_cap")


def suite_for(tool, config, more=""):
    tool.write(json.dumps(config) if isinstance(config, dict) else config, "config.json")
    return tool.write(f"model: config.json\nbatch: 1\nkv_len: 64\n{more}")


def layers_of(tool, config, more=""):
    problems = tool.json("shapes", suite_for(tool, config, more))
    return [(*(problem[field] for field in FIELDS), round(problem["sm_scale"], 6)) for problem in problems]


def without(config, field):
    return {name: value for name, value in config.items() if name != field}


@pytest.mark.parametrize(
    ("config", "layers"),
    [
        (models.DEEPSEEK_V3, [("mla", 128, 1, 576, 512, 0, 0, 0.135234)]),
        (models.DEEPSEEK_V2_LITE, [("mla", 16, 1, 576, 512, 0, 0, 0.114721)]),
        (models.KIMI_K2, [("mla", 64, 1, 576, 512, 0, 0, 0.130861)]),
        (models.GLM_4_7_FLASH, [("mla", 20, 1, 576, 512, 0, 0, 0.0625)]),
        (models.MINICPM3, [("mla", 40, 1, 288, 256, 0, 0, 0.102062)]),
        (models.LLAMA_8B, [("gqa", 32, 8, 128, 128, 0, 0, 0.088388)]),
        (models.LLAMA_70B, [("gqa", 64, 8, 128, 128, 0, 0, 0.088388)]),
        (models.QWEN3_32B, [("gqa", 64, 8, 128, 128, 0, 0, 0.088388)]),
        (
            models.QWEN3_32B | {"use_sliding_window": True, "max_window_layers": 28},
            [("gqa", 64, 8, 128, 128, window, 0, 0.088388) for window in (0, 4096)],
        ),
        (models.GEMMA2_27B, [("gqa", 32, 16, 128, 128, window, 50, 0.083333) for window in (4096, 0)]),
        (models.GEMMA4_E4B, [("gqa", 8, 2, 256, 256, 512, 0, 1), ("gqa", 8, 2, 512, 512, 0, 0, 1)]),
        (
            without(models.GEMMA4_E4B["text_config"], "global_head_dim")
            | {"per_layer_config": {f"{layer:02}": {"head_dim": 512} for layer in range(5, 42, 6)}},
            [("gqa", 8, 2, 256, 256, 512, 0, 1), ("gqa", 8, 2, 512, 512, 0, 0, 1)],
        ),
        (models.MINIMAX_M2, [("gqa", 48, 8, 128, 128, 0, 0, 0.088388)]),
        (models.CHATGLM3, [("gqa", 32, 2, 128, 128, 0, 0, 0.088388)]),
        (models.CHATGLM3 | {"multi_query_attention": False}, [("gqa", 32, 32, 128, 128, 0, 0, 0.088388)]),
        *(
            (models.LLAMA_8B | {"model_type": family}, [("gqa", 32, 8, 128, 128, 0, 0, 0.088388)])
            for family in ("internlm2", "minicpm", "bailing_moe")
        ),
        (
            models.MIMO_V2 | {"add_swa_attention_sink_bias": False},
            [("gqa", 64, 4, 192, 128, 0, 0, 0.072169), ("gqa", 64, 8, 192, 128, 128, 0, 0.072169)],
        ),
        (models.LLAMA_8B | {"sliding_window": 4096}, [("gqa", 32, 8, 128, 128, 4096, 0, 0.088388)]),
    ],
)
def test_a_model_gives_one_workload_for_each_kind_of_layer(tool, config, layers):
    assert layers_of(tool, config) == layers


def test_tp_divides_heads_and_kv_heads_down_to_one(tool):
    assert [layer[1:3] for layer in layers_of(tool, models.LLAMA_8B, "tp: [2, 16]")] == [(16, 4), (2, 1)]
    assert layers_of(tool, models.DEEPSEEK_V3, "tp: 8\nsm_scale: 0.5") == [
        ("mla", 16, 1, 576, 512, 0, 0, 0.5)
    ]


@pytest.mark.parametrize("name", ["gemma9", "llama_next", None])
@pytest.mark.parametrize("known", [models.GEMMA2_27B, models.DEEPSEEK_V3], ids=["gqa", "mla"])
def test_an_unknown_family_is_read_only_as_the_one_that_the_user_names(tool, known, name):
    config, family = known | {"model_type": name}, known["model_type"]
    refusal = tool.run("shapes", suite_for(tool, config), code=2).stderr
    assert all(word in refusal for word in (name or "is missing", "--model-family", "`model_family`"))
    by_flag = tool.json("shapes", "--model", "config.json", "--model-family", family)
    assert layers_of(tool, config, f"model_family: {family}") == layers_of(tool, known)
    assert by_flag == tool.json("shapes", "--model", "config.json")


HALF = {"torch_dtype": "float16"}
FP8_CACHE = {"quantization_config": {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}}
INT8_CACHE = {"quantization_config": {"kv_cache_scheme": {"num_bits": 8, "type": "int"}}}
QUARK = {
    "export": {"kv_cache_group": ["*k_proj", "*v_proj"]},
    "layer_quant_config": {"*k_proj": {"output_tensors": {"dtype": "fp8_e4m3"}}},
}


@pytest.mark.parametrize(
    ("fields", "given", "types"),
    [
        ({}, {}, ("bf16", "bf16")),
        ({"dtype": "float32"}, {}, ("bf16", "bf16")),
        (HALF, {}, ("fp16", "fp16")),
        (HALF | {"dtype": "bfloat16"}, {}, ("bf16", "bf16")),
        (HALF | {"text_config": models.LLAMA_8B}, {}, ("fp16", "fp16")),
        ({"text_config": models.LLAMA_8B | HALF} | FP8_CACHE, {}, ("fp8", "fp16")),
        (FP8_CACHE, {}, ("fp8", "bf16")),
        ({"quantization_config": {"quant_method": "fp8", "kv_cache_scheme": None}}, {}, ("bf16", "bf16")),
        ({"quantization_config": {"kv_cache_scheme": "static"}}, {}, ("fp8", "bf16")),
        ({"quantization_config": {"kv_cache_quant_algo": "FP8"}}, {}, ("fp8", "bf16")),
        ({"quantization_config": {"quantization": {"kv_cache_quant_algo": "FP8"}}}, {}, ("fp8", "bf16")),
        ({"quantization_config": QUARK}, {}, ("fp8", "bf16")),
        (HALF, {"kv_format": "fp8"}, ("fp8", "fp16")),
        (HALF, {"q_dtype": "bf16"}, ("bf16", "bf16")),
        (HALF | FP8_CACHE, {"kv_format": "bf16"}, ("bf16", "bf16")),
        (HALF | FP8_CACHE, {"q_dtype": "bf16"}, ("fp8", "bf16")),
        (INT8_CACHE, {"kv_format": "fp8"}, ("fp8", "bf16")),
    ],
)
def test_the_config_decides_the_types_that_the_user_leaves_open(tool, fields, given, types):
    suite = suite_for(tool, models.LLAMA_8B | fields, "".join(f"{key}: {given[key]}\n" for key in given))
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
    problems = tool.json("shapes", suite) + tool.json("shapes", "--model", "config.json", *flags)
    assert {(problem["kv_format"], problem["q_dtype"]) for problem in problems} == {types}


def test_a_quantised_cache_is_read_or_refused_by_name(tool):
    assert "cache in int8" in tool.run("shapes", suite_for(tool, models.LLAMA_8B | INT8_CACHE), code=2).stderr
    suite = suite_for(tool, models.LLAMA_8B)
    tool.write('{"quantization": {"kv_cache_quant_algo": "FP8"}}', "hf_quant_config.json")
    assert tool.json("shapes", suite)[0]["kv_format"] == "fp8"
    tool.write('{"quantization": {"kv_cache_quant_algo": "NVFP4"}}', "hf_quant_config.json")
    assert "cache in nvfp4" in tool.run("shapes", suite, code=2).stderr


def test_paths_are_relative_to_the_shape_file(tool):
    (tool.folder / "my suites" / "modèle").mkdir(parents=True)
    tool.write(json.dumps(models.KIMI_K2), "my suites/modèle/config.json")
    suite = tool.write("model: modèle\nbatch: 1\nkv_len: 64", "my suites/a.yaml")
    assert tool.json("shapes", suite)[0]["heads"] == 64


def test_a_model_alone_gets_a_grid_within_its_context(tool):
    config = tool.write(json.dumps(models.GEMMA2_27B), "config.json")
    problems = tool.json("shapes", "--model", config, "--tp", 2, "--kv-format", "bfloat16,fp8")
    assert {(p["heads"], p["window"], p["kv_format"]) for p in problems} == {
        (16, window, kv_format) for window in (0, 4096) for kv_format in ("bf16", "fp8")
    }
    assert {p["batch"] for p in problems} == {1, 4, 16, 64, 256}
    assert max(p["kv_len"] for p in problems) == 8192


CLEAN = json.dumps(models.DEEPSEEK_V3, indent=2)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        "// saved by hand\r\n" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace(": 128", ': "128"').replace(": 40", ': " 4e1"').replace(": 512", ": 512.0"),
        CLEAN.replace("num_attention_heads", "num_heads").replace("num_hidden_layers", "n_layers"),
        f'{{"text_config": {CLEAN}}}',
        json.dumps(
            {"note": 'a "NaN', "limits": [-math.inf, math.inf], "loss": math.nan} | models.DEEPSEEK_V3
        ),
        '// 19" rack\n/* " */ {"limit": Infinity,' + CLEAN[1:],
    ],
    ids=range(9),
)
def test_other_spellings_mean_the_same(tool, content):
    assert layers_of(tool, content) == layers_of(tool, CLEAN)


@pytest.mark.parametrize(
    ("config", "more", "message"),
    [
        (without(models.LLAMA_8B, "num_attention_heads"), "", "config.json: num_attention_heads is missing"),
        (without(models.LLAMA_8B, "hidden_size"), "", "head_dim and hidden_size are both missing"),
        (without(models.GLM_4_7_FLASH, "kv_lora_rank"), "", "kv_lora_rank is missing"),
        (without(models.DEEPSEEK_V3, "qk_nope_head_dim"), "", "qk_nope_head_dim is missing"),
        ({"text_config": {"model_type": "llama"}}, "", "text_config.num_attention_heads is missing"),
        (
            models.KIMI_K2 | {"rope_parameters": {"type": "yarn", "mscale_all_dim": 1}},
            "",
            "rope_parameters.factor",
        ),
        (
            models.DEEPSEEK_V3 | {"rope_scaling": {"type": "yam", "mscale_all_dim": 1}},
            "",
            "unknown type 'yam'",
        ),
        (models.MIMO_V2 | {"model_type": "llama"}, "", "add_swa_attention_sink_bias means attention sinks"),
        (models.MINIMAX_M2 | {"attn_type_list": [0, 1] * 31}, "", "attn_type_list means linear attention"),
        (models.LLAMA_8B | {"model_type": "granite_swa"}, "model_family: llama", "means attention sinks"),
        (models.LLAMA_8B | {"model_type": "xlstm"}, "", "'xlstm' means recurrent layers"),
        (models.LLAMA_8B | {"model_type": "llama9", "dsa_config": {"a": 1}}, "", "means sparse attention"),
        (models.GEMMA4_E4B["text_config"] | {"use_bidirectional_attention": "all"}, "", "means an encoder"),
        (models.LLAMA_8B, "model_family: lama", "unknown model family 'lama'"),
        (models.DEEPSEEK_V3, "model_family: llama", "kv_lora_rank means MLA"),
        (models.DEEPSEEK_V3 | {"index_topk": 2048}, "", "index_topk means sparse attention"),
        (models.LLAMA_8B | {"layer_types": ["linear_attention"] * 32}, "", "'linear_attention' layers"),
        (models.LLAMA_8B | {"layer_types": ["full_attention"]}, "", "lists 1 layers"),
        (models.LLAMA_8B | {"attention_chunk_size": 8192}, "", "chunked attention"),
        (models.LLAMA_8B | {"model_type": "mamba2"}, "", "model_type 'mamba2'"),
        (models.LLAMA_8B | {"model_type": "mamba2", "time_step_limit": [0, math.inf]}, "", "state-space"),
        (models.LLAMA_8B | {"head_dim": math.inf}, "", "head_dim: 'infinity'"),
        (models.LLAMA_8B | {"attention_multiplier": math.nan}, "", "attention_multiplier is 'nan'"),
        (models.LLAMA_8B | {"num_attention_heads": "032"}, "", "octal"),
        (models.LLAMA_8B | {"num_key_value_heads": 5}, "", "num_key_value_heads is 5"),
        (models.LLAMA_8B | {"NUM_KEY_VALUE_HEADS": 4}, "", "given twice"),
        (models.GLM_4_7_FLASH, "tp: 8", "suite.yaml:4: tp 8 does not divide the 20 heads"),
        (models.LLAMA_8B, "heads: 8", "suite.yaml:4: `model` sets heads"),
        ('{\n"a": 1,\n"b": }', "", "config.json:3: not valid JSON"),
        pytest.param("[" * 1000000 + "]" * 1000000, "", "no JSON object", id="deep"),
        pytest.param(" " * (5 << 20), "", "limit of 4 MiB", id="large"),
    ],
)
def test_a_bad_config_is_refused_by_name(tool, config, more, message):
    assert message in tool.run("shapes", suite_for(tool, config, more), code=2).stderr


def test_lengths_are_drawn_from_a_trace(tool):
    tool.write("in;out\n100;10\n5000;30\n", "log.csv")
    lengths = "lengths: {trace: log.csv, columns: {prompt: in, output: out}}\n"
    few, many = tool.json("shapes", tool.write(lengths + "batch: [4, 40]"))
    assert sorted(length // 100 for length in few["lengths"]["each"]) == [1, 50, 50, 50]
    assert (many["batch"], many["kv_len"]) == (40, 5030)
    assert tool.json("shapes", tool.write(lengths + "batch: 4\nkv_len: 1k"))[0]["kv_len"] == 1024

    error = tool.run("shapes", tool.write("batch: 4\nlengths: {trace: log.csv}"), code=2).stderr
    assert "suite.yaml:2: log.csv:1: unknown columns 'in', 'out'" in error
