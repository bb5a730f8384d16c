"""What gets routed: what is right on all that it will meet, as far as it was measured."""

import csv
import io
import json

import pytest
from submitting import EXAMPLES, build_unruly, needs_plain_build, submit

from conftest import ROOT

WHOLE_PAGES = "{batch: 2, kv_len: 128, heads: 2}"
FOUR = "{batch: [1, 2], kv_len: [64, 128], heads: 2}"
HALVE = "out[0] = narrow(widen(out[0]) / 2), memset(out, 0, 512)"


def exported(tool, *words):
    return list(csv.DictReader(io.StringIO(tool.run("export", "--format", "csv", *words).stdout)))


def route(tool, batch, kv_len, *words):
    return tool.json("route", "--batch", batch, "--kv-len", kv_len, *words)


def test_a_kernel_that_is_wrong_only_off_its_shape_is_not_routed(tool):
    summary = tool.json(*tool.tune_words(WHOLE_PAGES), "--plugin", tool.plugin, "--kernel", "edge_*", code=1)
    failures = {failure["kernel"]: failure for failure in summary["problems"][0]["failures"]}
    assert set(failures) == {
        f"edge_{name}" for name in ("whole_pages", "empty", "indptr", "int64", "no_kv_lens")
    }
    assert "lengths 65, 1, 0, 331, 63" in failures["edge_whole_pages"]["message"]
    assert "int64 kv_indptr" in failures["edge_indptr"]["message"]
    assert tool.count("routes") == 0


@needs_plain_build
@pytest.mark.parametrize("refuses_other_steps", [False, True])
def test_an_entry_that_drops_the_last_partial_page_is_rejected(tool, monkeypatch, refuses_other_steps):
    monkeypatch.setenv("MLA_CACHE", str(tool.folder / "cache"))
    source = (
        (EXAMPLES / "plugin.cpp").read_text().replace("< sequence.kv_len;", "< sequence.kv_len / 64 * 64;")
    )
    if refuses_other_steps:
        source = source.replace(
            "config->step.q_len == 1", "config->step.q_len == 1 && config->step.batch == 2"
        )
    [entry] = submit(tool, tool.write(source, "plugin.cpp"), suite=WHOLE_PAGES, code=1)["entries"]
    assert (entry["status"], "on lengths 65, 1" in entry["reason"]) == ("incorrect", True)
    assert tool.count("routes") == 0


def test_the_edges_are_checked_once_for_a_build_and_also_for_stored_winners(tool, monkeypatch):
    plugin = build_unruly(tool, "unruly.so", 'if (config->step.batch == 5 && getenv("LAZY")) out[0] = 0x7FC0')
    words = ["--plugin", plugin, "--kernel", "unruly"]
    tool.tune(FOUR, *words)
    assert tool.count("edge_passes") == 1
    monkeypatch.setenv("LAZY", "1")
    assert "0 new trials" in tool.tune(FOUR, *words).stderr

    tool.query("DELETE FROM edge_passes")  # As an earlier release left it.
    assert "not finite" in tool.tune(FOUR, *words, code=1).stdout
    assert tool.count("routes") == 0


def test_a_route_keeps_its_hash_and_a_wrong_build_has_none(tool):
    def tune(suite, fault, code=0):
        plugin = build_unruly(tool, "unruly.so", fault)
        tool.tune(suite, "--plugin", plugin, "--kernel", "unruly", code=code)
        return "hash:" + tool.json("kernels", "--plugin", plugin)[-1]["hash"]

    def hashes():
        rows = exported(tool)
        table = tool.write(tool.run("export").stdout, "table.json")
        assert exported(tool, "--table", table) == rows
        return {
            (batch, kv_len): row["kernel_hash"]
            for batch in (1, 2)
            for kv_len in (64, 128)
            for row in rows
            if int(row["batch_min"]) <= batch <= int(row["batch_max"])
            and int(row["kv_len_min"]) <= kv_len <= int(row["kv_len_max"])
        }

    first = tune(FOUR, "")
    edited = tune("{batch: 1, kv_len: 64, heads: 2}", "lost = out")
    assert hashes() == {(1, 64): edited, (1, 128): first, (2, 64): first, (2, 128): first}

    wrong = tune("{batch: 2, kv_len: 128, heads: 2}", HALVE, code=1)
    assert wrong not in hashes().values()
    assert hashes()[2, 64] == first


def test_a_build_that_is_wrong_on_one_shape_is_routed_on_none(tool):
    plugin = build_unruly(tool, "unruly.so", f"if (config->step.kv_capacity == 200) {HALVE}")
    words = ["--plugin", plugin, "--kernel", "unruly"]
    tool.tune(FOUR, *words)
    tool.tune(FOUR, "--kernel", "bmm")
    tool.query("UPDATE trials SET samples_us = '[1]' WHERE kernel = 'unruly'")
    tool.tune(FOUR, *words)
    assert {row["kernel"] for row in exported(tool)} == {"unruly"}

    tool.tune("{batch: 1, kv_len: 200, heads: 2}", *words, "--label", "elsewhere", code=1)
    assert {row["kernel"] for row in exported(tool)} == {"bmm_openblas"}
    assert (
        "this build of unruly is routed nowhere" in tool.tune(FOUR, *words, "--kernel", "bmm", code=1).stdout
    )


def test_a_route_reaches_to_twice_and_half_of_what_was_measured(tool):
    tool.tune("{batch: [4, 8], kv_len: [100, 200], heads: 2, kernels: bmm}")
    for batch, kv_len, match in [
        (2, 50, "nearest"),
        (16, 400, "nearest"),
        (1, 100, "fallback"),
        (17, 100, "fallback"),
        (4, 49, "fallback"),
        (4, 401, "fallback"),
        (4, "any", "fallback"),
    ]:
        assert route(tool, batch, kv_len)["match"] == match, (batch, kv_len)
    assert route(tool, 8, 200, "--mean-kv-len", 150)["match"] == "measured"
    assert route(tool, 8, 200, "--mean-kv-len", 149)["match"] == "fallback"
    assert tool.query("SELECT batch_min, batch_max, kv_len_min, kv_len_max FROM routes") == [(2, 16, 50, 400)]


def test_a_stored_table_gets_the_same_bounds(tool):
    table = ["--table", ROOT / "tests/compat/table-1.json", "--op", "mla"]
    assert route(tool, 4, 1024, *table)["match"] == "nearest"
    for batch, kv_len in [(5, 512), (2, 1025), (2, "any")]:
        assert route(tool, batch, kv_len, *table)["match"] == "fallback"
    assert {(row["any_length"], row["batch_max"]) for row in exported(tool, *table[:2])} == {("0", "4")}


def test_a_route_for_any_length_has_met_a_skewed_batch(tool):
    tool.tune("{batch: 4, kv_len: [64, 16k], heads: 1, head_dim: 32, kernels: persistent}")
    loads = tool.query("SELECT DISTINCT lengths FROM draws WHERE kv_capacity = 16384")
    loads = [json.loads(lengths)["each"] for (lengths,) in loads]
    assert len(loads) == 6
    assert any(max(lengths) >= 4096 > 8 * sorted(lengths)[-2] - 1 for lengths in loads)
    assert any(0 in lengths for lengths in loads)
    assert route(tool, 8, "any")["match"] != "fallback"
    assert route(tool, 9, "any")["match"] == "fallback"


def test_an_engine_sets_the_pages_and_bands_and_keeps_listed_loads(tool):
    suite = "{heads: 1, head_dim: 32, lengths: {each: [900, 7, 7]}, kernels: persistent}"
    words = [*tool.tune_words(suite), "--engine", "sglang", "--holdout", 3]
    summary = tool.json(*words)
    bands = [(each["page_size"], each["batch_min"], each["batch_max"]) for each in summary["any_length"]]
    assert bands == [(1, 1, 1), (1, 2, 8), (1, 9, 32), (1, 33, 128), (1, 129, 512)]
    assert all(min(each["gains_over_no_table"]) >= 1 / 1.05 for each in summary["any_length"])
    assert tool.query("SELECT DISTINCT lengths, kv_capacity FROM draws WHERE holdout = 3") == [
        ('{"each":[900,7,7]}', 131072)
    ]
    assert [(each["policy"], each["any_length"], each["shapes"]) for each in summary["regret"]] == [
        ("table", True, 3),
        ("no table", True, 3),
    ]
    again = tool.run(*words)
    assert "0 new trials" in again.stderr
    assert "95th percentile" in again.stdout
    assert all(row["any_length"] == "1" for row in exported(tool))


def test_other_page_sizes_try_only_the_largest_ones_best(tool):
    suite = """{heads: 1, head_dim: 32, page_size: [1, 64], batch: 2, kv_len: 512, kv_capacity: 4k,
                kernels: [bmm, persistent, {splitk: {splits: [1, 2, 4]}}]}"""
    tool.tune(suite)
    tried = dict(
        tool.query("SELECT page_size, count(DISTINCT kernel || params) FROM draws GROUP BY page_size")
    )
    assert tried[64] > 3 >= tried[1]
    assert tool.count("draws WHERE kernel LIKE 'bmm%'") == 0
    assert route(tool, 2, "any")["route"]["page_size"] == 64
    assert route(tool, 2, "any", "--page-size", 1)["route"]["page_size"] == 1


def test_a_tune_for_any_length_that_ran_out_of_budget_is_not_exported(tool):
    tool.tune("{name: one, batch: 1, kv_len: 64, heads: 2, kernels: bmm}")
    assert "budget ran out" in tool.tune("{batch: 2, kv_len: 512, kv_capacity: 4k}", "--budget", "1ms").stdout
    assert "lacks 1 problems" in tool.run("export", code=2).stderr


@pytest.mark.parametrize(
    "narrowed",
    [["--kernel", "bmm"], ["--kernel", "splitk"]],
)
def test_the_closing_table_names_what_route_does(tool, narrowed):
    # The two scales are the same to a route.
    suite = "{batch: [1, 3], kv_len: 96, heads: 2, sm_scale: [0.04, 0.05]}"
    tool.tune(suite)
    tool.query("UPDATE trials SET samples_us = '[1]' WHERE kernel = 'persistent_cpu'")
    summary = tool.json(*tool.tune_words(suite), *narrowed)
    for problem in summary["problems"]:
        answer = route(tool, problem["batch"], 96)
        assert (problem["kernel"], problem["params"]) == (answer["kernel"], answer["params"])
        assert (problem["kernel"], problem["median_us"] > 0) == ("persistent_cpu", True)
        assert problem["best_tried"]["kernel"].startswith(narrowed[1])


def test_every_published_time_is_from_the_final_rounds(tool):
    suite = "{batch: 2, kv_len: 256, heads: 2}"
    tool.tune(suite)
    # Screening was disturbed: bmm, which is the hybrid rule here, took 216 times as long as the winner.
    tool.query("DELETE FROM trials WHERE round > 0")
    tool.query("UPDATE trials SET samples_us = iif(kernel = 'bmm_openblas', '[216e9]', '[1e9]')")
    [problem] = tool.json(*tool.tune_words(suite))["problems"]
    finals = "SELECT samples_us FROM timings WHERE kernel = 'bmm_openblas' AND round > 0"
    samples = sorted(sample for (text,) in tool.query(finals) for sample in json.loads(text))
    assert samples[0] <= problem["gain_over_hybrid"] * problem["median_us"] * (1 + 1e-9) < 1e9

    [board] = tool.json("leaderboard")["boards"]
    assert {row["name"] for row in board["entries"]} == {
        "tuned table",
        "bmm_openblas",
        "splitk_cpu",
        "persistent_cpu",
    }
    assert max(row["geomean_us"] for row in board["entries"]) < 1e9


def test_a_cpu_table_serves_another_thread_count(tool, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    tool.tune("{batch: 2, kv_len: 64, heads: 2, kernels: splitk}")
    tool.run("export", "--out", "table.json")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    answer = route(tool, 2, 64, "--table", "table.json", "--backend", "cpu")
    assert (answer["kernel"], answer["match"]) == ("splitk_cpu", "measured")
    assert "another thread count (1, not 3)" in answer["reason"]
