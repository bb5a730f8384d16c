"""What an earlier release stored keeps opening. tests/compat holds the fixtures."""

import contextlib
import json
import sqlite3

import pytest
from databases import query

from conftest import ROOT

FIXTURES = ROOT / "tests" / "compat"
DATABASES = sorted(FIXTURES.glob("database-*.sql"))
TABLES = sorted(FIXTURES.glob("table-*.json"))
ONE = "batch: 1\nkv_len: 32\nheads: 2\nkernels: bmm\n"


def restore(fixture, path):
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(fixture.read_text())
    return path


def holds(newer, older):
    """A later format may add keys."""
    if isinstance(older, dict):
        return all(key in newer and holds(newer[key], value) for key, value in older.items())
    if isinstance(older, list):
        return len(newer) == len(older) and all(map(holds, newer, older))
    return newer == older


@pytest.mark.parametrize("fixture", DATABASES, ids=lambda path: path.stem)
def test_an_earlier_database_opens_whole(tool, fixture):
    original = restore(fixture, tool.folder / "original.db")
    restore(fixture, tool.database)
    before = tool.files()
    stored = query(original, "SELECT json FROM regions JOIN runs ON runs.id = run WHERE label = ?", "l'été")
    assert tool.json("export", "--label", "l'été")["routes"] == [json.loads(text) for (text,) in stored]
    assert tool.files() == before
    assert "zeros" in tool.run("leaderboard").stdout
    tool.run("report", "--out", "report.html")
    tool.tune(ONE, "--label", "later")
    tool.run("merge", "--require-complete", "--db", "merged.db", restore(fixture, tool.folder / "shard.db"))
    for view, path in [
        ("timings", tool.database),
        ("routes", tool.database),
        ("timings", tool.folder / "merged.db"),
    ]:
        columns = ", ".join(
            f'"{name}"' for (name,) in query(original, "SELECT name FROM pragma_table_info(?)", view)
        )
        rows = f"SELECT {columns} FROM {view} WHERE label != 'later'"
        assert set(query(path, rows)) == set(query(original, rows)) != set()


@pytest.mark.parametrize("fixture", TABLES, ids=lambda path: path.stem)
def test_an_earlier_table_opens_whole(tool, fixture):
    written = json.loads(fixture.read_text())
    del written["version"], written["checksum"]
    assert holds(tool.json("export", "--table", fixture), written)


def test_the_current_formats_have_their_fixtures(tool):
    """If this fails, add a migration and a format version, and run tests/compat/freeze.py."""
    tool.tune(ONE)
    [(version,)] = tool.query("PRAGMA user_version")
    frozen = restore(FIXTURES / f"database-{version}.sql", tool.folder / "frozen.db")
    schema = "SELECT name, sql FROM sqlite_master WHERE type != 'view' ORDER BY name"
    assert tool.query(schema) == query(frozen, schema)
    assert FIXTURES / f"table-{tool.json('export')['version']}.json" in TABLES
    for table in TABLES:
        assert tool.run("export", "--table", table).stdout == table.read_text()


def test_the_first_baseline_opens_whole(tool):
    baseline = FIXTURES / "baseline-1.json"
    written = json.loads(baseline.read_text())
    for problem in written["problems"]:
        problem["runs"] = ["another"]
    verdicts = tool.json("compare", baseline, tool.write(json.dumps(written), "new.baseline"))["problems"]
    assert [verdict["base"]["rounds_us"] for verdict in verdicts] == [
        problem["rounds_us"] for problem in written["problems"]
    ]


def test_newer_formats_are_refused_untouched(tool):
    query(restore(DATABASES[-1], tool.database), "PRAGMA user_version = 99")
    older = restore(DATABASES[-1], tool.folder / "older.db")
    table = tool.write(
        '{"format": "mla-tune routing table", "version": 99, "routes": [{"heads": "any"}]}', "new.json"
    )
    words = tool.tune_words(ONE)
    before = tool.files()
    for command in [
        words,
        ["export"],
        ["leaderboard"],
        ["report", "--out", "report.html"],
        ["compare", older, tool.database],
        ["merge", older],
        ["export", "--table", table],
        [*words, "--db", older, "--table", table],
    ]:
        assert "99 is newer" in tool.run(*command, code=2).stderr
    assert tool.files() == before
