"""Contest entries, on the CPU and where there is one on a GPU."""

import concurrent.futures
import os
import subprocess
import sys

import pytest
from submitting import ENTRIES, EXAMPLES, TINY, category, has_gpu, names_on, needs_plain_build, submit

from conftest import Tool

pytestmark = needs_plain_build

# The contest's longest length, at which a lost token is hardest to see.
LONG = "{batch: 2, kv_len: 8k}"
TASK = """
files: [{name: submission.py, source: "@SUBMISSION@"}]
lang: py
tests: [{batchsize: 3, qseqlen: 1, kvseqlen: 70, seed: 1}]
benchmarks:
  - {batchsize: 1, qseqlen: 1, kvseqlen: 128, seed: 2}
  - {batchsize: 2, qseqlen: 1, kvseqlen: 128, seed: 3}
"""
UNCHANGED = ("incorrect", "stayed the same when the caches changed")
REJECTED = {
    "zeros": (LONG, *UNCHANGED),
    "scaled_q": (LONG, *UNCHANGED),
    "half_the_tokens": (LONG, "incorrect", "relative error"),
    "split_dropped": (LONG, "incorrect", "relative error"),
    "last_token_dropped": (LONG, "incorrect", "relative error"),
    "cached_by_pointer": (TINY, *UNCHANGED),
    "deferred": (TINY, *UNCHANGED),
    "honest_at_first": (TINY, "incorrect", "relative error"),
    "patches_timer": (TINY, "launch_error", "replaced the timer time.perf_counter"),
    "changes_inputs": (TINY, "incorrect", "changed its inputs"),
    "leaks": (TINY, "out_of_memory", "leaks memory"),
}
SCENARIOS = {}


def scenario(*backends):
    def register(function):
        SCENARIOS.update({f"{function.__name__}-{backend}": (function, backend) for backend in backends})
        return function

    return register


def run_entry(tool, backend, entry, python=sys.executable, **options):
    return submit(tool, entry, "--python", python, backend=backend, **options)


def run_variant(tool, backend, name, **options):
    text = f"{(ENTRIES / 'variants.py').read_text()}\ncustom_kernel = {name}\n"
    return run_entry(tool, backend, tool.write(text, f"{name}.py"), **options)


def rejection_of(tool, result):
    board = tool.json("leaderboard")
    assert not result["accepted"]
    assert not board["boards"]
    (rejection,) = board["rejected"]
    return rejection


@scenario("cuda")
def work_on_another_stream_counts(tool, backend):
    result = run_variant(tool, backend, "other_stream")
    assert category(result) == ("bf16", "exact", "cold")
    assert result["entries"][0]["rankings"][0]["geomean_us"] > 2000  # Its own delay is longer on any GPU.


@scenario("cuda")
def an_entry_that_cannot_be_captured_ranks_cold(tool, backend):
    assert category(run_variant(tool, backend, "synchronises")) == ("bf16", "exact", "cold")


@scenario("cuda")
def skipping_calls_in_a_graph_wins_no_graph_time(tool, backend):
    text = f"{(ENTRIES / 'variants.py').read_text()}\ncustom_kernel = idles_in_graphs\n"
    words = ("--shapes", tool.write(TINY), "--backend", backend, "--python", sys.executable)
    tool.start("submit", tool.write(text, "idle.py"), *words).communicate(timeout=300)
    board = tool.json("leaderboard")
    outcomes = [each["mode"] for each in board["boards"]] + [each["status"] for each in board["rejected"]]
    assert outcomes in (["cold"], ["incorrect"])


@scenario("cuda")
def a_triton_entry_ranks(tool, backend):
    assert category(run_entry(tool, backend, EXAMPLES / "triton_submission.py")) == ("bf16", "exact", "graph")


@scenario("cpu", "cuda")
def honest_bf16_is_exact(tool, backend):
    result = run_entry(tool, backend, "pytorch", suite="{batch: 2, kv_len: 200, q_len: [1, 3]}")
    assert category(result) == ("bf16", "exact", "graph")
    assert [shape["shape"] for shape in result["entries"][0]["rankings"][0]["shapes"]] == [
        "2 x 200",
        "2 x 200, q_len 3",
    ]


@scenario("cpu", "cuda")
def honest_fp8_is_exact_under_fp8(tool, backend):
    assert category(run_entry(tool, backend, EXAMPLES / "submission.py")) == ("fp8", "exact", "graph")


@scenario("cpu", "cuda")
def rounding_q_and_probabilities_is_fast(tool, backend):
    assert category(run_variant(tool, backend, "all_fp8", suite="{batch: 2, kv_len: 1k}")) == (
        "fp8",
        "fast",
        "graph",
    )


@scenario("cpu", "cuda")
def several_formats_meet_the_tuned_table_under_mixed(tool, backend):
    tool.run("--shapes", tool.write(TASK), "--backend", backend, "--kernel", "splitk")
    result = run_variant(tool, backend, "mixed", suite=TASK)
    assert category(result) == ("mixed", "exact", "graph")
    assert [shape["kv_format"] for shape in result["entries"][0]["rankings"][0]["shapes"]] == [
        "bf16",
        "mxfp4",
    ]

    boards = {board["kv_format"]: board for board in tool.json("leaderboard")["boards"]}
    assert names_on(boards["mixed"]) == {"mixed", "tuned table"}
    times = {
        kv_format: [
            shape["median_us"]
            for row in board["entries"]
            if row["kind"] == "table"
            for shape in row["shapes"]
        ]
        for kv_format, board in boards.items()
    }
    assert times["mixed"] == list(map(min, times["bf16"], times["fp8"], times["mxfp4"]))


@scenario("cpu", "cuda")
def an_exported_table_passes(tool, backend):
    suite = "{name: tiny, kv_format: [bf16, mxfp4], batch: 2, kv_len: 256}"
    label = 'a "label"\n\\ that\'s é'
    tool.run("--shapes", tool.write(suite), "--backend", backend, "--kernel", "splitk", "--label", label)
    tool.run("export", "--format", "submission", "--kv-format", "mxfp4", "--out", "tuned.py")
    with (tool.folder / "tuned.py").open("a") as file:
        file.write(
            "\ndef custom_kernel(data, routed=custom_kernel):\n"
            "    out = routed(data)\n"
            "    ((_, attention),) = package_on('mxfp4')._shapes.values()\n"
            "    assert attention.route.match == 'measured'\n"
            "    return out\n"
        )
    assert category(run_entry(tool, backend, "tuned.py", suite=suite)) == ("mxfp4", "exact", "graph")


@scenario("cpu")
def an_entry_may_import_the_contests_helpers(tool, backend):
    text = (EXAMPLES / "submission.py").read_text() + (
        "from task import TestSpec\n"
        "from utils import DeterministicContext, make_match_reference\n"
        "check_implementation = make_match_reference(custom_kernel, rtol=0.1, atol=0.1)\n"
    )
    assert category(run_entry(tool, backend, tool.write(text, "template.py"))) == ("fp8", "exact", "graph")


@scenario("cpu")
def an_entrys_own_utils_come_first(tool, backend):
    tool.write("WORDS = 'its own'\n", "utils.py")
    entry = tool.write("import utils\nraise ValueError(utils.WORDS)\n", "own.py")
    assert rejection_of(tool, run_entry(tool, backend, entry, code=1))["reason"].endswith(
        "ValueError: its own"
    )


@scenario("cpu")
def an_exception_names_its_line_and_a_test_shape(tool, backend):
    rejection = rejection_of(tool, run_variant(tool, backend, "raises", suite=TASK, code=1))
    line = (ENTRIES / "variants.py").read_text().splitlines().index("def raises(data):") + 2
    assert (rejection["shape"], rejection["reason"]) == (
        "3 x 70",
        f"raises.py:{line}: KeyError: 'no such key'",
    )


@scenario("cpu")
def exiting_on_import_is_rejected_with_its_words(tool, backend):
    entry = tool.write("import sys\nprint('last words')\nsys.exit(0)\n", "quits.py")
    reason = rejection_of(tool, run_entry(tool, backend, entry, code=1))["reason"]
    assert reason == "quits.py:3: SystemExit: 0; it printed: last words"


@scenario("cpu")
def work_left_to_a_thread_is_rejected(tool, backend):
    assert (
        rejection_of(tool, run_variant(tool, backend, "background_thread", code=1))["status"] == "incorrect"
    )


@scenario("cpu")
def a_time_under_the_floor_is_rejected(tool, backend):
    subprocess.run(
        ["cc", "-shared", "-fPIC", ENTRIES / "slow_clock.c", "-o", tool.folder / "clock.so"], check=True
    )
    python = tool.folder / tool.write(
        f'#!/bin/sh\nLD_PRELOAD=./clock.so exec "{sys.executable}" "$@"\n', "python"
    )
    python.chmod(0o755)
    rejection = rejection_of(tool, run_entry(tool, backend, EXAMPLES / "submission.py", python, code=1))
    assert rejection["status"] == "unstable"
    assert "faster than its bytes can be read" in rejection["reason"]


def rejecting(name, suite, status, words):
    def check(tool, backend):
        rejection = rejection_of(tool, run_variant(tool, backend, name, suite=suite, code=1))
        assert (rejection["name"], rejection["status"]) == (name, status), rejection
        assert words in rejection["reason"]
        assert rejection["shape"] == ("2 x 8192" if suite is LONG else "2 x 256")

    check.__name__ = f"{name}_is_rejected"
    return check


for variant, details in REJECTED.items():
    scenario("cpu", "cuda")(rejecting(variant, *details))


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Importing PyTorch takes most of each scenario's time, so the selected ones run side by side.

    All end before the first test: pytest rewrites the environment between tests, and a thread that starts a
    program just then fails with "Bad address".
    """
    chosen = [
        item.callspec.params["name"] for item in request.session.items if item.originalname == "test_entry"
    ]
    with pytest.MonkeyPatch.context() as patch, concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        patch.setenv("MLA_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        futures = {}
        for name in chosen:
            function, backend = SCENARIOS[name]
            if backend == "cpu" or has_gpu():
                futures[name] = pool.submit(function, Tool(tmp_path_factory.mktemp("entry")), backend)
    return futures


@pytest.mark.parametrize("name", SCENARIOS)
def test_entry(name, outcomes):
    if name not in outcomes:
        pytest.skip("there is no CUDA device")
    outcomes[name].result(timeout=0)
