"""A field that no kernel has yet, and what kernels say that they compute."""

import json
import re

from submitting import build_unruly

from conftest import ROOT

CHUNKED = "{batch: 1, kv_len: 64, heads: 2, chunk: [0, 32]}"


def test_a_new_field_is_known_everywhere_and_given_to_no_kernel(tool):
    assert [problem["chunk"] for problem in tool.json("shapes", tool.write(CHUNKED))] == [0, 32]
    summary = tool.json(
        *tool.tune_words(CHUNKED), "--plugin", tool.plugin, "--kernel", "bmm", "--kernel", "plain", code=1
    )
    plain, chunked = summary["problems"]
    assert (plain["status"], chunked["status"]) == ("ok", "no_working_kernel")
    assert chunked["reason"] == "bmm_openblas does not support chunk; plain does not support chunk"
    assert set(tool.query("SELECT chunk, status FROM timings")) == {(0, "ok"), (32, "unsupported")}
    assert tool.query("SELECT DISTINCT chunk FROM routes") == [(0,)]
    assert "chunk" not in tool.run("export").stdout
    assert ",chunk," in tool.run("export", "--format", "csv").stdout
    assert (
        "does not support chunk"
        in tool.run("route", "--batch", 1, "--kv-len", 64, "--chunk", 32, code=1).stderr
    )


def test_a_kernel_cannot_pass_on_a_field_that_the_reference_lacks(tool):
    plugin = build_unruly(tool, "claims.so", flags=['-DFEATURES="mla bf16 q_bf16 chunk"'])
    result = tool.tune(CHUNKED, "--plugin", plugin, "--kernel", "unruly", code=1)
    assert "the reference does not support chunk" in result.stdout
    assert tool.query("SELECT DISTINCT chunk FROM timings") == [(0,)]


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
    documented = {}
    for line in (ROOT / "docs/kernels.md").read_text().split("## ")[0].splitlines():
        if line.startswith("| `"):
            names, _, features, _ = line.strip("|").split("|")
            documented |= {key: set(re.findall(r"\w+", features)) for key in re.findall(r"`(\w+)`", names)}
    kernels = tool.json("kernels", "--backend", "cpu")
    assert {kernel["name"]: documented.get(kernel["name"]) for kernel in kernels} == {
        kernel["name"]: set(kernel["features"]) for kernel in kernels
    }
    if "cuda" in {kernel["backend"] for kernel in kernels}:
        assert len(documented) == len(kernels)
