"""Runs the commands of docs/walks.md on the CPU."""

import re
import shlex
import shutil
import sys

import pytest
from submitting import needs_plain_build

from conftest import ROOT

WALKS = dict(
    re.findall(r"^## (.*?)\n.*?```console\n(.*?)```", (ROOT / "docs/walks.md").read_text(), re.S | re.M)
)


def test_there_are_four():
    assert len(WALKS) == 4


@needs_plain_build
@pytest.mark.parametrize("title", WALKS)
def test_a_walk_works_and_prints_the_words_that_it_shows(tool, monkeypatch, title):
    monkeypatch.setenv("MLA_PYTHON", sys.executable)
    monkeypatch.setenv("MLA_CACHE", str(tool.folder / "cache"))
    shutil.copytree(ROOT / "examples", tool.folder / "examples")
    shutil.copy(ROOT / "tests/fuzz/seeds/models/mla.json", tool.folder / "config.json")
    for side in ("old", "new"):
        (tool.folder / side).symlink_to(tool.program.parent)

    steps = re.findall(r"^\$ mla-tune (.*)\n((?:[^$].*\n)*)", WALKS[title], re.M)
    assert len(steps) == WALKS[title].count("$ ")
    for command, shown in steps:
        result = tool.run(*shlex.split(command), "--backend", "cpu")
        printed = f"{result.stdout}{result.stderr}".split()
        for line in shown.splitlines():
            if not re.search(r"\d|\.\.\.", line):  # Times and winners vary.
                assert set(line.split()) <= set(printed), line
