"""What gets shipped: a whole table, of the label that was meant, from the trials that count."""

import json
import os
import signal
import subprocess

import pytest
from databases import stored_trials
from limits import enlarge, scattered
from processes import wait_for
from submitting import submit

SUITE = "{batch: [1, 2], kv_len: [64, 128], heads: 2}"
ONE = "{batch: 1, kv_len: 64, heads: 2}"
# The first problem ends, and the second never does.
STUCK = """workloads:
  - {batch: 1, kv_len: 64, heads: 2, kernels: splitk}
  - {batch: 2, kv_len: 64, heads: 2, kernels: bad_hang}"""


def interrupt(tool, stop, *words):
    before = stored_trials(tool.database) and tool.count("outcomes")
    process = tool.start(*tool.tune_words(STUCK), "--plugin", tool.plugin, *words)
    wait_for(lambda: stored_trials(tool.database) and tool.count("outcomes") > before)
    process.send_signal(stop)
    process.communicate(timeout=60)


def kernels(tool, *words):
    return {route["kernel"] for route in tool.json("export", *words)["routes"]}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_tune_is_exported_only_on_request(tool, stop):
    interrupt(tool, stop)
    for form in ("json", "csv", "header", "submission", "baseline", "gbench"):
        errors = tool.run("export", "--format", form, "--out", "out", code=2).stderr
        assert ("2 x 64" in errors, "1 x 64" in errors, "--allow-incomplete" in errors) == (True, False, True)
    assert not (tool.folder / "out").exists()
    assert kernels(tool, "--allow-incomplete") == {"splitk_cpu"}

    tool.tune(STUCK.replace("bad_hang", "bmm"))
    assert kernels(tool) == {"splitk_cpu", "bmm_openblas"}


def test_a_spent_budget_leaves_holes_and_a_problem_too_large_does_not(tool):
    tool.tune(ONE, "--kernel", "bmm")
    suite = "workloads: [{batch: [1, 2], kv_len: 64, heads: 2, kernels: bmm}, {batch: 4096, kv_len: 64m}]"
    tool.tune(suite, "--budget", "0.001ms")
    assert "lacks 2 problems" in tool.run("export", code=2).stderr
    tool.tune(ONE, "--kernel", "bmm", "--db", "new.db")
    assert "unfinished" in tool.run("compare", tool.database, "new.db", code=2).stderr
    assert "too large" in tool.tune(suite).stdout
    assert kernels(tool) == {"bmm_openblas"}


def test_a_missing_shard_is_a_hole(tool):
    for index in (0, 1):
        tool.tune(SUITE, "--kernel", "bmm", "--shard", f"{index}/2", "--db", f"{index}.db", "--fresh")
    tool.run("merge", "0.db")
    assert "missing shard 1/2" in tool.run("export", code=2).stderr
    tool.run("merge", "1.db")
    assert sum(len(route["measured"]) for route in tool.json("export")["routes"]) == 4


def test_a_side_experiment_does_not_ship(tool):
    tool.tune(ONE)
    table, baseline = (tool.run("export", "--format", form).stdout for form in ("json", "baseline"))
    submit(tool, tool.plugin, "--kernel", "plain", "--label", "try", suite=ONE)
    tool.tune(ONE, "--kernel", "bmm", "--mode", "cold")
    tool.tune(ONE, "--kernel", "bmm", "--label", "one kernel")
    assert tool.run("export", "--format", "baseline").stdout == baseline
    tool.tune(ONE, "--kernel", "bmm")
    assert tool.run("export").stdout == table
    answer = tool.json("route", "--batch", 1, "--kv-len", 64)
    assert (answer["label"], answer["mode"]) == ("default", "graph")
    assert kernels(tool, "--label", "try") == {"plain"}
    assert kernels(tool, "--mode", "cold") == {"bmm_openblas"}


def test_an_only_label_is_taken_and_any_other_doubt_is_refused(tool, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    tool.tune(ONE, "--kernel", "bmm", "--label", "monday", "--mode", "cold")
    assert tool.json("export")["mode"] == "cold"
    tool.tune(ONE, "--kernel", "bmm", "--label", "monday")
    assert tool.json("export")["mode"] == "graph"
    tool.tune(ONE, "--kernel", "bmm", "--label", "tuesday")
    errors = tool.run("export", code=2).stderr
    assert ("'monday'" in errors, "'tuesday'" in errors) == (True, True)

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    tool.tune(ONE, "--kernel", "bmm", "--label", "tuesday")
    assert "2 units" in tool.run("export", "--label", "tuesday", code=2).stderr
    assert tool.json("export", "--label", "tuesday", "--device", "/2 units")["device"]["units"] == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_old_routes_stay_until_a_fresh_tune_is_whole(tool, stop):
    tool.tune("{batch: [1, 2], kv_len: 64, heads: 2, kernels: bmm}")
    before = [tool.run("export").stdout, tool.query("SELECT * FROM routes")]
    interrupt(tool, stop, "--fresh")
    assert [tool.run("export").stdout, tool.query("SELECT * FROM routes")] == before

    # The next run goes on from there.
    tool.tune(STUCK.replace("bad_hang", "persistent"))
    assert tool.query("SELECT DISTINCT batch FROM timings WHERE run = 3") == [(2,)]
    assert kernels(tool) == {"splitk_cpu", "persistent_cpu"}


def test_trials_from_before_a_fresh_tune_no_longer_count(tool):
    tool.tune(SUITE, "--kernel", "bmm")
    tool.query("UPDATE trials SET samples_us = '[0.001]'")
    tool.tune(ONE, "--kernel", "splitk", "--fresh")
    baseline = json.loads(tool.run("export", "--format", "baseline").stdout)["problems"]
    found = {(problem["batch"], problem["kv_len"]): problem["kernel"] for problem in baseline}
    assert found == {(1, 64): "splitk_cpu"} | dict.fromkeys([(1, 128), (2, 64), (2, 128)], "bmm_openblas")
    assert tool.json("route", "--batch", 1, "--kv-len", 64)["kernel"] == "splitk_cpu"

    tool.tune(ONE, "--kernel", "splitk", "--db", "base.db")
    verdicts = tool.json("compare", "base.db", tool.database, "--threshold", 1000, "--accept-inconclusive")
    assert verdicts["problems"][0]["new"]["kernel"] == "splitk_cpu"


def test_scattered_shapes_give_a_table_that_loads(tool):
    shapes = scattered(1500)
    tool.tune(ONE, "--kernel", "splitk")
    enlarge(tool.database, shapes, 1)
    tool.run("merge", tool.database)
    assert len(shapes) <= tool.count("routes") <= 2 * len(shapes) + 8192
    tool.run("export", "--allow-incomplete", "--out", "table.json")
    batch, kv_len = shapes[0]
    assert (
        tool.json("route", "--table", "table.json", "--batch", batch, "--kv-len", kv_len)["match"]
        == "measured"
    )


def test_the_next_export_removes_what_a_killed_one_left(tool):
    tool.tune(ONE, "--kernel", "bmm")
    before = set(os.listdir(tool.folder))
    # Dies as it waits for the disk, with the draft written.
    source = tool.write("#include <signal.h>\nint fsync(int file) { return raise(SIGKILL); }", "dying.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", tool.folder.parent / "dying.so"], cwd=tool.folder, check=True
    )
    dying = {"LD_PRELOAD": str(tool.folder.parent / "dying.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    process = tool.start("export", "--format", "header", "--out", "routes", env=os.environ | dying)
    process.communicate(timeout=60)
    assert process.returncode == -signal.SIGKILL
    assert not (tool.folder / "routes").exists()

    tool.run("export", "--out", "routes")
    assert set(os.listdir(tool.folder)) - before == {source, "routes"}
    assert (tool.folder / "routes").read_text() == tool.run("export").stdout
