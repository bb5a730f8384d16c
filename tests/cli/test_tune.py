import csv
import io
import json
import os
import signal
import subprocess
import time

import pytest
from databases import stored_trials
from processes import children_of, is_running, wait_for
from submitting import build_unruly

SMALL = "batch: [1, 2]\nkv_len: [64, 256]\nheads: 4\n"
ONE = "batch: 2\nkv_len: 1024\nheads: 4\n"


def test_a_sweep_stores_timings_and_routes_and_resumes(tool):
    result = tool.tune(SMALL)
    assert "geomean" in result.stdout
    assert "[4/4]" in result.stderr
    families = {kernel.split("_")[0] for (kernel,) in tool.query("SELECT kernel FROM timings")}
    assert families == {"bmm", "splitk", "persistent"}
    sound = "status = 'ok' AND median_us > 0 AND floor_us > 0 AND rel_error BETWEEN 1e-4 AND 0.01"
    assert tool.count(f"timings WHERE {sound}") == tool.count("timings")
    assert tool.query("PRAGMA user_version") == [(3,)]
    assert [path.name for path in tool.database.parent.iterdir()] == ["mla.db"]

    for batch, kv_len, match in [(2, 256, "measured"), (3, 200, "nearest")]:
        route = tool.json("route", "--batch", batch, "--kv-len", kv_len)
        region = (
            "NOT any_length AND ? BETWEEN batch_min AND batch_max AND ? BETWEEN kv_len_min AND kv_len_max"
        )
        [(kernel, params)] = tool.query(f"SELECT kernel, params FROM routes WHERE {region}", batch, kv_len)
        assert (route["kernel"], route["params"], route["match"]) == (kernel, json.loads(params), match)
    assert tool.json("route", "--batch", 1, "--kv-len", 64, "--heads", 8)["match"] == "fallback"

    trials, routes = tool.count("timings"), tool.query("SELECT * FROM routes")
    tool.tune(SMALL)
    assert (tool.count("timings"), tool.query("SELECT * FROM routes")) == (trials, routes)


@pytest.mark.parametrize("words", [["--fresh"], ["--label", "other"], ["--mode", "cold"]])
def test_these_measure_again(tool, words):
    tool.tune(ONE, "--kernel", "bmm")
    tool.tune(ONE, "--kernel", "bmm", *words)
    assert tool.query("SELECT run, count(*) FROM timings GROUP BY run") == [(1, 4), (2, 4)]


@pytest.mark.parametrize(("samples", "noise"), [("[100, 101, 102]", 0.006), ("[50, 100, 150]", 0.31)])
def test_scattered_times_are_pointed_out(tool, samples, noise):
    suite = ONE + "kernels: bmm"
    tool.tune(suite)
    tool.query("UPDATE trials SET samples_us = ?", samples)
    assert tool.json(*tool.tune_words(suite))["problems"][0]["noise"] == pytest.approx(noise, rel=0.03)
    assert ("1 of 1 times are uncertain" in tool.tune(suite).stdout) == (noise > 0.05)


def test_a_shape_file_pins_parameters(tool):
    tool.tune(ONE + "kernels: {splitk: {splits: [3, 5], tile: 16}}")
    tried = [json.loads(params) for (params,) in tool.query("SELECT DISTINCT params FROM timings")]
    assert sorted((params["splits"], params["tile"]) for params in tried) == [(3, 16), (5, 16)]


def test_wrong_kernels_each_cost_one_trial_and_are_never_routed(tool):
    others = ["--kernel", "[!e]*"]
    result = tool.tune(ONE, "--plugin", tool.plugin, *others, "--timeout", "3s", "--json", code=1)
    failures = {
        failure["kernel"]: failure["status"]
        for failure in json.loads(result.stdout)["problems"][0]["failures"]
    }
    wrong = ["zeros", "split", "last_token", "half", "overrun", "deferred", "cached"]
    assert failures == {
        **{f"bad_{name}": "incorrect" for name in wrong},
        **{"bad_crash": "crashed", "bad_exit": "crashed", "bad_hang": "timed_out"},
        **{"bad_launch": "launch_error", "greedy": "out_of_memory"},
    }
    assert dict(tool.query("SELECT kernel, status FROM timings WHERE median_us IS NULL")) == failures
    assert tool.query("SELECT DISTINCT status FROM timings WHERE kernel = 'plain'") == [("ok",)]
    assert tool.count("routes WHERE kernel LIKE '%_cpu' OR kernel LIKE 'bmm%'") == tool.count("routes") > 0


def test_a_kernels_start_up_is_outside_the_deadline(tool):
    plugin = build_unruly(tool, "slow.so", flags=["-DSTART_UP_S=3"])
    tool.tune("{batch: 1, kv_len: 1}", "--plugin", plugin, "--kernel", "unruly", "--timeout", "2s")
    assert tool.query("SELECT DISTINCT status FROM timings") == [("ok",)]


def test_a_cached_result_fails_on_new_data(tool):
    result = tool.tune(ONE, "--plugin", tool.plugin, "--kernel", "bad_cached", code=1)
    assert "no working kernel" in result.stdout
    assert tool.query("SELECT round, status FROM timings") == [
        (0, "ok"),
        (1, "ok"),
        (2, "ok"),
        (3, "incorrect"),
    ]
    assert tool.count("routes") == 0


def test_a_kernels_message_stays_text(tool):
    result = tool.tune(ONE, "--plugin", tool.plugin, "--kernel", "bad_launch", code=1)
    assert "DROP TABLE" in result.stdout
    assert "\x1b" not in result.stdout


def test_an_unsupported_problem_fails_and_an_oversized_one_is_skipped(tool):
    assert "int4_fp8" in tool.tune(ONE + "kv_format: int4_fp8", code=1).stdout
    assert tool.query("SELECT DISTINCT status FROM timings") == [("unsupported",)]
    summary = tool.json(*tool.tune_words("workloads: [{batch: 4096, kv_len: 64m}, {batch: 1, kv_len: 64}]"))
    assert [problem["status"] for problem in summary["problems"]] == ["too_large", "ok"]


def test_a_budget_leaves_the_rest_for_the_next_run(tool):
    assert "budget ran out" in tool.tune(SMALL, "--budget", "1ms").stdout
    assert "budget ran out" not in tool.tune(SMALL).stdout
    assert tool.count("(SELECT DISTINCT batch, kv_len FROM timings)") == 4


def test_a_missing_device_is_said_once_or_required(tool):
    suite = ONE + "device: MI355X\nkernels: bmm"
    tool.tune(suite, "--require-device", code=3)
    tool.run("--shapes", "suite.yaml", "--backend", "hip", code=3)
    assert not tool.database.exists()
    assert tool.tune(suite).stderr.count("MI355X") == 1


def test_a_gpu_with_an_old_driver_is_no_reason_to_tune_the_cpu(tool, monkeypatch):
    if "cuda" not in {kernel["backend"] for kernel in tool.json("kernels", "--backend", "cpu")}:
        pytest.skip("this build has no cuda backend")
    driver = tool.write("int cuDriverGetVersion(int* version) { *version = 11080; return 0; }", "driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", driver, "-o", "libcuda.so.1"], cwd=tool.folder, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tool.folder))
    errors = tool.run("--shapes", tool.write(ONE), code=3).stderr
    assert "driver is for CUDA 11.8, and this build needs a driver for CUDA 1" in errors
    assert not tool.database.exists()
    tool.tune(ONE, "--kernel", "bmm")


def test_backend_gpu_never_takes_the_cpu(tool, monkeypatch):
    for hiding in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(hiding, "")
    assert "no GPU can be used" in tool.run("--shapes", tool.write(ONE), "--backend", "gpu", code=3).stderr


def test_a_winner_keeps_its_route_only_if_it_holds_on_draws_around_it(tool):
    def set_times(condition, time_us):
        tool.query(f"UPDATE trials SET samples_us = ? WHERE {condition}", json.dumps([time_us]))

    def routed():
        tool.tune(suite)
        return tool.json("route", "--batch", 4, "--kv-len", 256)["kernel"]

    suite = "{batch: 4, kv_len: 256, heads: 4, kernels: [bmm, persistent]}"
    tool.tune(suite)
    set_times("kernel = 'bmm_openblas'", 90)
    set_times("kernel != 'bmm_openblas'", 100)
    routed()
    assert tool.query("SELECT count(DISTINCT batch || kv_len) FROM draws WHERE kernel = 'bmm_openblas'") == [
        (2,)
    ]
    set_times("holdout", 100)
    assert routed() == "bmm_openblas"
    set_times("holdout AND kernel = 'bmm_openblas'", 130)
    assert routed() == "persistent_cpu"


def test_held_out_shapes_get_regrets_and_no_routes(tool):
    summary = tool.json(*tool.tune_words(SMALL), "--holdout", 2, "--refine")
    assert [regret["policy"] for regret in summary["regret"]] == [
        "table",
        "no table",
        "best single",
        "hybrid",
        "fixed32",
        "vllm",
    ]
    assert len(summary["holdout"]) == 2
    for shape in summary["holdout"]:
        assert (
            tool.json("route", "--batch", shape["batch"], "--kv-len", shape["kv_len"])["match"] == "nearest"
        )


def test_exports_carry_the_routes_and_keep_a_label_as_text(tool):
    tool.tune(ONE, "--label", '=cmd|"x", y')
    tool.run("export", "--format", "json", "--out", "routes.json")
    shape = ["route", "--batch", 2, "--kv-len", "1k"]
    route = tool.json(*shape)
    assert tool.json(*shape, "--table", "routes.json") == route
    rows = list(csv.DictReader(io.StringIO(tool.run("export", "--format", "csv").stdout)))
    assert [row["label"] for row in rows] == ['\'=cmd|"x", y'] * tool.count("routes")

    tool.tune(ONE, "--table", "routes.json", "--label", "gate")
    assert tool.query("SELECT DISTINCT kernel FROM timings WHERE label = 'gate'") == [(route["kernel"],)]
    before = tool.files()
    tool.run("export", "--out", "results/mla.db", code=2)
    tool.run("export", "--table", "routes.json", "--db", "x.db", "--out", "results/mla.db", code=2)
    tool.run("export", "--table", "routes.json", "--format", "csv", "--out", "routes.json", code=2)
    tool.run("export", "--label", "gate", "--out", "no/folder.json", code=2)
    tool.run("export", "--label", "none", "--out", "routes.json", code=2)
    assert tool.files() == before

    (tool.folder / "routes.json").chmod(0o600)
    tool.run("export", "--label", "gate", "--out", "routes.json")
    assert (tool.folder / "routes.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("command", [["tune"], ["submit", "pytorch"]])
def test_a_label_must_be_text(tool, command):
    latin_1 = os.fsdecode(b"\xe9t\xe9")
    assert "not UTF-8" in tool.run(*command, *tool.tune_words(ONE), "--label", latin_1, code=2).stderr
    assert not tool.database.exists()


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
def test_a_database_that_is_not_ours_is_left_untouched(tool, kind):
    if kind == "newer":
        tool.tune(ONE, "--kernel", "bmm")
    tool.database.parent.mkdir(exist_ok=True)
    if kind == "text":
        tool.database.write_text("my notes")
    else:
        tool.query("PRAGMA user_version = 99" if kind == "newer" else "CREATE TABLE timings (x)")
    words = tool.tune_words(ONE)
    before = tool.files()
    for command in [words, ["route", "--batch", 1, "--kv-len", 1]]:
        assert ("newer" if kind == "newer" else "not an mla-tune") in tool.run(*command, code=2).stderr
    assert tool.files() == before


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopping_keeps_finished_trials_and_leaves_no_worker(tool, stop, code):
    suite = "workloads: [{batch: 1, kv_len: 64, kernels: bmm}, {batch: 2, kv_len: 64, kernels: bad_hang}]"
    process = tool.start(*tool.tune_words(suite), "--plugin", tool.plugin)
    wait_for(lambda: stored_trials(tool.database) == 4)
    workers = children_of(process.pid)
    assert len(workers) == 2
    time.sleep(0.5)  # for the hang to begin
    os.kill(process.pid, stop)
    process.communicate(timeout=60)
    assert process.returncode == code
    wait_for(lambda: not any(map(is_running, workers)))
    assert tool.query("PRAGMA integrity_check") == [("ok",)]
    assert "0 new trials" in tool.tune("batch: 1\nkv_len: 64\nkernels: bmm").stderr


def test_devices_and_kernels_say_what_cannot_run(tool):
    devices = {device["backend"]: device for device in tool.json("devices")}
    assert devices["cpu"]["available"]
    assert devices["hip"]["reason"]
    kernels = {kernel["name"]: kernel for kernel in tool.json("kernels", "--backend", "cpu")}
    assert "splits" in [param["name"] for param in kernels["splitk_cpu"]["params"]]
    assert all(kernel["available"] == (kernel["backend"] == "cpu") for kernel in kernels.values())
    assert "not a usable plugin" in tool.run("kernels", "--plugin", tool.write("text"), code=2).stderr


def test_an_ambiguous_route_names_the_option_that_decides(tool):
    table = tool.shipped.parent / "results" / "h100.json"
    words = ("route", "--table", table, "--batch", 32, "--kv-len", "8k", "--heads", 16, "--op", "mla")
    words += ("--page-size", 64)
    assert tool.run(*words, code=2).stderr.endswith("narrow it with --kv-format\n")
    assert tool.json(*words, "--kv-format", "fp8")["match"] == "measured"
