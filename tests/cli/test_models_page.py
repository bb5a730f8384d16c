"""Holds the tables of docs/models.md to the command, and to the table of kernels."""

import json
import re

import pytest
from manual import documented_kernels, tables_under
from model_configs import GROUPED, SMALL

OPTIONS = ("window", "soft_cap", "chunk", "topk", "compress", "sinks", "index_block")
DEVICES = ("CPU", "Hopper", "MI355X")


def by_family(heading):
    (rows,) = tables_under("models.md", heading)
    return {family: cells for _, families, *cells in rows for family in re.findall(r"`(\w+)`", families)}


READ, REFUSED = by_family("What runs"), by_family("What is refused")


def options_of(kind):
    return {option for option in OPTIONS if kind[option]}


def needs_lists_on_cuda(kind):
    """Only the sparse kernels have 512/512 with sinks, and a packed format makes a dense layer sparse."""
    return kind["op"] == "mla" and kind["qk_dim"] == 512 and options_of(kind) == {"window", "sinks"}


def layers_that_run(kinds, device):
    kernels = [features for where, features in documented_kernels().values() if device in where]
    assert all(any({kind["op"], *options_of(kind)} <= one for one in kernels) for kind in kinds)
    return "All with `fp8_dsv4`" if device == "Hopper" and any(map(needs_lists_on_cuda, kinds)) else "All"


def test_the_page_has_every_kind_of_model():
    assert READ.keys() == SMALL.keys()
    assert REFUSED


@pytest.mark.parametrize("family", READ)
def test_a_family_runs_as_the_page_says(tool, family):
    layers, left_out, *running = READ[family]
    model = ("--model", tool.write(json.dumps(SMALL[family]), "config.json"))
    (stack,) = tool.json("memory", *model, "--device", "H100")["models"]
    kinds = stack["kinds"]
    assert set(re.findall(r"`(\w+)`", layers)) == {
        word for kind in kinds for word in (kind["op"], *options_of(kind))
    }
    assert left_out.lower() == re.sub(r"\d+ | layers?", "", stack["left_out"] or "")
    assert running == [layers_that_run(kinds, device) for device in DEVICES]

    small = ("--tp", 4, "--batch", 1, "--kv-len", 256, "--backend", "cpu", "--kernel", "persistent")
    assert [problem["status"] for problem in tool.json(*model, *small)["problems"]] == ["ok"] * len(kinds)


@pytest.mark.parametrize("family", REFUSED)
def test_a_family_is_refused_as_the_page_says(tool, family):
    config = tool.write(json.dumps(GROUPED | {"model_type": family}), "config.json")
    (reason,) = REFUSED[family]
    assert f"means {reason.lower()}, which" in tool.run("shapes", "--model", config, code=2).stderr.lower()
