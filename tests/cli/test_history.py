"""Who and when: authors, commits, earlier versions and earlier timing methods."""

import json
import subprocess

from submitting import names_on, submit
from terminals import unwrapped
from test_report import Page

SUITE = "{{name: s, batch: 1, kv_len: 16, heads: 1, kernels: [bmm, {{mistaken: {{mistake: {}}}}}]}}"
HALF_SIZE = 5


def enter(tool, plugin, *words, mistake=0):
    suite = SUITE.format(mistake)
    return submit(tool, plugin, "--kernel", "mistaken", *words, suite=suite, code=int(mistake > 0))


def git(tool, *words):
    return subprocess.check_output(["git", *words], cwd=tool.folder, text=True).strip()


def test_a_board_has_authors_and_keeps_earlier_versions(tool, mistaken):
    git(tool, "init", "-q")
    git(tool, "config", "user.name", "Ada L.")
    git(tool, "config", "user.email", "ada@example.com")
    git(tool, "add", tool.write("one", "notes.txt"))
    git(tool, "commit", "-qm", "Start", "--no-gpg-sign")
    commit = git(tool, "rev-parse", "--short=12", "HEAD")
    [first] = enter(tool, mistaken)["entries"][0]["rankings"]
    assert (first["author"], first["commit"], first["history"]) == ("Ada L.", commit, [])

    tool.write("two", "notes.txt")
    enter(tool, mistaken, mistake=HALF_SIZE)
    enter(tool, mistaken, "--author", "Bob | <b>*x*</b>")
    [row] = tool.json("leaderboard")["boards"][0]["entries"]
    assert (row["author"], row["commit"]) == ("Bob | <b>*x*</b>", f"{commit}-dirty")
    accepted, rejected = row["history"]
    assert all(accepted[key] == first[key] for key in ("author", "date", "hash", "commit", "geomean_us"))
    assert (rejected["status"], rejected["geomean_us"]) == ("incorrect", None)

    text = tool.run("leaderboard").stdout
    assert (row["date"][:10] in text, "Bob" in text, "Ada" in text) == (True, True, False)
    history = tool.run("leaderboard", "--history").stdout
    assert all(part in history for part in ("Ada L.", first["hash"][:8], commit, "rejected: incorrect"))
    title, _, headings, rule, line = tool.run("leaderboard", "--format", "markdown").stdout.splitlines()
    assert (title[:8], headings[:16], rule[:9]) == ("### s on", "| rank | entry |", "|--:|---|")
    assert line.startswith(r"| 1 | mistaken | plugin | Bob \| &lt;b&gt;\*x\*&lt;/b&gt; | ")

    tool.run("report", "--out", "report.html")
    data = json.loads(Page((tool.folder / "report.html").read_text()).texts["data"])
    assert [run["commit"] for run in data["runs"]] == [commit, f"{commit}-dirty"]


def test_times_of_two_methods_never_share_a_board(tool, mistaken):
    tool.tune(SUITE.format(0), "--plugin", mistaken, "--kernel", "bmm")
    enter(tool, mistaken, "--name", "old")
    enter(tool, mistaken, "--name", "both")
    tool.query("UPDATE runs SET method_version = 0")
    [ranking] = enter(tool, mistaken, "--name", "both")["entries"][0]["rankings"]
    assert [version["method_version"] for version in ranking["history"]] == [0]

    boards = {board["outdated"]: names_on(board) for board in tool.json("leaderboard")["boards"]}
    assert boards[False] == {"both/mistaken"}
    assert boards[True] >= {"old/mistaken", "both/mistaken"}
    assert unwrapped(tool.run("leaderboard").stdout).count("by the earlier timing method 0") == 1
