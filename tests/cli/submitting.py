"""What the tests of `submit` share."""

import subprocess
from pathlib import Path

import pytest

from conftest import BUILD, ROOT, usable_backends

ENTRIES = Path(__file__).with_name("entries")
EXAMPLES = ROOT / "examples" / "entries"
TINY = "{name: tiny, batch: 2, kv_len: 256}"

needs_plain_build = pytest.mark.skipif(
    not (BUILD / "libmla-entry.so").exists(),
    reason="a sanitized build runs no Python entry and has another heap",
)


def has_gpu():
    return "cuda" in usable_backends()


def submit(tool, entry, *words, suite=TINY, backend="cpu", code=0):
    return tool.json("submit", entry, "--shapes", tool.write(suite), "--backend", backend, *words, code=code)


def category(result):
    """Of a submission that has one entry, on one board."""
    (entry,) = result["entries"]
    (ranking,) = entry["rankings"]
    return ranking["kv_format"], ranking["precision"], ranking["mode"]


def names_on(board):
    return {row["name"] for row in board["entries"]}


def build_unruly(tool, name, fault="", flags=()):
    """A plugin whose kernel is named unruly, and ends each call with the C statement `fault`."""
    words = ["cc", "-O1", "-shared", "-fPIC", f"-I{ROOT}/include", f"-DFAULT={fault}", ENTRIES / "unruly.c"]
    subprocess.run([*words, *flags, "-lm", "-o", tool.folder / name], check=True)
    return tool.folder / name
