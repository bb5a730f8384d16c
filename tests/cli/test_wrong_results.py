"""A wrong result says where it is wrong, and leaves a case file that `check` replays."""

import json
import os
import re
import shlex
import struct
import sys

import pytest
from submitting import needs_plain_build, submit
from terminals import unwrapped

MISTAKES = """none last_token second_tile no_mask some_columns half_size base_2 wide_indices unhinted
    third_call other_scale"""
SMALL = "batch: 3, kv_len: 96, heads: 4"
SHORT_SIGHTED = """
import torch

TUNE = {"path": {"lost": [1]}}

def path(data, lost):
    q, kv_data, _, _, config = data
    keys = kv_data["bf16"].view(len(q), -1, 576)[:, :-lost].float()
    weights = torch.softmax(q.float() @ keys.mT * config["sm_scale"], -1)
    return (weights @ keys[..., :512]).bfloat16()
"""


def suite_with(mistake, fields=SMALL, kernel="mistaken"):
    return f"{{{fields}, kernels: {{{kernel}: {{mistake: {MISTAKES.split().index(mistake)}}}}}}}"


def fail(tool, plugin, suite):
    """The messages of a tune's wrong results."""
    output = tool.tune(suite, "--plugin", plugin, code=1).stdout
    messages = [text for (text,) in tool.query("SELECT message FROM timings WHERE status = 'incorrect'")]
    assert messages[0] in output
    return messages


def replay_words(message):
    program, *words = shlex.split(message.partition(". To replay it: ")[2])
    assert program == "mla-tune"
    return words


def replayed(tool, message):
    [result] = tool.json(*replay_words(message), code=1)
    [candidate] = result["candidates"]
    return candidate["message"]


def saved(tool):
    return sorted((tool.database.parent / "wrong").iterdir())


def rewrite(path, change):
    content = path.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8:end])
    change(header["__metadata__"])
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + content[end:])


@pytest.mark.parametrize(
    ("mistake", "fields", "pattern"),
    [
        ("last_token", SMALL, r"it missed planted token 95 \(the last, weight [\d.e-]+\), which"),
        ("second_tile", SMALL, r"it missed .*planted token (16|31) "),
        ("no_mask", SMALL + ", q_len: 2", r"new token 0; .* through the mask to planted token 95 "),
        ("some_columns", SMALL, r"2 of 12 rows: sequence 2 \(96 tokens\); heads 2-3; columns 448-511"),
        ("half_size", SMALL, r"all 4 heads; .* the reference times 0\.(5|499)"),
        ("base_2", SMALL, "no column by much.* in base 2"),
        (
            "wide_indices",
            SMALL,
            r"^on lengths 63, 331, 0, 1, 65 .* int64 kv_indptr, .* 0 \(63 tokens\), 1 \(331",
        ),
        ("unhinted", SMALL, "^on lengths"),
        ("third_call", SMALL, "^when timed"),
    ],
)
def test_a_mistake_is_located_and_replayed(tool, mistaken, monkeypatch, mistake, fields, pattern):
    [message] = fail(tool, mistaken, suite_with(mistake, fields))
    assert re.search(pattern, message)
    assert replayed(tool, message) in message
    monkeypatch.setenv("MENDED", "1")
    assert "1 of 1 candidates pass" in tool.run(*replay_words(message)).stdout


def test_no_token_is_blamed_for_another_mistake(tool, mistaken):
    [message] = fail(tool, mistaken, suite_with("other_scale", SMALL + ", precision: fast"))
    assert "relative error" in message
    assert "missed" not in message


def test_a_large_batch_keeps_its_real_indices_in_a_small_file(tool, mistaken):
    [message] = fail(tool, mistaken, suite_with("some_columns", "batch: 300, kv_len: 40, heads: 4"))
    assert "from 64 of 300 sequences: sequence 299 (40 tokens); heads 2-3" in message
    assert saved(tool)[0].stat().st_size < 4096
    assert replayed(tool, message) in message


def test_a_fast_kernel_is_replayed_at_its_own_gates(tool, mistaken, monkeypatch):
    suite = suite_with("last_token", "batch: 1, kv_len: 96, heads: 2, precision: fast", "rounding")
    [message] = fail(tool, mistaken, suite)
    assert re.search(r"above 0\.(3|06)\.", replayed(tool, message))
    rewrite(saved(tool)[0], lambda metadata: metadata.pop("generated"))
    monkeypatch.setenv("MENDED", "1")
    tool.run(*replay_words(message))


def test_a_submitted_plugin_is_replayed_too(tool, mistaken):
    [entry] = submit(tool, mistaken, "--kernel", "mistaken", suite=suite_with("last_token"), code=1)[
        "entries"
    ]
    assert "missed planted token 95" in entry["reason"]
    assert "missed planted token 95" in replayed(tool, entry["reason"])


@needs_plain_build
def test_a_python_kernel_is_replayed_and_profiled(tool):
    words = [
        "--plugin",
        tool.write(SHORT_SIGHTED, "paths.py"),
        "--python",
        sys.executable,
        "--kernel",
        "path",
    ]
    words += ["--batch", 2, "--kv-len", 64, "--heads", 4, "--page-size", 1, "--backend", "cpu"]
    [message] = map(
        unwrapped, re.findall("^incorrect: .*(?:\n .*)*", tool.run(*words, code=1).stdout, re.MULTILINE)
    )
    assert replay_words(message)[-6:] == ["--python", sys.executable, "--kernel", "path", "--param", "lost=1"]
    assert "missed planted token 63" in replayed(tool, message)
    assert "made 2 calls" in tool.run("profile", *words, "--run-only", "--calls", 2).stdout


@pytest.mark.parametrize(
    "fields",
    [
        "kv_format: [fp16, fp8, mxfp4]",
        "op: gqa, kv_heads: 2, head_dim: 64, window: 20, kv_format: [bf16, fp8, int4_fp8]",
    ],
)
def test_the_saved_tensors_are_a_case_of_their_own(tool, mistaken, fields):
    fail(
        tool,
        mistaken,
        suite_with("none", f"batch: 2, kv_len: 40, heads: 4, q_len: 2, page_size: 16, {fields}"),
    )
    assert saved(tool)
    for path in saved(tool):
        rewrite(path, lambda metadata: metadata.pop("generated"))
    tool.run("check", *saved(tool), "--backend", "cpu", "--kernel", "splitk")


def test_a_changed_file_is_refused(tool, mistaken):
    fail(tool, mistaken, suite_with("half_size"))
    [path] = saved(tool)
    original = path.read_bytes()
    path.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
    assert "its tensors have changed" in tool.run("check", path, code=2).stderr
    for change, cause in [
        ({"sampled": [3]}, "`sampled` must list"),
        ({"lengths": {"each": [96]}}, "its lengths do not suit"),
        ({"step": [3, 1, 8, 8, 0], "form": "a block table"}, "its step does not hold"),
        ({"coarse": True}, "needs precision fast"),
        ({"seed": "x"}, "malformed"),
    ]:
        path.write_bytes(original)
        rewrite(
            path, lambda old, new=change: old.update(generated=json.dumps(json.loads(old["generated"]) | new))
        )
        assert cause in tool.run("check", path, code=2).stderr


def test_the_folder_keeps_the_latest_files_and_the_users_own(tool, mistaken):
    folder = tool.database.parent / "wrong"
    folder.mkdir(parents=True)
    old = [folder / f"wrong-{index:012x}.safetensors" for index in range(40)]
    for age, path in enumerate([folder / "wrong-mine.safetensors", *old]):
        path.touch()
        os.utime(path, (age, age))
    [message] = fail(tool, mistaken, suite_with("half_size"))
    kept = {*old[9:], folder / "wrong-mine.safetensors", folder / replay_words(message)[1]}
    assert set(saved(tool)) == kept


def test_a_run_saves_only_a_few_cases_of_a_kernel(tool, mistaken):
    messages = fail(
        tool, mistaken, suite_with("half_size", "batch: 1, heads: 1, kv_len: [8, 9, 10, 11, 12, 13]")
    )
    assert len(saved(tool)) == 4
    assert sum("is not saved" in message for message in messages) == 2


def test_the_verdict_outlives_a_folder_that_cannot_be_made(tool, mistaken):
    tool.database.parent.mkdir()
    (tool.database.parent / "wrong").touch()
    [message] = fail(tool, mistaken, suite_with("half_size"))
    assert re.search("relative error.* could not be saved", message)
