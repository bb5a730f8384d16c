import json

import pytest

CLEAN = "kv_format: [bf16, fp8]\nheads: 16\nbatch: [1, 4]\nkv_len: [1000, 8192]\n"


def test_defaults_are_filled_in(tool):
    assert tool.json("shapes", tool.write("batch: 2\nkv_len: 8k\nkv_format: fp16")) == [
        {
            **{"op": "mla", "heads": 16, "kv_heads": 1, "qk_dim": 576, "v_dim": 512, "q_dtype": "fp16"},
            **{"kv_format": "fp16", "page_size": 64, "window": 0, "soft_cap": 0, "precision": "exact"},
            **{"chunk": 0, "topk": 0, "compress": 0, "sinks": False, "lists": "clustered"},
            **{"causal": True, "head_scales": False, "index_block": 0, "index_lists": 1},
            **{"cp_size": 1, "cp_rank": 0, "cp_interleave": 1},
            **{"sm_scale": 1 / 24, "lengths": "uniform", "batch": 2, "kv_len": 8192, "q_len": 1},
            "kv_capacity": 0,
        }
    ]


def test_workloads_are_products_without_repeats(tool):
    suite = """workloads:
      - {batch: {from: 1, to: 5, times: 2}, kv_len: [2, 2], q_len: [1, 4]}
      - {batch: {from: 4, to: 10, step: 3}, kv_len: 2}
      - {lengths: {each: [64k, 1k, 1k]}}
    """
    shapes = [(p["batch"], p["kv_len"], p["q_len"]) for p in tool.json("shapes", tool.write(suite))]
    assert shapes == [(1, 2, 1), (2, 2, 1), (4, 2, 1), (7, 2, 1), (10, 2, 1), (3, 65536, 1)]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        f"```yaml\n{CLEAN}```",
        CLEAN.replace(", ", ",").replace("8192", "8 k").replace("bf16", "torch.bfloat16"),
        CLEAN.upper(),
        "kv_dtype: [bfloat16, fp8_e4m3]\nnum_heads: '16'\nbatch_size: [1, 4.0]\nkv_seq_len: [1e3, 8_192]",
        "workloads:\n- &a {kv_format: bf16, batch: [1, 4], kv_len: [1000, 8K]}\n- {<<: *a, kv_format: fp8}",
    ],
)
def test_other_spellings_mean_the_same(tool, content):
    assert tool.json("shapes", tool.write(content, "other.yaml")) == tool.json("shapes", tool.write(CLEAN))


@pytest.mark.parametrize("name", ["\N{ROCKET} caf\xe9 \N{ROCKET}", r"\ud83d\ude80", '\ud7ff"'])
def test_escapes_in_json_keep_their_meaning(tool, name):
    suite = tool.write(json.dumps({"name": name, "batch": 1, "kv_len": 8}), "suite.json")
    assert f"mla-tune: {name}: 1 problem" in tool.run("shapes", suite).stderr


@pytest.mark.parametrize(
    ("third_line", "mend"),
    [
        ("haeds: 4", "did you mean 'heads'"),
        ("batch: 2", "repeated from line 1"),
        ("batch_size: 2", "keep one"),
        ("heads: 0", "from 1 to 1024"),
        ("page_size: -4", "from 1 to"),
        ("page_size: [1,024]", "thousands comma"),
        ("page_size: [8,192]", "'8,192' could be two numbers"),
        ("page_size: [1,500, 2,500]", "thousands comma"),
        ("page_size: 8,192", "thousands comma"),
        ("page_size: 010", "octal"),
        ("page_size: 1.024", "thousands point"),
        ("page_size: 1.5", "whole number"),
        ("heads:", "give one"),
        ("heads: []", "at least one"),
        ("q_len: 8", "raise kv_len"),
        ("q_len: 17", "from 1 to 16"),
        ("v_dim: 608", "first v_dim columns"),
        ("sm_scale: 0,135", "decimal point"),
        ("kv_format: fp7", "use one of bf16"),
        ("heads: {from: 1, to: 4, times: 1}", "times above 1"),
        ("lengths: {each: [4, 4]}", "remove this line"),
        ("kernels: [splitq]", "did you mean 'splitk'"),
        ("kernels: {splitk: {splitz: 4}}", "did you mean 'splits'"),
        ("kernels: {splitk: {splits: 999}}", "from 1 to 128"),
        ("heads: }", "not valid YAML"),
    ],
)
def test_bad_input_names_line_and_mend_and_writes_nothing(tool, third_line, mend):
    words = tool.tune_words(f"batch: 1\nkv_len: 4\n{third_line}\n")
    before = tool.files()
    result = tool.run(*words, code=2)
    assert ("suite.yaml:1: " if "each" in third_line else "suite.yaml:3: ") in result.stderr
    assert mend in result.stderr
    assert result.stdout == ""
    assert tool.files() == before


def test_a_list_without_spaces_is_still_a_list(tool):
    problems = tool.json("shapes", tool.write("batch: [1, 2,4]\nkv_len: [64,128,256]"))
    assert {problem["kv_len"] for problem in problems} == {64, 128, 256}


def test_shipped_suites_expand_and_are_found_by_name(tool):
    counts = {path.stem: len(tool.json("shapes", path.stem)) for path in tool.shipped.glob("*.yaml")}
    assert counts.items() >= {"quick": 8, "h100": 24, "mi355x": 24, "h100-wide": 20, "deepseek": 147}.items()
