"""Sparse layers, from a shape file to a table."""

import math
import subprocess

import pytest
from submitting import category, submit
from test_check import BF16_ONE, BF16_THREE, case
from test_wrong_results import replayed

from conftest import ROOT

MISTAKES = "none drops doubles scales stops_at_hole skips_repeats ignores_lens no_sink sink_in_lse"
V32 = "kv_format: fp8_dsv32, heads: 4, topk: 64, batch: 2, kv_len: 1k"
V4 = "kv_format: fp8_dsv4, heads: 4, head_dim: 512, window: 32, sinks: true, batch: 2, kv_len: 1k"


@pytest.fixture(scope="module")
def lister(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("lister") / "lister.so"
    compiler = ["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT}/include"]
    subprocess.run([*compiler, ROOT / "tests/cli/entries/mistaken_lists.c", "-lm", "-o", plugin], check=True)
    return plugin


def lister_suite(mistake):
    pinned = f"{{lister: {{mistake: {MISTAKES.split().index(mistake)}}}}}"
    return f"{{heads: 4, topk: 2048, sinks: true, batch: 1, kv_len: 8k, kernels: {pinned}}}"


def test_an_honest_plugin_passes(tool, lister):
    tool.tune(lister_suite("none"), "--plugin", lister)
    assert tool.query("SELECT DISTINCT kernel FROM routes") == [("lister",)]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("drops", "it missed entry 1237 "),
        ("doubles", "it doubled entry 1237 "),
        ("scales", "query token 0 (2048 listed) has a relative error"),
        ("stops_at_hole", "given by lists padded with -1"),
        ("skips_repeats", "given by lists padded with -1"),
        ("ignores_lens", "given by lists with lengths"),
        ("no_sink", "the output is the reference times"),
        ("sink_in_lse", "has the log-sum-exp"),
    ],
)
def test_each_mistake_is_caught_explained_and_replayed(tool, lister, mistake, words):
    tool.tune(lister_suite(mistake), "--plugin", lister, code=1)
    [(message,)] = tool.query("SELECT message FROM timings WHERE status = 'incorrect'")
    assert words in message
    assert replayed(tool, message) in message
    assert tool.count("routes") == 0


def test_layers_are_tuned_routed_and_exported(tool):
    layers = f"{{{V32}, lists: [clustered, uniform]}}, {{{V4}, compress: 4, topk: 16, q_len: 2}}, {{{V4}}}"
    tool.tune(f"workloads: [{layers}]")
    columns = "topk, compress, sinks, lists, status, floor_us > 0, format_loss > 0"
    assert set(tool.query(f"SELECT {columns} FROM timings WHERE kernel LIKE 'persistent%'")) == {
        (64, 0, 0, "clustered", "ok", 1, 1),
        (64, 0, 0, "uniform", "ok", 1, 1),
        (16, 4, 1, "clustered", "ok", 1, 1),
        (0, 0, 1, "clustered", "ok", 1, 1),
    }
    tool.run("export", "--out", "table.json")
    asked = ("route", "--table", "table.json", "--batch", 2, "--kv-len", "1k")
    assert tool.json(*asked, "--topk", 64)["match"] == "measured"
    assert tool.json(*asked, "--sinks", "true", "--compress", 4, "--q-len", 2)["match"] == "measured"
    assert tool.json(*asked, "--compress", 4, "--topk", 65)["match"] == "fallback"
    header = tool.write(tool.run("export", "--format", "header").stdout, "table.hpp")
    subprocess.run(["c++", "-std=c++17", "-fsyntax-only", header], cwd=tool.folder, check=True)


def test_routes_for_any_length(tool):
    tool.tune(f"{{{V4}, compress: 128, kv_capacity: 8k}}")
    assert tool.json("route", "--batch", 4, "--kv-len", "any")["match"] != "fallback"


def test_kernels_that_do_not_declare_it_are_not_asked(tool):
    kernels = ("--plugin", tool.plugin, "--kernel", "bmm", "--kernel", "plain")
    [problem] = tool.json(*tool.tune_words("{topk: 8, batch: 1, kv_len: 64}"), *kernels, code=1)["problems"]
    assert problem["reason"] == "bmm_openblas does not support topk; plain does not support topk"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("kv_format: fp8_dsv4", "holds an MLA latent with qk_dim 512"),
        ("compress: 4", "compress needs a window"),
        ("topk: 8, window: 8", "would both choose from one cache"),
        ("topk: 8, kv_format: mxfp4", "cannot be read through token lists"),
        ("topk: 8, op: gqa, heads: 2, kv_heads: 1, head_dim: 64", "need op mla"),
        ("sinks: maybe", "unknown sinks 'maybe'"),
        ("op: indexer, heads: 64, topk: 8, soft_cap: 30", "soft_cap does not apply to an indexer"),
        ("lists: uniform", "lists is for sparse layers"),
    ],
)
def test_what_describes_no_layer_is_refused(tool, fields, words):
    assert words in tool.run("shapes", tool.write(f"{{batch: 1, kv_len: 8, {fields}}}"), code=2).stderr


def test_an_entry_is_ranked_on_token_lists(tool, lister):
    assert category(submit(tool, lister, suite=lister_suite("none"))) == ("bf16", "exact", "graph")
    [entry] = submit(tool, lister, suite=lister_suite("drops"), code=1)["entries"]
    assert entry["status"] == "incorrect"


def test_memory_counts_both_caches_in_whole_pages(tool):
    suite = tool.write(f"workloads: [{{{V32}, layers: 3}}, {{{V4}, compress: 128, layers: 1}}]")
    one, two = tool.json("memory", "--shapes", suite, "--backend", "cpu")["models"]
    assert one["cache_bytes"] == 3 * 2 * 1024 * 656
    assert two["cache_bytes"] == 2 * (2 * 37440 + 4 * 1728)  # a window's two pages, and 8 entries in pairs
    assert one["workspace_is_exact"]
    assert "indexer" in tool.run("memory", "--shapes", suite, "--backend", "cpu").stderr


def listed_case(**changes):
    """Slot 0 holds 3 and slot 1 holds 1. The list names them 1 and 3 times, and a sink takes half."""
    return case(
        **{
            **dict.fromkeys(("qo_indptr", "kv_lens", "block_table")),
            "indices": ("I32", [1, 1, 6], [1, -1, 0, 1, 1, 99]),
            "index_lens": ("I32", [1], [5]),
            "sinks": ("F32", [1], [math.log(4)]),
            "out": ("F32", [1, 1, 512], [0.75] * 512),
            "lse": ("F32", [1, 1], [math.log(4)]),
            **changes,
        }
    )


def test_case_files_with_lists(tool):
    second = {
        "k2": ("BF16", [1, 2, 1, 576], [BF16_ONE] * 576 + [BF16_THREE] * 576),
        "indices2": ("I32", [1, 1, 2], [1, 1]),
        "out": ("F32", [1, 1, 512], [1.2] * 512),
        "lse": ("F32", [1, 1], [math.log(6)]),
    }
    tool.run("check", tool.write(listed_case(), "one"), tool.write(listed_case(**second), "two"))
    assert "relative error" in tool.run("check", tool.write(listed_case(sinks=None), "bare"), code=1).stdout
    for changes, words in [
        ({"index_lens": None}, "indices[0][5] is 99; use -1, or one of the cache's 2 slots"),
        ({"index_lens": ("I32", [1], [7])}, "index_lens[0] is 7"),
        ({"k2": second["k2"]}, "'indices2' is missing"),
        ({"sinks": ("F32", [2], [0, 0])}, "tensor 'sinks' has the shape [2]"),
    ]:
        assert words in tool.run("check", tool.write(listed_case(**changes), "bad"), code=2).stderr


def test_the_shipped_suites_read(tool):
    assert {problem["heads"] for problem in tool.json("shapes", "deepseek-v32")} == {8, 16, 64, 128}
    kinds = {(problem["compress"], problem["topk"]) for problem in tool.json("shapes", "deepseek-v4")}
    assert kinds == {(0, 0), (4, 512), (4, 1024), (128, 0)}
