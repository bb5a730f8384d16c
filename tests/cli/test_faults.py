"""Faults of the machine: committed trials stay, no process is left, and the message says what to do."""

import contextlib
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import time

import pytest
from databases import query, stored_trials
from processes import children_of, is_running, wait_for

ONE = "batch: 1\nkv_len: 32\nheads: 2\nkernels: bmm\n"
MANY = ONE.replace("32", "{from: 1, to: 400, step: 1}")
TRIALS = "SELECT run, kv_len, round, status, samples_us FROM timings"


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def committed(path):
    """What a reader sees, without the recovery that a writer would make."""
    reader = f"{path.as_uri()}?mode=ro"
    with (
        contextlib.suppress(sqlite3.OperationalError),
        contextlib.closing(sqlite3.connect(reader, uri=True)) as db,
    ):
        return set(db.execute(TRIALS))
    return set()


def check_whole(tool, trials):
    """On a copy, so that the next sweep meets the files as they were left."""
    if not tool.database.exists():
        assert not trials
        return
    copy = tool.folder / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(tool.database.parent, copy)
    assert query(copy / "mla.db", "PRAGMA integrity_check") == [("ok",)]
    assert not trials or trials <= set(query(copy / "mla.db", TRIALS))


def moments(tool, seed):
    """Fifty waits, from none to twice what a whole small sweep takes on this machine."""
    start = time.monotonic()
    tool.tune(ONE, "--db", "pace.db")
    longest = 2 * (time.monotonic() - start)
    draw = random.Random(seed)
    return [draw.uniform(0, longest) for _ in range(50)]


def test_the_parent_is_killed_at_any_moment(tool):
    trials = set()
    for index, moment in enumerate(moments(tool, 1)):
        if index % 10 == 0:  # so that some kills meet a database that is being made
            shutil.rmtree(tool.database.parent, ignore_errors=True)
            trials = set()
        process = tool.start(*tool.tune_words(MANY), "--fresh")
        time.sleep(moment)
        workers = children_of(process.pid)
        trials |= committed(tool.database)
        process.kill()
        _, errors = process.communicate(timeout=60)  # A worker would hold the pipe open.
        assert process.returncode == -signal.SIGKILL, errors
        wait_for(lambda workers=workers: not any(map(is_running, workers)))
        check_whole(tool, trials)
    tool.tune(ONE)
    check_whole(tool, trials)
    assert os.listdir(tool.database.parent) == ["mla.db"]


def kill_a_worker_in_a_trial(tool, words):
    """On a slow machine, random moments may all fall between trials or while a worker starts."""
    draw = random.Random(3)
    for _ in range(50):
        if tool.query("SELECT 1 FROM timings WHERE status = 'crashed'"):
            return
        process = tool.start(*words)

        def await_two_trials(process=process):
            enough = stored_trials(tool.database) + 2
            wait_for(lambda: process.poll() is not None or stored_trials(tool.database) >= enough)

        await_two_trials()
        time.sleep(draw.uniform(0, 0.3))  # A commit comes between trials, so that moment would always miss.
        for worker in children_of(process.pid):
            os.kill(worker, signal.SIGKILL)
        await_two_trials()
        process.kill()
        process.communicate(timeout=60)


def test_a_worker_is_killed_at_any_moment(tool):
    waits, words = moments(tool, 2), tool.tune_words(MANY.replace("400", "4000"))
    process, trials, killed = tool.start(*words), set(), []
    wait_for(lambda: stored_trials(tool.database))
    for moment in waits:
        process = process or tool.start(*words)
        time.sleep(moment / 2)
        trials |= committed(tool.database)
        for worker in children_of(process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
                killed.append(worker)
        if process.poll() is not None:  # It gives up where a worker dies as it starts, or twice in a row.
            assert (process.returncode, "run again" in process.communicate()[1]) == (3, True)
            process = None
    if process is not None:
        process.kill()
        process.communicate(timeout=60)
    wait_for(lambda: not any(map(is_running, killed)))
    kill_a_worker_in_a_trial(tool, words)
    check_whole(tool, trials)
    assert {status for (status,) in tool.query("SELECT status FROM timings")} == {"ok", "crashed"}

    # The kernel was not at fault, so the next run measures it again.
    [(reached,)] = tool.query("SELECT max(kv_len) FROM timings")
    tool.tune(MANY.replace("400", str(reached)))
    assert tool.count("(SELECT DISTINCT kv_len FROM timings WHERE round = 3 AND status = 'ok')") == reached


def test_a_file_size_limit_is_a_full_disk(tool):
    tool.tune(ONE)
    trials = committed(tool.database)
    limit = tool.database.stat().st_size + 400_000
    process = tool.start(
        *tool.tune_words(MANY), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    _, errors = process.communicate(timeout=60)
    assert (process.returncode, "free some space" in errors) == (3, True), errors
    check_whole(tool, trials)
    tool.tune(ONE.replace("32", "[1, 32]"))


def test_a_full_disk(tool):
    private = ["unshare", "--map-root-user", "--mount"]
    tool.database.parent.mkdir()
    if subprocess.run(
        [*private, "mount", "-t", "tmpfs", "none", tool.database.parent], check=False
    ).returncode:
        pytest.skip("a small file system cannot be mounted here")
    script = """
        mount -t tmpfs -o size=500k none results && "$0" --shapes one.yaml --backend cpu || exit
        "$0" export --out results/routes.json && cp results/routes.json before.json || exit
        "$0" --shapes many.yaml --backend cpu 2> tune.txt; echo "exit $?" >> tune.txt
        cat /dev/zero > results/ballast
        "$0" export --table before.json --format csv --out results/routes.json 2> export.txt
        echo "exit $?" >> export.txt
        cmp results/routes.json before.json && rm results/ballast && cp -r results after
    """
    tool.write(ONE, "one.yaml")
    tool.write(MANY, "many.yaml")
    subprocess.run(
        [*private, "sh", "-c", script, tool.program], cwd=tool.folder, check=True, capture_output=True
    )
    assert (tool.folder / "tune.txt").read_text().endswith("finished trials are kept\nexit 3\n")
    assert (tool.folder / "export.txt").read_text().endswith("No space left on device\nexit 3\n")
    assert not list(tool.folder.glob("after/*.tmp"))
    assert query(tool.folder / "after" / "mla.db", "PRAGMA integrity_check") == [("ok",)]
    assert stored_trials(tool.folder / "after" / "mla.db") > 4


def test_a_read_only_folder_can_be_read_and_not_written(tool):
    tool.tune(ONE)
    words = tool.tune_words(ONE.replace("32", "64"))
    before = tool.files()
    without_privilege = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    )

    def run(*words):
        result = subprocess.run(
            [*without_privilege, tool.program, *words],
            cwd=tool.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        return result.returncode, result.stderr.splitlines()[-1:]

    tool.database.parent.chmod(0o555)
    try:
        assert run("route", "--batch", "1", "--kv-len", "32") == (0, [])
        for command, cause in [
            (words, "must be writable"),
            ([*words, "--db", "results/new.db"], "must be writable"),
            ([*words, "--db", "results/sub/new.db"], "cannot make its folder"),
            (["export", "--out", "results/routes.json"], "Permission denied"),
        ]:
            code, [message] = run(*command)
            assert (code, cause in message) == (3, True), message
    finally:
        tool.database.parent.chmod(0o755)
    assert tool.files() == before


DAMAGE = [
    "UPDATE trials SET samples_us = '[]'",
    "UPDATE trials SET samples_us = '[-1]'",
    "UPDATE trials SET params = '{'",
    "UPDATE trials SET status = 'o'",
    "UPDATE problems SET json = replace(json, '\"batch\":1', '\"batch\":0')",
    "UPDATE problems SET json = replace(json, '\"heads\":2', '\"heads\":0')",
    "DROP TABLE problems",
    "cut short",
    "zeroed page",
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_database_is_named_as_such(tool, damage):
    tool.tune(ONE)
    content = tool.database.read_bytes()
    if damage == "cut short":
        tool.database.write_bytes(content[: len(content) // 2])
    elif damage == "zeroed page":
        [(page,)] = tool.query("SELECT rootpage FROM sqlite_master WHERE name = 'regions'")
        tool.database.write_bytes(content[: (page - 1) * 4096] + bytes(4096) + content[page * 4096 :])
    else:
        tool.query(damage)
    before = tool.database.read_bytes()
    errors = tool.tune(ONE.replace("32", "64"), code=2).stderr
    assert "damaged" in errors
    assert "restore it" in errors
    assert " SET " in damage or "DROP" in damage or tool.database.read_bytes() == before


def test_flipped_bytes_never_crash_a_command(tool):
    tool.tune(ONE)
    content = tool.database.read_bytes()
    used = [place for place, byte in enumerate(content) if byte and place > 2 * 4096]
    draw = random.Random(3)
    commands = [
        tool.tune_words(ONE),
        ["export", "--format", "csv"],
        ["merge", "--db", "other.db", tool.database],
    ]
    for index in range(24):
        damaged = bytearray(content)
        for place in draw.sample(used, 3):
            damaged[place] ^= 1 << draw.randrange(7)
        shutil.rmtree(tool.database.parent)
        tool.database.parent.mkdir()
        tool.database.write_bytes(damaged)
        (tool.folder / "other.db").unlink(missing_ok=True)
        process = tool.start(*commands[index % 3], errors="replace")
        _, errors = process.communicate(timeout=60)
        advised = any(words in errors for words in ("--db", "first", "--allow-incomplete"))
        assert process.returncode == 0 or (process.returncode, advised) == (2, True), errors


def test_two_sweeps_and_a_reader_share_a_database(tool):
    lengths = {"odd": "{from: 1, to: 39, step: 2}", "even": "{from: 2, to: 40, step: 2}"}
    suites = [tool.write(ONE.replace("32", values), name) for name, values in lengths.items()]
    sweeps = [tool.start("--shapes", suite, "--backend", "cpu") for suite in suites]
    while any(sweep.poll() is None for sweep in sweeps):
        reader = tool.start("export")
        _, errors = reader.communicate(timeout=60)
        assert reader.returncode == 0 or "--shapes FILE` first" in errors or "lacks" in errors, errors
    for sweep in sweeps:
        _, errors = sweep.communicate()
        assert sweep.returncode == 0, errors
    check_whole(tool, set())
    assert tool.count("timings") == 4 * 40
    assert (
        sum(len(route["measured"]) for route in tool.json("export")["routes"] if not route["any_length"])
        == 40
    )


def test_a_database_never_has_a_write_ahead_log(tool):
    """It does not work between machines, and older SQLite can damage it when two write at once."""
    tool.tune(ONE)
    tool.query("PRAGMA journal_mode = WAL")
    process = tool.start(*tool.tune_words(MANY.replace("400", "4000")))
    next(line for line in process.stderr if "/4000]" in line)
    assert tool.query("PRAGMA journal_mode") == [("delete",)]
    process.kill()
    process.communicate(timeout=60)
    assert not list(tool.folder.glob("results/*-wal"))


def test_closed_pipes_do_not_end_a_sweep(tool):
    process = tool.start(*tool.tune_words(ONE.replace("32", "[16, 32]")))
    process.stdout.close()
    process.stderr.close()
    assert process.wait(timeout=60) == 0
    assert tool.count("timings") == 8
    assert tool.count("routes") > 0


def test_closed_or_full_streams(tool):
    def shell(redirection, *words):
        command = ["sh", "-c", f'"$0" "$@" {redirection}', tool.program, *words]
        return subprocess.run(command, cwd=tool.folder, capture_output=True, text=True, check=False)

    # Were their numbers free, a worker's socket would take them and be sent the progress lines.
    assert shell("<&- >&- 2>&-", *tool.tune_words(ONE)).returncode == 0
    assert tool.query("SELECT status, count(*) FROM timings") == [("ok", 4)]
    result = shell("> /dev/full", "export")
    assert (result.returncode, "No space left" in result.stderr) == (3, True)
