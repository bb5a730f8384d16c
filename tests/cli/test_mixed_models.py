"""Models with layers that are skipped, or with sinks, chunks or token lists."""

import json

import pytest
from model_configs import MIMO_V2, SMALL
from terminals import unwrapped

FIELDS = (
    "op",
    "heads",
    "kv_heads",
    "qk_dim",
    "v_dim",
    "window",
    "chunk",
    "topk",
    "compress",
    "sinks",
    "layers",
)
ROOMY = ("--device", "H100", "--parameters", 0, "--batch", 1, "--context", "1k")


def model(tool, config):
    return "--model", tool.write(json.dumps(config), "config.json")


def indexer(heads, topk, compress=0, *, layers):
    """Every GPU runs all its heads."""
    return "indexer", heads, 1, 128, 128, 0, 0, topk, compress, False, layers


@pytest.mark.parametrize(
    ("config", "layers", "left_out"),
    [
        (SMALL["qwen3_5"], {("gqa", 2, 1, 64, 64, 0, 0, 0, 0, False, 2)}, "6 linear attention layers"),
        (
            {"model_type": "kimi_k3", "text_config": SMALL["kimi_linear"]},
            {("mla", 2, 1, 576, 512, 0, 0, 0, 0, False, 3)},
            "5 linear attention layers",
        ),
        (
            SMALL["nemotron_h"],
            {("gqa", 2, 1, 64, 64, 0, 0, 0, 0, False, 2)},
            "61 feed-forward layers and 31 state-space layers",
        ),
        (SMALL["gpt_oss"], {("gqa", 2, 1, 64, 64, window, 0, 0, 0, True, 4) for window in (0, 128)}, None),
        (
            MIMO_V2,
            {
                ("gqa", 16, 1, 192, 128, 0, 0, 0, 0, False, 9),
                ("gqa", 16, 2, 192, 128, 128, 0, 0, 0, True, 39),
            },
            None,
        ),
        (
            SMALL["llama4"],
            {("gqa", 2, 1, 64, 64, 0, 8192, 0, 0, False, 6), ("gqa", 2, 1, 64, 64, 0, 0, 0, 0, False, 2)},
            None,
        ),
        (
            SMALL["glm5_next"],
            {("mla", 2, 1, 512, 512, 0, 0, 32, 0, False, 2), indexer(32, 2, 16, layers=2)},
            "6 linear attention layers",
        ),
        (
            SMALL["hy_v4"]
            | {"learnable_sink": False, "layer_types": ["full_attention"] + ["sparse_attention"] * 7},
            {
                ("mla", 2, 1, 576, 512, 0, 0, 0, 0, False, 1),
                ("mla", 2, 1, 576, 512, 0, 0, 32, 0, False, 7),
                indexer(16, 32, layers=2),
            },
            None,
        ),
        (
            SMALL["deepseek_v41"],
            {
                ("mla", 2, 1, 512, 512, 16, 0, 0, 0, True, 1),
                ("mla", 2, 1, 512, 512, 16, 0, 32, 2, True, 3),
                indexer(4, 32, 2, layers=1),
            },
            "2 indexers",
        ),
        (
            SMALL["minimax_m3"],
            {("gqa", 2, 1, 64, 64, 0, 0, 0, 0, False, 1), ("gqa", 2, 1, 64, 64, 0, 0, 64, 0, False, 7)},
            "7 indexers",
        ),
    ],
)
def test_shapes_counts_the_attention_layers_and_names_the_rest(tool, config, layers, left_out):
    result = tool.run("shapes", *model(tool, config), "--tp", 4, "--kv-format", "bf16,fp8", "--json")
    assert {tuple(problem[field] for field in FIELDS) for problem in json.loads(result.stdout)} == layers
    notes = [
        note.split("left out ")[1].strip()
        for note in unwrapped(result.stderr).split("mla-tune:")
        if "left out" in note
    ]
    assert notes == ([left_out] if left_out else [])


def test_a_shape_file_reads_them_too_and_may_pack_their_cache(tool):
    model(tool, SMALL["deepseek_v4"])
    suite = tool.write("{model: config.json, kv_format: fp8_dsv4, batch: 1, kv_len: 64}")
    result = tool.run("shapes", suite, "--json")
    assert [(one["kv_format"], one["compress"], one["topk"]) for one in json.loads(result.stdout)] == [
        ("fp8_dsv4", 0, 0),
        ("fp8_dsv4", 4, 32),
        ("fp8_dsv4", 128, 0),
        ("fp8_indexer", 4, 32),
    ]
    model(tool, SMALL["deepseek_v32"])
    assert "qk_dim 512" in tool.run("shapes", suite, code=2).stderr


def test_the_grid_of_a_second_cache_goes_beyond_the_window(tool):
    problems = tool.json("shapes", *model(tool, SMALL["deepseek_v4"]), "--batch", 1)
    assert {one["compress"]: one["kv_len"] for one in problems} == {0: 64, 4: 128 << 10, 128: 128 << 10}


@pytest.mark.parametrize(
    ("family", "left_out"), [("qwen3_5", "6 linear attention layers"), ("minimax_m3", "7 indexers")]
)
def test_memory_gives_only_bounds_where_something_is_left_out(tool, family, left_out):
    (partial,) = tool.json("memory", *model(tool, SMALL[family]), *ROOMY)["models"]
    assert (partial["left_out"], partial["fits"], partial["largest_batch"]) == (left_out, None, None)
    text = tool.run("memory", "--model", "config.json", *ROOMY).stdout
    assert f"not counted: any state or cache of {left_out}" in text
    assert "no verdict" in text
    (whole,) = tool.json("memory", *model(tool, SMALL["gpt_oss"]), *ROOMY)["models"]
    assert (whole["left_out"], whole["fits"]) == (None, True)


def test_memory_counts_only_the_caches_that_are_kept(tool):
    def sizes(config):
        (stack,) = tool.json("memory", *model(tool, config), *ROOMY)["models"]
        return stack["bytes_per_token"], stack["cache_bytes"]

    row = 2 * 2 * 64 * 2
    assert sizes(SMALL["qwen3_5"]) == (2 * row, 2 * 1024 * row)
    # A chunk of 128 touches three pages at worst, and a window of 16 two.
    assert sizes(SMALL["llama4"] | {"attention_chunk_size": 128})[1] == (6 * 192 + 2 * 1024) * row
    assert sizes(SMALL["deepseek_v41"]) == (4 * 1024 + 512 + 66, (4 * 128 + 512) * 1024 + 512 * 132)
    assert sizes(SMALL["deepseek_v32"])[0] == 8 * (1152 + 132)


def test_a_tune_weighs_the_kinds_of_layer_by_their_counts(tool):
    small = ("--batch", "1,2", "--kv-len", 256, "--backend", "cpu", "--kernel", "splitk")
    result = tool.json(*model(tool, SMALL["granite_swa"]), *small)
    times = {(one["batch"], one["window"]): one["median_us"] for one in result["problems"]}
    assert {step["batch"]: step["attention_us"] for step in result["steps"]} == {
        batch: pytest.approx(6 * times[batch, 128] + 2 * times[batch, 0]) for batch in (1, 2)
    }
    assert "attention us a step" in tool.run("--model", "config.json", *small).stdout
    assert (
        tool.json(*model(tool, SMALL["deepseek_v32"]), *small, code=1)["steps"] == []
    )  # splitk is no indexer.


def test_replay_says_what_it_leaves_out_or_refuses(tool):
    words = (
        "--trace",
        tool.write("timestamp,input_length,output_length\n0,10,2\n1000,10,2\n", "trace.csv"),
        "--bandwidth-gbps",
        1000,
    )
    setting = tool.json("replay", *model(tool, SMALL["qwen3_5"]), *words)["setting"]
    assert (setting["layers"], setting["left_out"]) == (2, "6 linear attention layers")
    text = tool.run("replay", "--model", "config.json", *words).stdout
    assert "the time and any state of 6 linear attention layers" in text
    assert "chunk 8192" in tool.run("replay", *model(tool, SMALL["llama4"]), *words).stdout
    shared = tool.write("{heads: 8, cp_size: 2, batch: 1, kv_len: 64}")
    assert "replay runs whole sequences" in tool.run("replay", "--shapes", shared, *words, code=2).stderr


@pytest.mark.parametrize(
    ("family", "fields", "message"),
    [
        ("qwen3_5", {"layer_types": ["linear_attention"] * 8}, "none of its 8 layers is softmax attention"),
        ("qwen3_5", {"layer_types": ["conv"] * 8}, "'conv' layers"),
        ("qwen3_5", {"num_hidden_layers": None}, "num_hidden_layers is missing"),
        ("qwen3_5", {"indexer_budget": 2048}, "indexer_budget means sparse attention"),
        ("kimi_linear", {"dsa_config": {"index_topk": 64}}, "dsa_config means sparse attention"),
        ("nemotron_h", {"hybrid_override_pattern": "M*X"}, "needs one of M, E, - and *"),
        ("nemotron_h", {"hybrid_override_pattern": 7}, "must be a string"),
        ("glm_moe_dsa", {"index_topk_pattern": "FS"}, "has only 2 letters"),
        ("deepseek_v4", {"compress_ratios": [0, 4]}, "compress_ratios has only 2 items"),
        ("deepseek_v4", {"compress_ratios": [2] * 4}, "only 0, 4 and 128"),
        ("deepseek_v4", {"num_key_value_heads": 2}, "must be 1"),
        ("deepseek_v41", {"kv_source_layer_ids": None}, "kv_source_layer_ids is missing"),
        ("llama", {"sparse_attention_config": {"sparse_block_size": 128}}, "block lists"),
    ],
)
def test_what_a_family_does_not_have_is_refused_by_name(tool, family, fields, message):
    assert message in tool.run("shapes", *model(tool, SMALL[family] | fields), code=2).stderr


@pytest.mark.parametrize("family", ["gpt_oss", "llama4", "qwen3_5", "jamba"])
def test_reading_one_as_a_plain_family_is_refused(tool, family):
    refusal = tool.run("shapes", *model(tool, SMALL[family]), "--model-family", "llama", code=2)
    assert f"model_type '{family}' means" in refusal.stderr
