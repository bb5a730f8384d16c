"""The regression gate. Real runs are given scripted times, so that no test depends on the machine's speed."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
from xml.etree import ElementTree

import pytest

from conftest import BUILD, ROOT, Tool

SUITE = "{batch: [1, 2], kv_len: 48, kernels: {splitk: {splits: 1, ctas: 0, tile: 32}}}"
HOSTILE = "<img src=x onerror=alert(1)>|`a`](b)\n&amp;\x1b[2J"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs in databases of their own."""
    tool = Tool(tmp_path_factory.mktemp("runs"))
    for name in ("base.db", "new.db"):
        tool.tune(SUITE, "--db", name)
    return tool.folder


def change(tool, name, sql, *values):
    with contextlib.closing(sqlite3.connect(tool.folder / name)) as connection, connection:
        connection.execute(sql, values)


def script(tool, name, time_us, batch=None):
    change(
        tool,
        name,
        "UPDATE trials SET median_us = ?1 + round / 10.0, samples_us = json_array(?1 + round / 10.0),"
        " floor_us = 9 WHERE ?2 IS NULL OR problem IN (SELECT id FROM problems WHERE batch = ?2)",
        time_us,
        batch,
    )


@pytest.fixture
def gate(tool, runs):
    for name in ("base.db", "new.db"):
        shutil.copy(runs / name, tool.folder)
        script(tool, name, 100)
    return tool


def verdicts(tool, *words, code=0):
    return [problem["verdict"] for problem in tool.json("compare", *words, code=code)["problems"]]


def test_slower_fails_the_gate_and_faster_does_not(gate):
    assert verdicts(gate, "base.db", "new.db") == ["same", "same"]
    script(gate, "new.db", 105, batch=2)
    before = gate.files()
    assert verdicts(gate, "base.db", "new.db", code=1) == ["same", "slower"]
    assert verdicts(gate, "new.db", "base.db") == ["same", "faster"]
    assert verdicts(gate, "base.db", "new.db", "--threshold", "10") == ["same", "same"]
    assert "Failed: 1 same, 1 slower" in gate.run("compare", "base.db", "new.db", code=1).stdout
    assert gate.files() == before


def test_a_widened_threshold_is_stated(gate):
    change(gate, "new.db", "UPDATE trials SET samples_us = json_array(90 + 10 * round)")
    assert verdicts(gate, "base.db", "new.db", code=4) == ["inconclusive", "inconclusive"]
    for form in ("table", "markdown", "junit"):
        assert (
            "widened the threshold from 3.0%"
            in gate.run("compare", "base.db", "new.db", "--format", form, code=4).stdout
        )


def test_an_undecided_gate_does_not_pass_unless_that_is_accepted(gate):
    change(gate, "new.db", "UPDATE trials SET samples_us = json_array(90 + 10 * round)")
    for words, code, element in [([], 4, "error"), (["--accept-inconclusive"], 0, "skipped")]:
        result = gate.json("compare", "base.db", "new.db", "--out", "v.xml", *words, code=code)
        assert result["passed"] == (code == 0)
        suite = ElementTree.parse(gate.folder / "v.xml").find("testsuite")
        assert [case[0].tag for case in suite.iter("testcase")] == [element] * 2
        assert (suite.get("errors"), suite.get("skipped")) == (("2", "0") if code else ("0", "2"))


@pytest.mark.parametrize("factor", [2.76, 52.5])
def test_no_noise_excuses_twice_the_time(gate, factor):
    scattered = "? * CASE round WHEN 1 THEN 10 WHEN 2 THEN 100 ELSE 1000 END"
    change(gate, "new.db", f"UPDATE trials SET samples_us = json_array({scattered}), floor_us = 500", factor)
    assert verdicts(gate, "base.db", "new.db", code=1) == ["slower", "slower"]


def test_a_table_must_have_what_is_timed(gate):
    gate.run("export", "--db", "base.db", "--out", "routes.json")
    beyond = gate.write("{batch: [2, 9], kv_len: 48}", "beyond.yaml")
    paired = ["compare", "--paired", gate.program, gate.program]
    for command in ([], paired):
        words = [*command, "--backend", "cpu", "--shapes", beyond, "--table"]
        errors = gate.run(*words, "routes.json", code=2).stderr.splitlines()[-1]
        assert ("9 x 48" in errors, "2 x 48" in errors) == (True, False)
        errors = gate.run(*words, ROOT / "results/h100.json", code=2).stderr
        assert ("another device" in errors, "2 x 48" in errors) == (True, True)
    words = [*gate.tune_words(SUITE), "--table", "routes.json"]
    assert "would not be timed" in gate.run(*paired[:2], gate.plugin, gate.plugin, *words, code=2).stderr
    assert not gate.database.exists()


def test_missing_and_newly_incorrect_fail_the_gate(gate):
    change(gate, "new.db", "DELETE FROM trials WHERE problem = 2")
    assert verdicts(gate, "base.db", "new.db", code=1) == ["same", "missing"]
    assert verdicts(gate, "new.db", "base.db") == ["same", "new"]
    gate.tune(
        "{batch: 1, kv_len: 48}", "--db", "new.db", "--plugin", gate.plugin, "--kernel", "bad_zeros", code=1
    )
    assert verdicts(gate, "base.db", "new.db", code=1) == ["incorrect", "missing"]


def test_two_labels_in_one_database(gate):
    change(gate, "new.db", "UPDATE runs SET label = 'after'")
    script(gate, "new.db", 120)
    gate.run("merge", "--db", "both.db", "base.db", "new.db")
    labels = ["--base-label", "default", "--new-label", "after"]
    assert verdicts(gate, "both.db", *labels, code=1) == ["slower", "slower"]
    assert "'after'" in gate.run("compare", "both.db", "--base-label", "typo", code=2).stderr
    assert "two sides" in gate.run("compare", "both.db", code=2).stderr
    assert "share" in gate.run("compare", "base.db", "both.db", "--label", "default", code=2).stderr


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("UPDATE runs SET mode = 'cold'", "another mode"),
        ("UPDATE runs SET device_json = json_set(device_json, '$.name', 'Other')", "another device"),
        ("DELETE FROM trials", "no trials"),
    ],
)
def test_what_cannot_be_compared_is_refused(gate, edit, named):
    change(gate, "new.db", edit)
    assert named in gate.run("compare", "base.db", "new.db", code=2).stderr


def test_bad_arguments_are_refused_and_change_nothing(gate):
    shutil.copy(gate.folder / "base.db", gate.folder / "copy.db")
    gate.write("batch: 1")
    before = gate.files()
    for words, named in [
        (["base.db", "copy.db"], "share"),
        (["base.db", "absent.db"], "absent.db"),
        (["suite.yaml", "new.db"], "suite.yaml: neither"),
        ([ROOT / "results/h100.json", "new.db"], "--format baseline"),
        (["base.db", "new.db", "--out", "./new.db"], "--out"),
        (["base.db", "new.db", "--out", "absent/verdicts.md"], "no folder"),
        (["base.db", "new.db", "--threshold", "-1"], "--threshold"),
        (["base.db", "new.db", "--shapes", "ci"], "--paired"),
        (["--paired", "base.db", "new.db"], "not a program"),
        (["--paired", shutil.which("true"), gate.program], "give a build of mla-tune"),
    ]:
        assert named in gate.run("compare", *words, code=2).stderr
    assert gate.files() == before


def test_a_baseline_gives_the_verdicts_of_its_database(gate):
    script(gate, "new.db", 110, batch=1)
    text = gate.run("export", "--db", "base.db", "--format", "baseline").stdout
    expected = gate.json("compare", "base.db", "new.db", code=1)["problems"]
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        assert (
            gate.json("compare", gate.write(saved, "ci.baseline"), "new.db", code=1)["problems"] == expected
        )
    assert "share" in gate.run("compare", "ci.baseline", "base.db", code=2).stderr
    for damaged, named in [
        (text[:-40], "whole baseline"),
        (text.replace('"version": 1', '"version": 2'), "upgrade"),
        (text.replace("[[100.1]", "[[0]"), "not positive"),
        (text.replace('"batch":2', '"batch":1'), "twice"),
    ]:
        assert named in gate.run("compare", gate.write(damaged, "ci.baseline"), "new.db", code=2).stderr


def test_labels_and_messages_stay_text(gate):
    change(gate, "new.db", "UPDATE runs SET label = ?", HOSTILE)
    change(
        gate,
        "new.db",
        "UPDATE trials SET status = 'crashed', message = ? || x'ff' WHERE problem = 2",
        HOSTILE,
    )
    table = gate.run(
        "compare", "base.db", "new.db", "--out", "v.md", "--out", "v.xml", "--out", "v.json", code=1
    )
    assert "\x1b" not in table.stdout
    assert json.loads((gate.folder / "v.json").read_text())["new"]["label"] == HOSTILE

    suite = ElementTree.parse(gate.folder / "v.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "<img src=x onerror=alert(1)>|`a`](b) &amp;" in suite.find("testcase/failure").get("message")

    markdown = (gate.folder / "v.md").read_text()
    assert "<" not in markdown
    rows = [line for line in markdown.splitlines() if line.startswith("|")]
    assert [row.replace("\\|", "").count("|") for row in rows] == [8] * 4


def test_gbench_export_and_mla_bench_name_the_same_benchmarks(gate):
    exported = json.loads(gate.run("export", "--db", "base.db", "--format", "gbench").stdout)["benchmarks"]
    assert [row["real_time"] for row in exported[:5]] == pytest.approx([100.1, 100.2, 100.3, 100.2, 100.2])
    flags = ["--benchmark_format=json", "--benchmark_min_time=0.0001", "--benchmark_repetitions=2"]
    words = [BUILD / "mla-bench", "--shapes", gate.write(SUITE), "--backend", "cpu", *flags]
    done = subprocess.run(
        [*words, "--benchmark_filter=batch:2"], cwd=gate.folder, capture_output=True, check=True
    )
    timed = json.loads(done.stdout)["benchmarks"]
    assert {row["run_name"] for row in timed} == {exported[-1]["run_name"]}
    assert [(row["real_time"] > 0, row["time_unit"]) for row in timed[:2]] == [(True, "us")] * 2
    for mistake in ("--benchmark_filter=nothing", "--benchmark_typo"):
        assert subprocess.run([*words, mistake], cwd=gate.folder, capture_output=True).returncode == 2


def test_googles_own_tool_reads_the_export(gate):
    tool = "/usr/share/benchmark/compare.py"
    if not os.path.exists(tool):
        pytest.skip("libbenchmark-tools is not installed")
    script(gate, "new.db", 150.1)
    for side in ("base", "new"):
        gate.run("export", "--db", f"{side}.db", "--format", "gbench", "--out", f"{side}.json")
    words = ["/usr/bin/python3", tool, "--no-color", "benchmarks", "base.json", "new.json"]
    lines = subprocess.run(
        words, cwd=gate.folder, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert [line.split()[1] for line in lines if "manual_time_median" in line] == ["+0.5000"] * 2


def test_paired_mode_times_two_programs(tool, monkeypatch):
    monkeypatch.setenv("MLA_SLOW_PERCENT", "50")
    suite = "{batch: 1, kv_len: 48}"
    words = ["--paired", tool.program, BUILD / "mla-tune-slowed", *tool.tune_words(suite), "--rounds", "2"]
    result = tool.json("compare", *words, "--threshold", "1000", "--accept-inconclusive")
    [problem] = result["problems"]
    assert result["paired"]
    assert problem["base"]["kernel"] == problem["new"]["kernel"] == "persistent_cpu"
    assert len(problem["base"]["rounds_us"]) == len(problem["new"]["rounds_us"]) == 2


def test_paired_mode_finds_a_wrong_plugin(tool):
    words = [
        *tool.tune_words("{batch: 1, kv_len: 48}"),
        "--kernel",
        "bmm",
        "--kernel",
        "bad_zeros",
        "--rounds",
        "2",
    ]
    [problem] = tool.json("compare", "--paired", tool.program, tool.plugin, *words, code=1)["problems"]
    assert (problem["verdict"], problem["note"].split()[0]) == ("incorrect", "bad_zeros")


def test_the_gate_script_leaves_its_verdicts(gate):
    gate.run("export", "--db", "base.db", "--out", "routes.json")
    settings = {"PROGRAM": str(gate.program), "GATE_FOLDER": "out", "TABLE": "routes.json", "BACKEND": "cpu"}
    environment = os.environ | settings | {"SHAPES": gate.write("{batch: 1, kv_len: 48}")}

    def run(*words):
        return subprocess.run([ROOT / "scripts/gate.sh", *words], cwd=gate.folder, env=environment).returncode

    assert run("base.db") == 1
    assert "**missing**" in (gate.folder / "out/verdicts.md").read_text()
    assert run("no-such-revision") == 2

    change(gate, "base.db", "DELETE FROM trials WHERE problem = 2")
    change(gate, "base.db", "UPDATE trials SET samples_us = iif(round = 2, '[1e12]', '[1]')")
    assert [run("base.db"), run("base.db", "--accept-inconclusive")] == [4, 0]


@pytest.fixture
def gate_script(tool):
    """Runs a copy of the script, in a repository of two commits where nothing is really built or timed."""
    shutil.copytree(ROOT / "scripts", tool.folder / "scripts")
    for folder in ("out", "bin"):
        (tool.folder / folder).mkdir()
    (tool.folder / "bin/cmake").symlink_to(shutil.which("true"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "PATH": f"{tool.folder}/bin:{os.environ['PATH']}",
        "PROGRAM": shutil.which("true"),
        "GATE_FOLDER": "out",
        "TABLE": tool.write("{}", "routes.json"),
    }
    commit = ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "--allow-empty", "-mA"]
    for words in (["init"], ["add", "routes.json"], commit, commit):
        subprocess.run(["git", *words], cwd=tool.folder, env=environment, capture_output=True, check=True)

    def run(*words, code=0, **settings):
        command = [tool.folder / "scripts/gate.sh", *words]
        before = tool.files()
        done = subprocess.run(
            command, cwd=tool.folder, env=environment | settings, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        assert code != 2 or tool.files() == before
        return done.stderr

    return run


@pytest.mark.parametrize("name", ["new.db", "new.db-wal", "new.db-shm", "verdicts.md", "verdicts.xml"])
def test_the_gate_script_does_not_replace_its_inputs(tool, gate_script, name):
    path = tool.write("precious", f"out/{name}")
    base = tool.write("", "base.db")
    (tool.folder / "link").symlink_to(path)
    (tool.folder / "linked").symlink_to("out")
    for spelling in (path, f"{tool.folder}/bin/../{path}", "link", f"linked/{name}"):
        assert "another GATE_FOLDER" in gate_script(spelling, code=2)
    for setting in ("TABLE", "SHAPES", "PROGRAM"):
        assert path in gate_script(base, code=2, **{setting: path})
    for words in (["--base-table", path], [f"--base-table={path}"]):
        assert path in gate_script(base, *words, code=2)
    gate_script(base, "--out", path, f"--out={path}")


def test_the_gate_script_removes_only_its_own_trees(tool, gate_script):
    out = tool.folder / "out"
    gate_script("HEAD^")
    [old] = out.glob("base-*")
    shutil.copytree(old, out / "base-copy")
    (out / f"base-{'0' * 40}").mkdir()
    (out / "base-link").symlink_to("base-copy")
    for name in ("base-monday.db", "new.db"):
        tool.write("precious", f"out/{name}")
    others = set(out.iterdir()) - {old}
    gate_script("HEAD")
    assert not old.exists()
    assert others < set(out.iterdir())


def test_the_gate_script_does_not_remove_a_tree_that_it_reads(tool, gate_script):
    gate_script("HEAD^")
    [table] = tool.folder.glob("out/base-*/routes.json")
    (tool.folder / "link").symlink_to(table)
    for spelling in (str(table), "link"):
        assert "another GATE_FOLDER" in gate_script("HEAD", code=2, TABLE=spelling)


def test_the_gate_script_does_not_build_over_a_folder_of_the_users(tool, gate_script):
    gate_script("HEAD")
    gate_script("HEAD")  # Its own tree has no program, as after a build that failed.
    [tree] = tool.folder.glob("out/base-*")
    shutil.rmtree(tree)
    tree.mkdir()
    (tree / "notes").write_text("precious")
    assert "did not make" in gate_script("HEAD", code=2)
