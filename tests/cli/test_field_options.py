"""Shapes from the command line."""

import json

import pytest
from model_configs import DEEPSEEK_V3


def listed(tool, words, *fields):
    return [tuple(problem[field] for field in fields) for problem in tool.json("shapes", *words.split())]


def test_options_expand_as_a_shape_file_does(tool):
    words = "--batch 4,32 --kv-len 2,8K --q-len 1,4 --heads 16 --heads 128 --kv-format FP8,half --page-size 1"
    fields = "batch: [4, 32], kv_len: [2, 8k], q_len: [1, 4], heads: [16, 128], kv_format: [fp8, fp16]"
    assert tool.json("shapes", *words.split()) == tool.json(
        "shapes", tool.write(f"{{{fields}, page_size: 1}}")
    )


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1-8", [1, 2, 4, 8]),
        ("1..6,64,128", [1, 2, 4, 6, 64, 128]),
        ("8-30:8", [8, 16, 24]),
        ("1k-16k:x4", [1024, 4096, 16384]),
        ("[4, 32, 4]", [4, 32]),
    ],
)
def test_lists_and_ranges(tool, text, values):
    assert [problem["batch"] for problem in tool.json("shapes", "--kv-len", 8, "--batch", text)] == values


def test_a_range_of_q_len_has_every_value(tool):
    assert listed(tool, "--batch 1 --kv-len 8 --q-len 1-4", "q_len") == [(1,), (2,), (3,), (4,)]


def test_they_narrow_a_shape_file(tool):
    tool.write("{batch: [1, 3, 48, 100], kv_len: [1k, 8k], heads: [8, 16]}")
    words = "suite.yaml --batch 2-64 --kv-len 8k --heads 8"
    assert listed(tool, words, "batch", "kv_len", "heads") == [(3, 8192, 8), (48, 8192, 8)]
    assert "no workload has that --q-len" in tool.run("shapes", "suite.yaml", "--q-len", 2, code=2).stderr


def test_they_replace_a_models_grid(tool):
    model = f"--model {tool.write(json.dumps(DEEPSEEK_V3), 'config.json')} --tp 8"
    words = f"{model} --batch 48 --kv-len 100k --q-len 1,2"
    assert listed(tool, words, "heads", "batch", "kv_len", "q_len") == [
        (16, 48, 102400, 1),
        (16, 48, 102400, 2),
    ]
    assert listed(tool, f"{model} --kv-len 32k", "batch") == [(1,), (4,), (16,)]
    for more, cause in [
        ("--heads 4", "--tp"),
        ("--kv-len 2m", "no problem"),
        ("--batch 1m --kv-len 1024m", "PiB"),
    ]:
        assert cause in tool.run("shapes", *f"{model} {more}".split(), code=2).stderr


def test_every_command_with_a_suite_takes_them(tool):
    shape = ["--batch", 2, "--kv-len", 32, "--heads", 2, "--backend", "cpu"]
    tool.run(*shape, "--kernel", "bmm")
    assert tool.json("route", "--batch", 2, "--kv-len", 32)["match"] == "measured"
    assert tool.json("submit", tool.plugin, "--kernel", "plain", *shape)["accepted"]
    assert "mla 2 heads" in tool.run("memory", *shape).stdout
    trace = tool.write("time,prompt_tokens,output_tokens\n0,8,2\n", "log.csv")
    assert "mla 2 heads" in tool.run("replay", "--heads", 2, "--trace", trace, "--backend", "cpu").stdout
    paired = ["compare", "--paired", tool.program, tool.program, "--rounds", 2, "--threshold", 1000]
    assert "2 x 32" in tool.run(*paired, "--accept-inconclusive", *shape).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--batch 4", "both --batch and --kv-len"),
        ("--batch 0 --kv-len 8", "--batch: batch is 0; use a value from 1"),
        ("--batch 4,,8 --kv-len 8", "--batch: a value is missing"),
        ("--batch 8-2 --kv-len 8", "--batch: to is 2"),
        ("--batch 1- --kv-len 8", "--batch: '1-' is no range"),
        ("--batch 1-8:x1 --kv-len 8", "never grows"),
        ("--batch 4 --kv-len 8,192", "thousands comma"),
        ("--batch 4 --kv-len long", "--kv-len: "),
        ("--batch 4 --kv-len 2 --q-len 4", "--q-len: q_len is above every kv_len"),
        ("--batch 4 --kv-len 8 --kv-format fp7", "--kv-format: unknown"),
        ("--batch 4 --kv-len 8 --tp 2", "--heads"),
        ("--batch 1-4k:1 --kv-len 1-4k:1", "more than 100000 problems"),
    ],
)
def test_bad_values_are_refused_by_their_option(tool, words, cause):
    assert cause in tool.run(*words.split(), code=2).stderr
    assert not tool.files()
