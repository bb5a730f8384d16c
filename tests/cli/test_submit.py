"""Plugins and sources as entries, contest shape files, and the leaderboard."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from submitting import (
    ENTRIES,
    EXAMPLES,
    TINY,
    build_unruly,
    category,
    has_gpu,
    names_on,
    needs_plain_build,
    submit,
)

from conftest import BUILD, ROOT

CUDA_HOME = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
ONE_TOKEN = "{name: one, batch: 1, kv_len: 1}"

needs_toolkit = pytest.mark.skipif(not (CUDA_HOME / "bin/nvcc").exists(), reason="there is no CUDA toolkit")


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MLA_CACHE", str(tmp_path / "cache"))


def unruly(tool, fault, *words, code=1):
    return submit(tool, ENTRIES / "unruly.c", f"--flag=-DFAULT={fault}", *words, suite=ONE_TOKEN, code=code)[
        "entries"
    ][0]


def test_each_kernel_of_a_plugin_is_judged(tool):
    patterns = [f"--kernel={pattern}" for pattern in ("plain", "greedy", "bad_[!h]*", "bad_half")]
    result = submit(tool, tool.plugin, *patterns, suite="{batch: 1, kv_len: 96}", code=1)
    wrong = ("zeros", "split", "last_token", "half", "overrun", "cached", "deferred")
    assert {entry["name"]: entry["status"] for entry in result["entries"]} == {
        "plain": "ok",
        "greedy": "out_of_memory",
        "bad_crash": "crashed",
        "bad_exit": "crashed",
        "bad_launch": "launch_error",
    } | {f"bad_{name}": "incorrect" for name in wrong}
    assert tool.query("SELECT DISTINCT kernel FROM timings") == [("plain",)]
    text = tool.run("leaderboard").stdout
    assert "DROP TABLE trials" in text
    assert "\033" not in text


@pytest.mark.parametrize(
    ("fault", "options", "status", "words"),
    [
        ("not C at all", [], "launch_error", "does not compile"),
        ("", ["--flag=-DABI=99"], "launch_error", "kernel ABI 99"),
        ('for (;;) puts("again")', [], "crashed", "MiB in one step; it printed: again"),
        ('puts("goodbye"), exit(7)', [], "crashed", "exited with code 7; it printed: goodbye"),
        ("for (;;)", ["--timeout", "1"], "timed_out", "within 1 s"),
        ("for (;;) leak(1 << 20)", ["--memory-limit", "0.5"], "crashed", "512 MiB of memory"),
        pytest.param("leak(4 << 20)", [], "out_of_memory", "leaks memory: 4 MiB", marks=needs_plain_build),
        ("key[575] ^= 1", [], "incorrect", "changed its inputs"),
    ],
)
def test_an_unruly_entry_is_rejected_in_its_own_words(tool, fault, options, status, words):
    entry = unruly(tool, fault, *options)
    assert entry["status"] == status
    assert words in entry["reason"]
    assert len(entry["reason"]) < 2000
    assert [each["reason"] for each in tool.json("leaderboard")["rejected"]] == [entry["reason"]]


def test_a_rejection_leaves_the_board_and_the_routes_as_they_were(tool):
    source = (ENTRIES / "unruly.c").read_text()
    good, bad = (
        tool.write(source.replace("FAULT;", text), f"{name}.c")
        for name, text in (("good", ""), ("bad", "abort();"))
    )
    tool.tune(ONE_TOKEN)
    submit(tool, good, suite=ONE_TOKEN)
    before = tool.json("leaderboard")["boards"], tool.run("export").stdout
    assert names_on(before[0][0]) >= {"unruly", "tuned table", "splitk_cpu", "persistent_cpu"}

    submit(tool, bad, suite=ONE_TOKEN, code=1)
    board = tool.json("leaderboard")
    assert (board["boards"], tool.run("export").stdout) == before
    assert [(each["name"], each["status"]) for each in board["rejected"]] == [("unruly", "crashed")]
    tool.run("merge", "--db", "merged.db", tool.database)
    assert tool.json("leaderboard", "--db", "merged.db") == board

    submit(tool, good, "--mode", "cold", suite=ONE_TOKEN)
    board = tool.json("leaderboard", "--mode", "cold")
    assert ([names_on(each) for each in board["boards"]], board["rejected"]) == ([{"unruly"}], [])


def test_only_the_same_file_or_a_given_name_replaces_an_entry(tool):
    def board_after(path, *words):
        submit(tool, path, *words, suite=ONE_TOKEN)
        return names_on(tool.json("leaderboard")["boards"][0])

    for folder in ("ada", "bob"):
        (tool.folder / folder).mkdir()
    both = {"unruly", "unruly (bob/entry.so)"}
    assert board_after(build_unruly(tool, "ada/entry.so")) == {"unruly"}
    assert board_after(build_unruly(tool, "bob/entry.so", "lost = out")) == both
    assert board_after(build_unruly(tool, "bob/entry.so", "lost = key")) == both
    assert board_after(shutil.copy(tool.folder / "ada/entry.so", tool.folder / "copy.so")) == both
    assert board_after(build_unruly(tool, "third.so", "lost = NULL"), "--name", "unruly") == both


def test_a_source_is_cached_by_its_content_and_its_headers(tool):
    def how(name):
        words = ("submit", name, "--shapes", tool.write(ONE_TOKEN), "--backend", "cpu")
        return "cached" if "cached: " in tool.run(*words).stderr else "compiled"

    source = '#include "fault.h"\n' + (ENTRIES / "unruly.c").read_text()
    tool.write("#define FAULT\n", "fault.h")
    assert [how(tool.write(source, name)) for name in ("first.c", "copy.c")] == ["compiled", "cached"]
    tool.write("#define FAULT (void)0\n", "fault.h")
    assert how("first.c") == "compiled"


@needs_plain_build
def test_a_plugin_is_swept_wins_routes_and_loads_into_libmla(tool):
    result = submit(tool, EXAMPLES / "plugin.cpp", suite="{kv_format: [bf16, fp8], batch: 2, kv_len: 256}")
    assert category(result) == ("bf16", "exact", "graph")
    assert tool.query("SELECT count(DISTINCT params) FROM timings") == [(3,)]
    tool.run("export", "--out", "table.json")
    program = f"""
import torch, mla_tune
q, cache = torch.zeros(2, 16, 576).bfloat16(), torch.full((8, 64, 576), 3.0).bfloat16()
for _ in range(2):
    attention = mla_tune.Attention(
        mla_tune.Geometry(heads=16), device="cpu", max_batch=2, kv_capacity=256, table="table.json")
    attention.plan(kv_indptr=torch.tensor([0, 4, 8]), kv_indices=torch.arange(8),
                   max_kv_len=256, total_kv_len=512)
    out, _ = attention.run(q, cache, sm_scale=1.0)
    print(attention.route.match, attention.route.kernel, out.unique().item())
    mla_tune.load_plugin({result["plugin"]!r})
"""
    paths = {"PYTHONPATH": str(ROOT / "python"), "MLA_LIBRARY": str(BUILD / "libmla.so.2")}

    def run_program():
        command = [sys.executable, "-c", program]
        return subprocess.check_output(
            command, cwd=tool.folder, env=os.environ | paths, text=True
        ).splitlines()

    assert run_program() == ["fallback persistent_cpu 3.0", "measured example_cpu 3.0"]

    # Another build of it has passed no check, so it does not get the routes.
    with open(result["plugin"], "ab") as plugin:
        plugin.write(b"edited")
    assert run_program() == ["fallback persistent_cpu 3.0"] * 2


def submit_cuda_source(tool, source):
    """Without a GPU it gets as far as the kernel's description."""
    words = ("submit", source, "--shapes", tool.write(TINY))
    done = tool.run(*words, code=0 if has_gpu() else 3)
    assert "bf16, exact, mode graph" in done.stdout if has_gpu() else "needs the cuda backend" in done.stderr
    return done.stderr


@needs_toolkit
@pytest.mark.parametrize(
    "source", [EXAMPLES / "device_only.cu", ENTRIES / "with_host_code.cu"], ids=lambda path: path.stem
)
def test_cuda_source_with_nvcc(tool, source):
    assert "compiled with nvcc" in submit_cuda_source(tool, source)


@needs_toolkit
def test_cuda_source_without_nvcc(tool, monkeypatch, tmp_path):
    source = shutil.copy(EXAMPLES / "device_only.cu", tool.folder)
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("MLA_NVRTC", str(CUDA_HOME / "lib64/libnvrtc.so"))
    assert "compiled with NVRTC" in submit_cuda_source(tool, source)
    broken = submit(tool, tool.write("int nonsense = ;", "broken.cu"), code=1)
    assert "broken.cu(1): error" in broken["entries"][0]["reason"]

    (ptx,) = (tmp_path / "cache/entries").glob("*.ptx")
    ptx.rename(tool.folder / "device_only.ptx")
    monkeypatch.setenv("MLA_NVRTC", str(tmp_path / "absent.so"))
    assert "shipped as PTX" in submit_cuda_source(tool, source)


def test_a_contest_task_is_a_shape_file(tool):
    task = """
description: |
  Words: with a colon.
config: {main: eval.py}
tests:
  - {"batchsize": 3, "qseqlen": 4, "kvseqlen": 64, "seed": 1}
benchmarks:
  - {"batchsize": 4, "qseqlen": 1, "kvseqlen": 1024, "seed": 2}
  - {"batchsize": 32, "qseqlen": 2, "kvseqlen": 8192, "seed": 3}
ranking_by: geom
"""
    problems = tool.json("shapes", tool.write(task, "task.yml"))
    assert [(each["batch"], each["q_len"], each["kv_len"], each["kv_format"]) for each in problems] == [
        (*shape, kv_format)
        for shape in ((4, 1, 1024), (32, 2, 8192))
        for kv_format in ("bf16", "fp8", "mxfp4")
    ]
    assert {(each["heads"], each["qk_dim"], each["v_dim"], each["sm_scale"]) for each in problems} == {
        (16, 576, 512, 1 / 24)
    }
    misspelt = tool.write(task.replace('"kvseqlen": 8192', '"kvseqlne": 8192'), "task.yml")
    assert (
        "task.yml:9: unknown key 'kvseqlne'; did you mean 'kvseqlen'?"
        in tool.run("shapes", misspelt, code=2).stderr
    )


@pytest.mark.parametrize(
    ("entry", "suite", "words"),
    [
        ("absent.py", TINY, "no such file"),
        ("suite.yaml", TINY, "not a kind of entry"),
        ("pytorch", "{batch: 1, kv_len: 64, window: 8}", "without a window"),
    ],
)
def test_bad_usage_touches_nothing(tool, entry, suite, words):
    assert words in tool.run("submit", entry, "--shapes", tool.write(suite), code=2).stderr
    assert not tool.database.exists()


@needs_plain_build
def test_a_python_that_cannot_run_entries_is_not_the_entrys_fault(tool):
    done = tool.run("submit", "pytorch", "--shapes", tool.write(TINY), "--python", "false", code=3)
    assert "false does not start a worker" in done.stderr
    assert tool.json("leaderboard") == {"boards": [], "rejected": []}
