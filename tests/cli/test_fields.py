"""The fields of a problem, and what kernels say that they compute."""

import json

from manual import documented_kernels
from submitting import build_unruly

CHUNKED = "{batch: 1, kv_len: 64, heads: 2, chunk: [0, 32]}"


def test_a_field_is_known_everywhere_and_given_only_to_kernels_that_name_it(tool):
    assert [problem["chunk"] for problem in tool.json("shapes", tool.write(CHUNKED))] == [0, 32]
    summary = tool.json(*tool.tune_words(CHUNKED), "--plugin", tool.plugin, "--kernel", "plain", code=1)
    plain, chunked = summary["problems"]
    assert (plain["status"], chunked["status"]) == ("ok", "no_working_kernel")
    assert chunked["reason"] == "plain does not support chunk"
    assert set(tool.query("SELECT chunk, status FROM timings")) == {(0, "ok"), (32, "unsupported")}
    assert tool.query("SELECT DISTINCT chunk FROM routes") == [(0,)]
    assert "chunk" not in tool.run("export").stdout
    assert ",chunk," in tool.run("export", "--format", "csv").stdout

    tool.tune(CHUNKED, "--kernel", "bmm")
    assert tool.query("SELECT DISTINCT chunk FROM routes ORDER BY 1") == [(0,), (32,)]
    assert "bmm" in tool.run("route", "--batch", 1, "--kv-len", 64, "--chunk", 32).stdout


def test_a_kernel_that_claims_a_field_and_ignores_it_is_wrong(tool):
    plugin = build_unruly(tool, "claims.so", flags=['-DFEATURES="mla bf16 q_bf16 chunk"'])
    tool.tune(CHUNKED, "--plugin", plugin, "--kernel", "unruly", code=1)
    assert set(tool.query("SELECT chunk, status FROM timings")) == {(0, "ok"), (32, "incorrect")}


def test_an_old_plugin_binary_and_a_misspelt_feature_are_refused(tool):
    for flag, advice in [("-DABI=1", "rebuild it"), ('-DFEATURES="mla b16"', "unknown feature 'b16'")]:
        plugin = build_unruly(tool, "bad.so", flags=[flag])
        assert advice in tool.run("kernels", "--backend", "cpu", "--plugin", plugin, code=2).stderr


def test_a_database_with_a_later_releases_field_is_refused(tool):
    tool.tune(CHUNKED.replace("[0, 32]", "0"), "--kernel", "bmm")
    [(stored,)] = tool.query("SELECT json FROM geometries")
    tool.query("UPDATE geometries SET json = ?", json.dumps(json.loads(stored) | {"warp": 9}))
    assert "'warp', which this release lacks" in tool.run("export", code=2).stderr


def test_the_table_in_the_docs_has_each_kernels_features(tool):
    documented = {name: features for name, (_, features) in documented_kernels().items()}
    kernels = tool.json("kernels", "--backend", "cpu")
    assert {kernel["name"]: documented.get(kernel["name"]) for kernel in kernels} == {
        kernel["name"]: set(kernel["features"]) for kernel in kernels
    }
    if "cuda" in {kernel["backend"] for kernel in kernels}:
        assert len(documented) == len(kernels)
