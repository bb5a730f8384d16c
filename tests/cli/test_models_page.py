"""Holds the tables of docs/models.md to the command, and to the table of kernels."""

import json
import re

import pytest
from model_configs import GROUPED, SMALL

from conftest import ROOT

OPTIONS = ("window", "soft_cap", "chunk", "topk", "compress", "sinks")


def rows_under(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[1:]]


def by_family(heading):
    rows = rows_under("models.md", heading)
    return {family: cells for _, families, *cells in rows for family in re.findall(r"`(\w+)`", families)}


READ, REFUSED = by_family("What runs"), by_family("What is refused")


def options_of(kind):
    return {option for option in OPTIONS if kind[option]}


def layers_that_run(kinds, on_cpu):
    kernels = [
        set(re.findall(r"\w+", features))
        for _, device, features, _ in rows_under("kernels.md", "Kernels")
        if ("CPU" in device) == on_cpu
    ]
    running = [kind for kind in kinds if any({kind["op"], *options_of(kind)} <= one for one in kernels)]
    if running in (kinds, []):
        return "All" if running else "None"
    assert running == [kind for kind in kinds if not options_of(kind)]
    return "Full layers"


def test_the_page_has_every_kind_of_model():
    assert READ.keys() == SMALL.keys()
    assert REFUSED


@pytest.mark.parametrize("family", READ)
def test_a_family_runs_as_the_page_says(tool, family):
    layers, left_out, on_cpu, on_gpu = READ[family]
    model = ("--model", tool.write(json.dumps(SMALL[family]), "config.json"))
    (stack,) = tool.json("memory", *model, "--device", "H100")["models"]
    kinds = stack["kinds"]
    assert set(re.findall(r"`(\w+)`", layers)) == {
        word for kind in kinds for word in (kind["op"], *options_of(kind))
    }
    assert left_out.lower() == re.sub(r"\d+ | layers?", "", stack["left_out"] or "")
    assert (on_cpu, on_gpu) == (layers_that_run(kinds, on_cpu=True), layers_that_run(kinds, on_cpu=False))

    small = ("--tp", 4, "--batch", 1, "--kv-len", 256, "--backend", "cpu", "--kernel", "splitk")
    tuned = tool.run(*model, *small, code=0 if on_cpu == "All" else 1)
    assert ("does not support chunk" in tuned.stdout) == (on_cpu != "All")


@pytest.mark.parametrize("family", REFUSED)
def test_a_family_is_refused_as_the_page_says(tool, family):
    config = tool.write(json.dumps(GROUPED | {"model_type": family}), "config.json")
    (reason,) = REFUSED[family]
    assert f"means {reason.lower()}, which" in tool.run("shapes", "--model", config, code=2).stderr.lower()
