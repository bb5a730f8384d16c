"""MLA_TEST_BACKEND and scripts/gpu-checks.sh, with any GPU hidden. MLA_BUILD names the build folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MLA_BUILD", ROOT / "build")).resolve()
PYTEST = [sys.executable, "-m", "pytest", "-q"]


def run(*words, **variables):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    return subprocess.run(
        words, cwd=ROOT, env=os.environ | hidden | variables, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("cuda", [BUILD / "mla-tests", "--gtest_filter=*LogSumExpIsInBaseE/cuda"]),
        ("hip", [BUILD / "mla-tests", "--gtest_filter=*LogSumExpIsInBaseE/hip"]),
        ("cuda", [BUILD / "mla-api-tests", "--gtest_filter=*/cuda"]),
        ("cuda", [BUILD / "mla-cuda-timer-tests"]),
        ("cuda", [*PYTEST, "tests/cli/test_python_entries.py", "-k", "triton"]),
        ("cuda", [*PYTEST, "tests/python/test_flash_mla.py", "-m", "gpu"]),
    ],
    ids=["conformance", "emulator", "api", "timer", "cli", "python"],
)
def test_a_missing_device_fails_only_where_it_is_required(backend, words):
    if words[0] == BUILD / "mla-cuda-timer-tests" and not words[0].exists():
        pytest.skip("this build has no cuda backend")
    assert run(*words, MLA_TEST_BACKEND="").returncode == 0
    strict = run(*words, MLA_TEST_BACKEND=backend)
    assert strict.returncode == 1
    assert re.search(f"thrown in SetUp|MLA_TEST_BACKEND is {backend}", strict.stdout)


def test_a_misspelt_backend_fails():
    result = run(BUILD / "mla-api-tests", "--gtest_filter=*/cuda", MLA_TEST_BACKEND="nvidia")
    assert (result.returncode, "nvidia" in result.stdout) == (1, True)


@pytest.fixture
def checks(tmp_path):
    def outcome(*words, build=BUILD):
        result = run("scripts/gpu-checks.sh", "--build", build, "--logs", tmp_path / "logs", *words)
        lines = re.findall(r"^(ok|FAIL) +(\w+) +\d+ s  (.*)$", result.stdout, re.MULTILINE)
        return result.returncode, {name: f"{verdict}: {counts}" for verdict, name, counts in lines}

    return outcome


def test_the_script_fails_without_a_gpu_and_goes_on(checks):
    code, lines = checks("timer", "api", "conformance")
    assert (code, set(lines)) == (1, {"timer", "api", "conformance"})
    assert all(line.startswith("FAIL: 0 passed, 0 skipped; exit status") for line in lines.values())


@pytest.mark.parametrize(
    ("program", "code", "line"),
    [
        ("echo '[       OK ] A.B/cuda (1 ms)'", 0, "ok: 3 passed, 0 skipped"),
        ("echo '[  SKIPPED ] A.B/cuda (1 ms)'", 1, "FAIL: 0 passed, 3 skipped; no test ran"),
        ("echo '[       OK ] A.B/cuda (1 ms)'; exit $((GTEST_SHARD_INDEX == 1))", 1, "exit status 1"),
        ("sleep 60", 1, "timed out"),
    ],
)
def test_a_check_passes_only_if_tests_ran_and_every_shard_ended_well(checks, tmp_path, program, code, line):
    (tmp_path / "mla-tests").write_text(f"#!/bin/sh\n{program}\n")
    (tmp_path / "mla-tests").chmod(0o755)
    status, lines = checks("conformance", "--timeout", "3", build=tmp_path)
    assert (status, lines["conformance"].endswith(line)) == (code, True), lines


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["racechek"], "no check racechek"), (["cases"], "needs --cases"), (["--build"], "needs a value")],
)
def test_bad_arguments_are_refused(words, cause):
    result = run("scripts/gpu-checks.sh", *words)
    assert (result.returncode, cause in result.stderr) == (2, True)
