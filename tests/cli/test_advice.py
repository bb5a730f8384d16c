"""--engine with --peers, on a CPU that poses as a Hopper card and with stand-ins for the providers."""

import json
import os
import re
import shlex
import statistics
import sys

import pytest
from model_configs import DEEPSEEK_V3
from submitting import ENTRIES, needs_plain_build
from terminals import last_command, unwrapped

pytestmark = needs_plain_build

FINDER = f"""import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name in ["mla_tune.providers." + each for each in ("fa3", "flashmla", "vllm_triton")]:
            return importlib.util.spec_from_file_location(name, {str(ENTRIES / "stand_in_provider.py")!r})
sys.meta_path.insert(0, Finder)
"""
FOLDER = "Ada's model"
SMALL = DEEPSEEK_V3 | {"num_attention_heads": 32, "max_position_embeddings": 2048, "dtype": "bfloat16"}
MODEL = ["--model", f"{FOLDER}/config.json", "--tp", 8, "--batch", 1]
ONE_LOAD = [*MODEL, "--kv-len", 2000]
SERVE = ["vllm", "serve", FOLDER, "--tensor-parallel-size", "8"]


@pytest.fixture
def peers(tool, tmp_path, monkeypatch):
    """Gives the words that add stand-ins of this behaviour."""
    tool.program = tool.program.with_name("mla-tune-three-cards")
    tool.write("", "cards-are-hopper")
    (tool.folder / FOLDER).mkdir()
    tool.write(json.dumps(SMALL), f"{FOLDER}/config.json")
    (tmp_path / "sitecustomize.py").write_text(FINDER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def words(engine="vllm", **behaviour):
        monkeypatch.setenv("STAND_INS", json.dumps(behaviour))
        # The narrower search for routes is quicker, and the advice takes its providers regardless.
        return ["--engine", engine, "--peers", "--python", sys.executable, "--kernel", "persistent"]

    return words


def named(setup):
    return setup["backend"], setup["kv_format"], setup["page_size"]


def untimed(advice):
    return {named(each): each["not_timed"] for each in advice["setups"] if "not_timed" in each}


def test_ours_is_fastest_on_the_same_loads_and_its_commands_work(tool, peers):
    words = [*MODEL, *peers(), "--label", "my run"]
    (advice,) = tool.json(*words)["advice"]
    assert not untimed(advice)
    everywhere = [
        (name, cache, page)
        for name in ("MLA_TUNE", "TRITON_MLA")
        for cache in ("bf16", "fp8")
        for page in (16, 64)
    ]
    assert {named(each) for each in advice["setups"]} == {
        *everywhere,
        ("FLASH_ATTN_MLA", "bf16", 16),
        ("FLASH_ATTN_MLA", "bf16", 64),
        ("FLASHMLA", "bf16", 64),
        ("FLASHMLA", "fp8", 64),
    }
    assert [named(each) for each in advice["setups"] if each["rounds_q"]] == [("FLASHMLA", "fp8", 64)]
    default, fastest = advice["default"], advice["fastest_in_own_type"]
    assert named(default) == ("FLASH_ATTN_MLA", "bf16", 64)
    assert default["step_us"] >= 61 * 20_000  # Each layer pauses.
    assert (advice["fastest"]["is_ours"], fastest["is_ours"], fastest["kv_format"]) == (True, True, "bf16")
    assert fastest["speed_over_default"] == pytest.approx(default["step_us"] / fastest["step_us"])

    compared = "FROM timings WHERE holdout = 1 AND status = 'ok'"
    loads = tool.query(f"SELECT DISTINCT kv_format, page_size, lengths, kv_capacity {compared}")
    assert len(loads) == 4 * len({each[2:] for each in loads}) == 4 * len(advice["loads"]) > 4
    assert {each[3] for each in loads} == {2048}
    assert tool.query(f"SELECT DISTINCT params {compared} AND kernel = 'fa3_mla'") == [('{"num_splits":32}',)]

    export, serve = map(shlex.split, fastest["commands"])
    page = str(fastest["page_size"])
    assert serve == [
        "MLA_TABLE=$PWD/table.json",
        *SERVE,
        "--block-size",
        page,
        "--attention-backend",
        "MLA_TUNE",
    ]
    tool.run(*export[1:])
    routes = json.loads((tool.folder / "table.json").read_text())["routes"]
    assert {("MLA_TUNE", each["kv_format"], each["page_size"]) for each in routes} == set(everywhere[:4])

    resumed = tool.run(*words, "--json")
    assert re.search(r"\b0 new trials", resumed.stderr)
    assert json.loads(resumed.stdout)["advice"] == [advice]


def test_it_says_when_the_answer_is_not_us(tool, peers):
    text = tool.run(*ONE_LOAD, *peers(flashmla_fast="quick")).stdout
    verdicts = text[text.index("\nFastest: ") + 1 :].replace("\\\n", "")
    fastest, whose, command, own_type, *_ = verdicts.splitlines()
    assert fastest.startswith("Fastest: FLASHMLA, fp8, pages of 64, ")
    assert whose == "That is vLLM's own backend, not mla-tune."
    options = ["--kv-cache-dtype", "fp8", "--block-size", "64", "--attention-backend", "FLASHMLA"]
    assert shlex.split(command) == SERVE + options
    assert "Fastest in its own type: MLA_TUNE, bf16" in own_type
    assert "Backends of vLLM for 61 x mla 4 heads 576/512\n" in text
    assert re.findall(r"^(\w+)\* +(\w+) +(\d+) .*x$", text, re.MULTILINE) == [("FLASHMLA", "fp8", "64")]
    assert "x\n* rounds Q to fp8\n" in text
    assert text.endswith(last_command(text) + "\n")
    assert "--attention-backend MLA_TUNE" in unwrapped(last_command(text))
    assert "vLLM's default: FLASH_ATTN_MLA, bf16, pages of 64" in text


def test_a_missing_default_is_not_guessed_and_a_wrong_peer_is_not_advised(tool, peers):
    words = [*ONE_LOAD, "--kv-format", "bf16", "--page-size", 64]
    words += peers(fa3="missing", flashmla_dense="wrong", vllm_triton="declines")
    (advice,) = tool.json(*words, code=1)["advice"]
    assert untimed(advice) == {
        ("FLASH_ATTN_MLA", "bf16", 64): "fa3_mla: not installed; pip install vllm",
        ("FLASHMLA", "bf16", 64): "flashmla_dense: incorrect",
        ("TRITON_MLA", "bf16", 64): "vllm_triton: not this shape",
    }
    assert (advice["fastest"]["is_ours"], advice["fastest"]["speed_over_default"]) == (True, None)
    assert "--kv-cache-dtype bfloat16" in advice["fastest"]["commands"][1]
    assert (
        "vLLM's default, FLASH_ATTN_MLA, was not timed and may be faster." in tool.run(*words, code=1).stdout
    )


def test_a_recording_is_compared_on_its_own_lengths_in_sglang(tool, peers):
    steps = [[1500, 9, 700], [2000, 1000]]
    layer = {"heads": 4, "kv_format": "bf16", "page_size": 1, "kv_capacity": 2048}
    workloads = [layer | {"lengths": {"each": each}} for each in steps]
    recording = tool.write(json.dumps({"name": "recorded", "workloads": workloads}), "traffic.json")
    words = ["--shapes", recording, "--batch", "2-8", *peers("sglang", flashmla_dense="quick")]
    (advice,) = tool.json(*words)["advice"]
    assert [load["lengths"] for load in advice["loads"]] == steps
    assert named(advice["default"]) == ("fa3", "bf16", 1)
    assert untimed(advice)["fa3", "fp8", 1] == "no provider runs it as the engine does"
    assert {each["page_size"] for each in advice["setups"] if each["backend"] == "flashmla"} == {64}
    assert advice["fastest"]["commands"] == [
        "sglang serve --model-path MODEL --dtype bfloat16 --page-size 64 --attention-backend flashmla"
    ]


def test_kinds_of_layer_weigh_by_their_counts(tool, peers):
    kinds = ["sliding_attention"] * 5 + ["full_attention"] * 2
    config = {"model_type": "qwen2", "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 64}
    config |= {"num_hidden_layers": 7, "layer_types": kinds, "use_sliding_window": True, "sliding_window": 64}
    tool.write(json.dumps(config | {"max_position_embeddings": 2048}), f"{FOLDER}/config.json")
    words = [*ONE_LOAD, "--kv-format", "bf16"]
    (advice,) = tool.json(*words, "--page-size", 64, *peers())["advice"]
    rows = tool.query("SELECT window, samples_us FROM timings WHERE kernel = 'fa3_gqa' AND round = 3")
    times = {window: statistics.median(json.loads(samples)) for window, samples in rows}
    assert advice["default"]["step_us"] == pytest.approx(5 * times[64] + 2 * times[0], rel=1e-4)

    (advice,) = tool.json(*words, "--page-size", 1, *peers("sglang"))["advice"]
    assert ("mla_tune", "bf16", 1) not in untimed(advice)


def test_on_another_device_only_ours_is_timed(tool, peers):
    (tool.folder / "cards-are-hopper").unlink()
    text = tool.run(*ONE_LOAD, *peers()).stdout
    assert "vLLM's own backends are not known for this device" in text
    assert "Fastest: MLA_TUNE" in text
    assert "FLASH" not in text
