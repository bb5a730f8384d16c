"""`profile`, with a stand-in for ncu."""

import json
import os
import sys

import pytest

SHAPE = ["--batch", 2, "--kv-len", 64, "--heads", 2, "--backend", "cpu"]
NCU = """#!{python}
import json, os, pathlib, subprocess, sys
words = sys.argv[1:]
first = next(index for index, word in enumerate(words) if word.endswith("/mla-tune"))
pathlib.Path("ncu.json").write_text(json.dumps(words[:first]))
if os.environ.get("NCU_FAULT") == "refuses":
    sys.exit("==ERROR== ERR_NVGPUCTRPERM")
subprocess.run(words[first:], check=True)
if "--export" in words and "NCU_FAULT" not in os.environ:
    pathlib.Path(words[words.index("--export") + 1].replace("%%", "%")).write_text("a report")
print("Section: Speed Of Light")
"""


@pytest.fixture
def ncu_words(tool, tmp_path, monkeypatch):
    program = tmp_path / "ncu"
    program.write_text(NCU.format(python=sys.executable))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return lambda: " ".join(json.loads((tool.folder / "ncu.json").read_text()))


def chosen(tool, *words):
    result = tool.json("profile", *SHAPE, "--run-only", *words)
    return result["origin"], result["kernel"], result["params"]


def test_the_candidate_is_the_default_the_routed_or_the_given_one(tool):
    assert chosen(tool)[0] == "default"
    assert not tool.files()
    params = {"ctas": 0, "splits": 2, "tile": 16}
    tool.tune(f"{{batch: 2, kv_len: 64, heads: 2, kernels: {{splitk: {params}}}}}")
    assert chosen(tool) == chosen(tool, "--kernel", "splitk") == ("routed", "splitk_cpu", params)
    assert chosen(tool, "--param", "splits=4") == ("given", "splitk_cpu", params | {"splits": 4})
    assert chosen(tool, "--kernel", "persistent")[:2] == ("given", "persistent_cpu")


def test_a_route_to_a_plugin_needs_the_plugin(tool, mistaken):
    tool.run(*SHAPE, "--plugin", mistaken, "--kernel", "mistaken")
    assert chosen(tool, "--plugin", mistaken)[:2] == ("routed", "mistaken")
    assert "routed to mistaken; give its --plugin" in tool.run("profile", *SHAPE, code=2).stderr


def test_run_only_warms_up_makes_the_calls_and_lets_the_worker_end(tool, mistaken, monkeypatch):
    monkeypatch.setenv("COUNT_CALLS", "1")
    result = tool.run("profile", *SHAPE, "--plugin", mistaken, "--kernel", "rounding", "--run-only")
    assert result.stderr.splitlines() == ["a call", "a call", "a clean end"]
    assert "made 1 call" in result.stdout


def test_ncu_follows_the_worker_and_leaves_the_clocks_alone(tool, ncu_words):
    result = tool.run("profile", *SHAPE, "--ncu", "ncu", "--calls", 3)
    assert ncu_words() == "--target-processes all --profile-from-start off --clock-control none --set basic"
    assert all(part in result.stdout for part in ("made 3 calls", "Speed Of Light", "us without a profiler"))

    result = tool.json("profile", *SHAPE, "--ncu=ncu", "--out", "100% mine", "--ncu-flag=--set=roofline")
    assert (result["report"], result["status"]) == ("100% mine.ncu-rep", "ok")
    assert (tool.folder / result["report"]).exists()
    assert ncu_words().endswith(
        "none --export 100%% mine.ncu-rep --force-overwrite --page details --set=roofline"
    )


@pytest.mark.parametrize(
    ("fault", "cause"), [("refuses", "ERR_NVGPUCTRPERM"), ("no kernel", "did not write")]
)
def test_a_failure_of_ncu_is_no_success(tool, ncu_words, monkeypatch, fault, cause):
    monkeypatch.setenv("NCU_FAULT", fault)
    tool.write("of an earlier run", "old.ncu-rep")
    assert cause in tool.run("profile", *SHAPE, "--ncu", "ncu", "--out", "old.ncu-rep", code=3).stderr


def test_a_wrong_kernel_is_profiled_and_one_that_crashes_is_not(tool, ncu_words):
    words = ["profile", *SHAPE, "--plugin", tool.plugin, "--kernel"]
    assert "crashed" in tool.run(*words, "bad_crash", "--ncu", "ncu", code=1).stdout
    assert "crashed" in tool.run(*words, "bad_crash", "--run-only", code=1).stdout
    assert not (tool.folder / "ncu.json").exists()
    output = tool.run(*words, "bad_zeros", "--ncu", "ncu", code=1).stdout
    assert all(part in output for part in ("Speed Of Light", "all zeros"))


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("--batch 4", 2, "profile takes one shape, and these are 2"),
        ("--kernel splitk --param split=2", 2, "did you mean 'splits'"),
        ("--param splits", 2, "write it like splits=8"),
        ("--param splits=1,splits=2", 2, "given twice"),
        ("--kernel splitk_cpu --param splits=1m", 2, "use a value from"),
        ("--out a.ncu-rep", 2, "needs a CUDA device"),
        ("--out a.ncu-rep --run-only", 2, "--run-only leaves out"),
        ("--ncu ./absent", 3, "./absent was not found"),
    ],
)
def test_bad_arguments_are_refused(tool, words, code, cause):
    assert cause in tool.run("profile", *SHAPE, *words.split(), code=code).stderr
