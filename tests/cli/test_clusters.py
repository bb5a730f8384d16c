"""--devices, --shard and merge."""

import os
import shutil
import signal

import pytest
from databases import dump, problems, query, stored_trials
from processes import children_of, is_running, wait_for

SUITE = "batch: [1, 2, 3]\nkv_len: [64, 128]\nheads: 4\nkernels: bmm\n"
CARDS = """SELECT batch, kv_len, group_concat(DISTINCT json_extract(device_json, '$.index'))
FROM timings JOIN runs ON id = run GROUP BY batch, kv_len"""


@pytest.fixture
def cards(tool, monkeypatch):
    """The command, with a CPU that poses as cards 0 and 1 of one kind and card 2 of another."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    tool.program = tool.program.with_name("mla-tune-three-cards")
    return tool


def card_by_problem(tool):
    return {(batch, kv_len): card for batch, kv_len, card in tool.query(CARDS)}


def test_cards_share_one_queue_and_keep_each_problem_together(cards):
    summary = cards.json(*cards.tune_words(SUITE), "--devices", "0,1", "--holdout", 2)
    assert [(problem["batch"], problem["kv_len"]) for problem in summary["problems"]] == [
        (batch, kv_len) for batch in [1, 2, 3] for kv_len in [64, 128]
    ]
    assert set(card_by_problem(cards).values()) == {"0", "1"}
    assert (
        cards.count("timings WHERE status = 'ok'") == cards.count("timings") == 4 * (8 + 2)
    )  # The default runs on held-out shapes.
    assert cards.json("route", "--batch", 3, "--kv-len", 128)["match"] == "measured"
    assert "0 new trials" in cards.tune(SUITE).stderr


def test_a_problem_goes_on_where_it_was_begun(cards):
    cards.tune(SUITE, "--devices", 1)
    cards.tune(SUITE.replace("bmm", "[bmm, splitk]"), "--devices", "0-1")
    assert cards.count("timings WHERE kernel LIKE 'splitk%'") > 0
    assert set(card_by_problem(cards).values()) == {"1"}


def test_a_replaced_worker_lives_on_into_the_next_phase(cards):
    suite = SUITE.replace("bmm", "[bad_zeros, plain]")
    cards.tune(suite, "--devices", "0,1", "--plugin", cards.plugin, "--holdout", 2, code=1)
    outcomes = cards.query("SELECT DISTINCT kernel, status FROM timings WHERE holdout ORDER BY kernel")
    assert outcomes == [("bad_zeros", "incorrect"), ("persistent_cpu", "ok"), ("plain", "ok")]


@pytest.mark.parametrize("event", ["interrupt", "lost card"])
def test_all_cards_stop_together(cards, event):
    suite = SUITE.replace("[1, 2, 3]", "{from: 1, to: 2000, step: 1}")
    process = cards.start(*cards.tune_words(suite), "--devices", "0,1")
    wait_for(lambda: stored_trials(cards.database) > 8)
    workers = children_of(process.pid)
    assert len(workers) == 2
    if event == "interrupt":
        process.send_signal(signal.SIGINT)
    else:
        cards.write("", "card-0-is-lost")
        os.kill(min(workers), signal.SIGKILL)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == (130 if event == "interrupt" else 3), errors
    assert not any(map(is_running, workers))
    assert cards.count("timings") > 8


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["--devices", "0,2"], 2, "Card B"),
        (["--devices", "0,3"], 3, "no card 3"),
        (["--devices", "0-1,1"], 2, "twice"),
        *[(["--devices", text], 2, "like 0, 0,2") for text in ["", "0,", "a", "1-0", "0-99999999999"]],
        *[(["--shard", text], 2, "I from 0") for text in ["3/3", "1", "0/0", "a/b", "0/2/3", "0/10001"]],
        (["--shard", "0/2", "--refine"], 2, "merged"),
        (["--shard", "0/2", "--holdout", 1], 2, "merged"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(cards, words, code, cause):
    assert cause in cards.tune(SUITE, *words, code=code).stderr
    assert not cards.database.exists()


def tune_shards(tool, count, indices, *words, suite=SUITE):
    for index in indices:
        tool.tune(suite, "--shard", f"{index}/{count}", "--db", f"{index}.db", *words)
    return [f"{index}.db" for index in indices]


@pytest.mark.parametrize("count", [3, 7])
def test_merged_shards_cover_the_suite_once(tool, count):
    # The order in which a file lists its problems does not matter.
    shards = tune_shards(tool, count, [0], suite=SUITE.replace("[1, 2, 3]", "[3, 1, 2]"))
    shards += tune_shards(tool, count, range(1, count))
    parts = [problems(tool.folder / shard) for shard in shards]
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    before = tool.files()
    assert tool.json("merge", "--require-complete", *shards)["incomplete"] == []
    assert before.items() <= tool.files().items()
    assert problems(tool.database) == sorted(problem for part in parts for problem in part)
    assert len(problems(tool.database)) == 6

    merged = dump(tool.database)
    assert set(tool.json("merge", *shards, tool.database)["added"].values()) == {0}
    tool.run("merge", "--db", "other.db", *reversed(shards), shards[0])
    assert dump(tool.database) == merged == dump(tool.folder / "other.db")

    table = tool.run("export").stdout
    assert "0 new trials" in tool.tune(SUITE).stderr
    assert tool.run("export").stdout == table


def test_merge_names_the_shards_that_are_missing_or_unfinished(tool):
    shards = tune_shards(tool, 4, [2]) + tune_shards(tool, 4, [1], "--budget", "0.001ms")
    errors = tool.run("merge", *shards).stderr
    assert "missing shards 0/4, 3/4" in errors
    assert "unfinished shard 1/4" in errors
    [sweep] = tool.json("merge", "--require-complete", *shards, code=1)["incomplete"]
    assert (sweep["missing"], sweep["unfinished"]) == ([0, 3], [1])
    assert tool.count("routes") > 0

    edited = tune_shards(tool, 4, [0], suite=SUITE.replace("128", "96"))
    assert "missing shards 1/4, 2/4, 3/4" in tool.run("merge", *edited).stderr
    tool.run("merge", "--require-complete", *tune_shards(tool, 4, [0, 1, 3]))


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("UPDATE trials SET kernel_hash = 'f00d'", "build of bmm_openblas (f00d)"),
        ("UPDATE runs SET device_json = json_set(device_json, '$.driver', '590.1')", "driver (590.1)"),
    ],
)
def test_shards_of_two_builds_or_drivers_are_not_merged(tool, edit, named):
    shards = tune_shards(tool, 2, [0, 1])
    query(tool.folder / shards[1], edit)
    errors = tool.run("merge", *shards, code=2).stderr
    assert all(words in errors for words in (named, "shard 0/2 in 0.db", "shard 1/2 in 1.db"))
    assert not tool.database.exists()

    tool.run("merge", shards[0])
    assert named in tool.run("merge", shards[1], code=2).stderr
    query(tool.folder / shards[0], edit)  # Both anew replace what was merged before.
    tool.run("merge", "--require-complete", *shards)


def test_merge_keeps_devices_and_labels_apart(cards):
    one = "batch: 1\nkv_len: 64\nheads: 4\nkernels: "
    cards.tune(one + "bmm", "--db", "a.db")
    cards.tune(one + "splitk", "--db", "b.db", "--devices", 2)
    cards.tune(one + "persistent", "--db", "b.db", "--label", "it's")
    cards.run("merge", "a.db", "b.db")
    routes = cards.query("SELECT DISTINCT label, device, substr(kernel, 1, 3) FROM routes ORDER BY 1, 2")
    assert routes == [("default", "Card A", "bmm"), ("default", "Card B", "spl"), ("it's", "Card A", "per")]


def test_merge_forgets_no_table(tool):
    """Each table of the schema gets a made-up row, which must arrive once and refer to the same rows."""
    tool.tune(SUITE.replace("[1, 2, 3]", "5"), "--kernel", "bmm", "--label", "already there")
    source = tool.folder / tune_shards(tool, 2, [0])[0]
    names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'regions' ORDER BY rowid"
    tables = [name for (name,) in query(source, names)]

    def columns(table):
        parents = dict(query(source, 'SELECT "from", "table" FROM pragma_foreign_key_list(?)', table))
        found = query(source, "SELECT name, type, pk FROM pragma_table_info(?)", table)
        return [(name, kind, parents.get(name)) for name, kind, key in found if name in parents or not key]

    def rows(path, table):
        found = {}
        names = ", ".join(f'"{name}"' for name, _, _ in columns(table))
        parents = [parent and rows(path, parent) for _, _, parent in columns(table)]
        for row_id, *cells in query(path, f"SELECT rowid, {names} FROM {table}"):
            found[row_id] = tuple(p.get(cell) if p else cell for p, cell in zip(parents, cells, strict=True))
        return found

    made_up = {"INTEGER": 1, "REAL": 0.1, "TEXT": "{}", "BLOB": b"\0\1"}
    for table in tables:
        if not rows(source, table):
            values = [made_up[kind] for _, kind, _ in columns(table)]
            names = ", ".join(f'"{name}"' for name, _, _ in columns(table))
            query(source, f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(values))})", *values)
    for _ in range(2):
        tool.run("merge", source)
    for table in tables:
        arrived = list(rows(tool.database, table).values())
        assert all(arrived.count(row) == 1 for row in rows(source, table).values()), table
        # A link that the schema does not declare would be copied as a plain number.
        linkable = {name.removesuffix("s") for name in tables} | {"entry", "geometry"}
        numbers = {name for name, kind, parent in columns(table) if kind == "INTEGER" and not parent}
        assert not numbers & linkable - {"shard"}, table


@pytest.mark.parametrize("fault", ["absent", "text", "newer", "cut short", "orphans"])
def test_one_bad_database_stops_a_merge_before_it_begins(tool, fault):
    good, bad = tool.folder / tune_shards(tool, 6, [0])[0], tool.folder / "bad.db"
    if fault != "absent":
        shutil.copy(good, bad)
    if fault == "text":
        bad.write_text("my notes")
    elif fault == "cut short":
        os.truncate(bad, 8192)
    elif fault != "absent":
        query(bad, "PRAGMA user_version = 99" if fault == "newer" else "DELETE FROM runs")
    before = tool.files()
    assert "bad.db" in tool.run("merge", good, bad, code=2).stderr
    assert tool.files() == before
