"""The Python files behind `mla-tune submit` and `export`, called as a contest would."""

import importlib
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch

from mla_tune.contest import Provider
from reference import SM_SCALE, Paged, assert_matches, attend, ints, normal, offsets

LENGTHS = ([128, 64], [64, 128], [128, 64, 64], [27, 128, 101], [128, 128], [128, 128], [70, 70])


@pytest.fixture(autouse=True)
def contest_modules(monkeypatch: Any) -> None:
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "python/entries")


def contest_data(device: str, lengths: list[int]) -> Any:
    config = {"batch_size": len(lengths), "q_seq_len": 1, "kv_seq_len": max(lengths), "sm_scale": SM_SCALE}
    config |= {"num_heads": 16, "qk_head_dim": 576, "v_head_dim": 512}
    q, cache = normal(device, len(lengths), 16, 576), normal(device, sum(lengths), 1, 576)
    return q, {"bf16": cache}, offsets(device, [1] * len(lengths)), offsets(device, lengths), config


def assert_right(custom_kernel: Any, device: str, lengths: list[int]) -> None:
    data = q, kv_data, _, kv_indptr, _ = contest_data(device, lengths)
    pages = (kv_indptr[:-1, None] + ints(device, range(128))) % sum(lengths)
    out, lse = attend(q, Paged(kv_data["bf16"], pages, kv_indptr.diff()), [1] * len(lengths))
    assert_matches((custom_kernel(data), lse), (out, lse))


def test_an_exported_submission_follows_the_lengths(device: str, table: Path, tmp_path: Path) -> None:
    words = ["export", "--format", "submission", "--kv-format", "bf16", "--out", tmp_path / "tuned.py"]
    subprocess.run(
        [sys.executable, "-m", "mla_tune", *words, "--db", table.with_name("tuned.db")], check=True
    )
    custom_kernel = runpy.run_path(str(tmp_path / "tuned.py"))["custom_kernel"]
    for lengths in LENGTHS:
        assert_right(custom_kernel, device, lengths)


def test_a_provider_as_an_entry_follows_the_lengths(device: str) -> None:
    custom_kernel = Provider("sdpa", torch.empty(0, device=device).device)
    for lengths in LENGTHS:
        assert_right(custom_kernel, device, lengths)


def test_the_contests_check_says_what_differs() -> None:
    check = importlib.import_module("utils").make_match_reference(torch.neg, rtol=0, atol=0.1)
    data = torch.tensor([1.0, 2.0])
    assert check(data, torch.tensor([-1.05, -2.0])) == (True, "")
    assert check(data, torch.tensor([-1.0, torch.nan])) == (
        False,
        "1 of 2 elements differ; (1,) is nan, not -2.0",
    )
    assert check(data, -data[:1]) == (False, "the shape is [1], not [2]")
