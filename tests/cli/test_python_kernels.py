"""Python files as --plugin: swept, contained, routed and exported."""

import json
import sys

import pytest
from submitting import has_gpu, needs_plain_build

from conftest import ROOT

pytestmark = needs_plain_build

EXAMPLES = ROOT / "examples" / "paths"
SUITE = "{name: pair, heads: 4, qk_dim: 96, v_dim: 64, batch: [1, 16], kv_len: 100}"
ONE_SHAPE = "{heads: 4, qk_dim: 96, v_dim: 64, batch: 2, kv_len: 100}"
ATTEND = """import torch

def attend(data, name="bf16"):
    q, kv_data, _, _, config = data
    cache = kv_data["bf16"].float() if name == "bf16" else kv_data["fp8"][0].float() * kv_data["fp8"][1]
    cache = cache.view(len(q), -1, q.shape[-1])
    weights = torch.softmax(q.float() @ cache.mT * config["sm_scale"], -1)
    return (weights @ cache[..., : config["v_head_dim"]]).bfloat16()
"""
TWO_PATHS = """'''It has quotes, a \\\\ and caf\u00e9.'''
from __future__ import annotations
import time
from shared import attend

TUNE = {"path_small": {}, "path_large": {"pause": ["long", "none"], "unit": 3}}

def path_small(data):
    time.sleep(0.005 * (len(data[0]) > 4))
    return attend(data)

def path_large(data, pause, unit):
    time.sleep(0.001 * unit * (2 * (len(data[0]) <= 4) + (pause == "long")))
    return attend(data)
"""


def sweep(tool, text, *words, suite=ONE_SHAPE, code=0):
    tool.write(ATTEND, "shared.py")
    plugin = ["--plugin", tool.write(text, "paths.py"), "--python", sys.executable]
    return tool.json(*tool.tune_words(suite), *plugin, *words, code=code)


def failures(result):
    return {each["kernel"]: each for problem in result["problems"] for each in problem["failures"]}


def test_two_paths_are_routed_resumed_and_exported_to_stand_alone(tool):
    as_windows_saves = b"\xef\xbb\xbf" + TWO_PATHS.replace("\n", "\r\n").encode()
    result = sweep(tool, as_windows_saves, "--kernel", "path_*", suite=SUITE)
    winners = [(problem["kernel"], problem["params"]) for problem in result["problems"]]
    assert winners == [("path_small", {}), ("path_large", {"pause": 1, "unit": 3})]
    trials = tool.count("trials")
    sweep(tool, TWO_PATHS, "--kernel", "path_*", suite=SUITE)
    assert tool.count("trials") == trials

    for name in ("paths.py", "shared.py"):
        (tool.folder / name).unlink()
    tool.run("export", "--format", "submission", "--out", "routed.py")
    # Were it to import the package, this would stop it.
    guard = "\nimport sys\nassert not any(name.startswith('mla_tune') for name in sys.modules)\n"
    tool.write((tool.folder / "routed.py").read_text() + guard, "routed.py")
    words = ["--shapes", "suite.yaml", "--backend", "cpu", "--python", sys.executable]
    (entry,) = tool.json("submit", "routed.py", *words)["entries"]
    assert entry["rankings"][0]["geomean_us"] < 3000  # Any other path pauses for as long.


def test_an_edit_of_an_imported_file_is_measured_afresh(tool):
    text = "from shared import attend\nTUNE = {'attend': {}}"
    sweep(tool, text, "--kernel", "attend")
    tool.write(ATTEND + "# edited", "shared.py")
    words = ["--plugin", "paths.py", "--python", sys.executable, "--kernel", "attend"]
    tool.tune(ONE_SHAPE, *words)
    assert tool.query("SELECT count(DISTINCT kernel_hash), count(*) FROM trials") == [(2, 8)]


def test_each_fault_is_a_stored_status_and_the_sweep_goes_on(tool):
    text = """import os, time
from shared import attend
TUNE = {f"path_{name}": {} for name in "raises dies hangs wrong odd shy typed ok".split()}
def path_raises(data): return {}["missing"]
def path_dies(data): os.abort()
def path_hangs(data): time.sleep(100)
def path_wrong(data): return attend(data) * 1.1
def path_odd(data): return attend(data) * (1 + data[4]["kv_seq_len"] % 2)
def path_shy(data): raise NotImplementedError("too small for me")
def path_typed(data): return attend(data).float()
def path_ok(data):
    time.sleep(0.002)
    return attend(data)
"""
    suite = ONE_SHAPE.replace("100", "400")
    result = sweep(tool, text, "--kernel", "path_*", "--timeout", "3s", suite=suite, code=1)
    assert result["problems"][0]["kernel"] == "path_ok"
    found = failures(result)
    assert {name: each["status"] for name, each in found.items()} == {
        "path_raises": "launch_error",
        "path_dies": "crashed",
        "path_hangs": "timed_out",
        "path_wrong": "incorrect",
        "path_odd": "incorrect",
        "path_shy": "unsupported",
        "path_typed": "launch_error",
    }
    ((traceback,),) = tool.query("SELECT message FROM timings WHERE kernel = 'path_raises'")
    assert 'paths.py", line 4, in path_raises' in traceback
    assert traceback.endswith("KeyError: 'missing'")
    assert "lengths 331, 331" in found["path_odd"]["message"]
    assert found["path_shy"]["message"] == "too small for me"
    assert "torch.float32" in found["path_typed"]["message"]


def test_a_failed_import_is_stored_and_the_other_kernels_are_tuned(tool):
    result = sweep(tool, "import not_installed_here\n", code=1)
    assert result["problems"][0]["status"] == "ok"
    ((status, message),) = tool.query("SELECT status, message FROM timings WHERE kernel = 'paths.py'")
    assert status == "launch_error"
    assert 'paths.py", line 1' in message
    assert "No module named 'not_installed_here'" in message


def test_a_path_wins_only_the_format_that_it_reads_and_libmla_gets_its_own_best(tool):
    text = """from shared import attend
TUNE = {"path_fp8": {}}
def path_fp8(data):
    assert len(data[1]["bf16"]) == len(data[1]["fp8"][0])
    return attend(data, "fp8")
"""
    suite = ONE_SHAPE.replace("{", "{kv_format: [bf16, fp8], ")
    bf16, fp8 = sweep(tool, text, suite=suite)["problems"]
    assert [(each["status"], each["message"]) for each in bf16["failures"]] == [
        ("unsupported", "reads the fp8 cache")
    ]
    assert "path_fp8" in fp8["kernels"]

    tool.query("UPDATE trials SET samples_us = '[0.001]' WHERE kernel = 'path_fp8' AND status = 'ok'")
    tool.query("DELETE FROM regions")
    routes = json.loads(tool.run("export").stdout)["routes"]
    (route,) = (each for each in routes if each["kernel"] == "path_fp8")
    assert route["kv_format"] == "fp8"
    assert route["native"]["kernel"] in set(fp8["kernels"]) - {"path_fp8"}


def test_the_paged_example_is_right_in_every_format(tool):
    suite = """workloads:
      - {heads: 2, qk_dim: 96, v_dim: 64, kv_format: [bf16, fp8_fnuz, mxfp4], page_size: 16,
         batch: 2, kv_len: 40, q_len: 2, kernels: &one {gathered: {pad_to: 64}}}
      - {op: gqa, heads: 4, kv_heads: 2, head_dim: 64, kv_format: [fp16, fp8, int4_fp8, mxfp4], page_size: 16,
         lengths: {each: [70, 3]}, kernels: *one}"""
    words = ["--plugin", EXAMPLES / "gathered.py", "--python", sys.executable]
    result = tool.json(*tool.tune_words(suite), *words)
    assert [problem["kernel"] for problem in result["problems"]] == ["gathered"] * 7


def test_a_python_kernel_gets_token_lists_sinks_and_an_indexers_weights(tool):
    suite = """workloads:
      - &sparse {heads: 8, topk: 20, page_size: 16, batch: 2, kv_len: 90, q_len: 2, kernels: listed_rows}
      - {<<: *sparse, head_dim: 512, window: 8, compress: 4, sinks: true}
      - {<<: *sparse, op: indexer, kernels: ranked_keys}"""
    text = (EXAMPLES / "listed.py").read_text()
    result = sweep(tool, text, suite=suite)
    assert [problem["kernel"] for problem in result["problems"]] == ["listed_rows"] * 2 + ["ranked_keys"]
    for right, wrong in (("lse.logaddexp(layer.sinks)", "lse"), (".relu()", "")):
        assert right in text
        text = text.replace(right, wrong)
    problems = sweep(tool, text, suite=suite, code=1)["problems"]
    statuses = [[each["status"] for each in problem["failures"]] for problem in problems]
    assert statuses == [[], ["incorrect"], ["incorrect"]]


def test_the_example_runs_its_portable_path_and_peers_say_why_not(tool):
    words = ["--plugin", EXAMPLES / "paths.py", "--peers", "--python", sys.executable]
    (problem,) = tool.json(*tool.tune_words("{batch: 2, kv_len: 128}"), *words)["problems"]
    assert {"path_bmm", "sdpa", "splitk_cpu"} <= set(problem["kernels"])
    listed = {each["name"]: each for each in tool.json("kernels", "--backend", "cpu", *words[2:])}
    assert listed["sdpa"]["available"]
    assert "GPU" in listed["flashmla_dense"]["reason"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("def custom_kernel(data): ...", "lists no kernels"),
        ("TUNE = {'splitk_cpu': {}}\nsplitk_cpu = print", "a built-in kernel's name"),
    ],
)
def test_a_bad_list_of_kernels_is_bad_input(tool, text, cause):
    words = ["--plugin", tool.write(text, "paths.py"), "--python", sys.executable]
    assert cause in tool.tune(ONE_SHAPE, *words, code=2).stderr
    assert not tool.database.exists()


@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
def test_on_cuda_only_a_wait_within_the_graph_is_unsupported(tool):
    text = """import torch
from shared import attend
TUNE = {"path_waits": {}, "path_looks_first": {}}
def path_waits(data):
    data[3].tolist()
    return attend(data)
def path_looks_first(data):
    return attend(data) if torch.cuda.is_current_stream_capturing() else path_waits(data)
"""
    tool.write(ATTEND, "shared.py")
    words = ["--plugin", tool.write(text, "paths.py"), "--python", sys.executable, "--kernel", "path_*"]
    result = tool.json("--shapes", tool.write(ONE_SHAPE), "--backend", "cuda", *words)
    assert result["problems"][0]["kernel"] == "path_looks_first"
    assert "--mode cold" in failures(result)["path_waits"]["message"]
