"""Text for people: its width, its colours, the splits that it shows, and what it says to type next."""

import json
import re
import subprocess

import pytest
from model_configs import DEEPSEEK_V3
from terminals import last_command, on_terminal, unwrapped

from conftest import ROOT, Tool

LABEL = "nightly build of the branch that rewrites the loads, " * 2 + "Ada's"
WIDE = """{batch: [1, 2, 3], kv_len: [32, 48, 64, 96], heads: 2, q_len: 2, window: 64, soft_cap: 30,
    lengths: ragged, kv_format: fp8}"""
ONE = "{batch: 1, kv_len: 256, heads: 2, kernels: {splitk: {splits: 128, ctas: 1, tile: 32}}}"
H200 = ["--table", ROOT / "results/h200.json", "--heads", 16, "--kv-format", "fp8", "--precision", "exact"]
COMMANDS = """tune shapes devices kernels check route export replay memory merge compare report submit
    leaderboard profile"""
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def too_wide(text, columns=100):
    """A path or a quoted word of a command, alone on its line, stays whole, so that it can be copied."""
    lines = re.split("[\r\n]", COLOUR.sub("", text))
    return [
        line for line in lines if len(line) > columns and not re.fullmatch(r" *(\S*/\S*|'.*')( \\)?", line)
    ]


def type_in(tool, command):
    return subprocess.run(["sh", "-c", command], cwd=tool.folder, capture_output=True, text=True, check=True)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    tool = Tool(tmp_path_factory.mktemp("terminal"))
    tool.first = tool.tune(WIDE, "--label", LABEL, "--holdout", 1)
    tool.tune(WIDE, "--db", "other.db", "--kernel", "bmm")
    tool.write(json.dumps(DEEPSEEK_V3), "config.json")
    tool.write("timestamp,input_length,output_length\n0,40,2\n1,50,3\n", "trace.csv")
    tool.write("{batch: 1, kv_len: 64, heads: 2}", "one.yaml")
    return tool


def test_a_tune_fits(tuned):
    assert not too_wide(tuned.first.stdout + tuned.first.stderr)
    assert LABEL in unwrapped(tuned.first.stdout)


@pytest.mark.parametrize(
    "words",
    [
        ["shapes", "suite.yaml"],
        ["shapes", "deepseek-v4"],
        ["devices"],
        ["kernels"],
        ["route", "--batch", 2, "--kv-len", 48],
        ["route", "--batch", 32, "--kv-len", "8k", *H200],
        ["leaderboard", "--history"],
        ["compare", "results/mla.db", "other.db"],
        ["merge", "--db", "all.db", "results/mla.db", "other.db"],
        ["memory", "--model", "config.json", "--device", "H200"],
        ["replay", "--shapes", "one.yaml", "--trace", "trace.csv", "--backend", "cpu"],
        ["profile", "--shapes", "suite.yaml", "--batch", 1, "--kv-len", 96, "--backend", "cpu"],
        [
            "--shapes",
            "one.yaml",
            "--backend",
            "cpu",
            "--db",
            "failed.db",
            "--plugin",
            Tool.plugin,
            "--kernel",
            "bad_zeros",
        ],
        ["--help"],
    ],
    ids=lambda words: words[0],
)
def test_each_command_fits_a_file_and_a_narrow_terminal(tuned, words):
    process = tuned.start(*words)
    out, err = process.communicate()
    assert process.returncode in (0, 1, 4), err
    assert out
    assert "\x1b" not in out + err
    assert not too_wide(out + err)
    assert not too_wide(on_terminal(tuned, *words, columns=72), 72)


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_fits(tool, command):
    text = tool.run(command, "--help").stdout
    assert ("--json" in text, too_wide(text)) == (True, [])


def test_a_narrowed_board_loses_no_time(tuned):
    text = tuned.run("leaderboard").stdout
    (board,) = tuned.json("leaderboard")["boards"]
    for entry in board["entries"]:
        cells = [cell for line in text.splitlines() if f" {entry['name']} " in line for cell in line.split()]
        times = [f"{shape['median_us']:.1f}" for shape in entry["shapes"]]
        assert [cell for cell in cells if re.fullmatch(r"\d+\.\d", cell)][1:] == times
    assert all(shape["shape"] in text for shape in board["entries"][0]["shapes"])


def test_colour_is_for_a_terminal_that_wants_it(tool):
    words = tool.tune_words(ONE)
    plain = on_terminal(tool, *words, NO_COLOR="1")
    assert ("geomean" in plain, "\x1b" in plain) == (True, False)
    coloured = on_terminal(tool, *words)
    assert "\x1b[1mshape\x1b[0m" in coloured
    assert COLOUR.search(on_terminal(tool, *words, NO_COLOR=""))
    assert "\x1b" not in on_terminal(tool, *words, TERM="dumb")
    assert COLOUR.sub("", on_terminal(tool, "leaderboard")) == tool.run("leaderboard").stdout
    assert on_terminal(tool, "route", "--batch", 0, "--kv-len", 1).startswith("\x1b[1;31mmla-tune:")


def test_what_programs_read_is_left_alone_on_a_terminal(tuned):
    for words in (
        ["shapes", "suite.yaml", "--json"],
        ["leaderboard", "--format", "markdown"],
        ["export", "--format", "csv"],
        ["export", "--format", "header"],
    ):
        assert on_terminal(tuned, *words).replace("\r", "") == tuned.run(*words).stdout
    assert "\x1b" in on_terminal(tuned, "compare", "results/mla.db", "other.db", "--out", "verdicts.txt")
    assert "\x1b" not in (tuned.folder / "verdicts.txt").read_text()


def test_an_error_wraps_on_a_terminal_and_is_one_line_in_a_log(tool):
    words = ["memory", "--shapes", "quick", "--layers", 1, "--device", "H1000"]
    (logged,) = tool.run(*words, code=2).stderr.splitlines()
    shown = on_terminal(tool, *words, NO_COLOR="1")
    assert (len(logged) > 100, too_wide(shown), unwrapped(shown)) == (True, [], logged)


def test_the_splits_are_those_that_ran(tool):
    shape = ["--batch", 1, "--kv-len", 256]
    assert re.search(r" 1  splitk_cpu tile=32$", tool.tune(ONE).stdout, re.MULTILINE)
    assert tool.run("route", *shape).stdout.startswith("splitk_cpu tile=32, 1 split\n")
    assert (
        "splitk_cpu tile=32, 1 split" in tool.run("profile", *shape, "--heads", 2, "--backend", "cpu").stdout
    )
    assert tool.json("route", *shape)["params"] == {"ctas": 1, "splits": 128, "tile": 32}
    # 256 tokens are only 8 tiles.
    wider = tool.tune(ONE.replace("ctas: 1", "ctas: 0"), "--label", "wider").stdout
    assert re.search(r" 8  splitk_cpu tile=32$", wider, re.MULTILINE)


def test_the_last_command_of_a_tune_exports_its_own_table(tool, monkeypatch):
    words = ["--db", "Ada's runs.db", "--label", LABEL, "--mode", "cold"]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    tool.tune(ONE, *words)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    shown = on_terminal(tool, *tool.tune_words(ONE), *words, NO_COLOR="1")
    assert shown.endswith(last_command(shown) + "\n")
    type_in(tool, last_command(shown))
    table = json.loads((tool.folder / "routes.json").read_text())
    assert (table["label"], table["mode"], table["device"]["units"]) == (LABEL, "cold", 2)


def test_the_last_command_suits_how_the_tune_ended(tool):
    stopped = tool.tune(WIDE, "--budget", "1ms", "--fresh").stdout
    assert unwrapped(last_command(stopped)).endswith("--shapes suite.yaml --backend cpu --budget 1ms")
    type_in(tool, last_command(tool.tune(ONE, "--db", "shard.db", "--shard", "0/1").stdout))
    assert tool.json("export", "--db", "all.db")["routes"]
    wrong = ["--plugin", tool.plugin, "--db", "wrong.db"]
    type_in(
        tool, last_command(tool.tune("{batch: 1, kv_len: 32, kernels: bad_zeros}", *wrong, code=1).stdout)
    )
    assert "bad_zeros" in (tool.folder / "report.html").read_text()
