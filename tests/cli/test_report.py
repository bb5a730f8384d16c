"""The HTML report. Where Chromium is installed, the page is also run."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
from html.parser import HTMLParser

import pytest

from conftest import Tool

HOSTILE = '</script><img src=x onerror="document.title=1"><!-- & \u2028'


class Page(HTMLParser):
    """The tags, and the text of each section."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts, self.section = [], {}, None
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((self.section, tag, attributes))
        if tag in ("section", "script", "footer"):
            self.section = attributes.get("id")

    def handle_data(self, data):
        self.texts[self.section] = self.texts.get(self.section, "") + data

    def count(self, section, tag):
        return sum(found[:2] == (section, tag) for found in self.tags)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    tool = Tool(tmp_path_factory.mktemp("report"))
    splits = "{splitk: {splits: [1, 2], ctas: 0, tile: 16}}"
    tool.tune(f"{{batch: 1, kv_len: 48, kernels: [{splits}]}}", "--label", "before")
    suite = f"{{batch: [1, 2], kv_len: 48, kernels: [{splits}, bad_launch]}}"
    tool.tune(suite, "--label", HOSTILE, "--plugin", tool.plugin, code=1)
    tool.query("UPDATE trials SET message = message || ? WHERE status <> 'ok'", HOSTILE)
    tool.run("report", "--out", "report.html")
    return tool


def test_the_page_holds_the_results_as_data_and_loads_nothing(tuned):
    markup = (tuned.folder / "report.html").read_text()
    page = Page(markup)
    assert [tag for _, tag, _ in page.tags].count("script") == 2
    assert not [found for found in page.tags if "src" in found[2] or found[2].get("href", "#")[0] != "#"]
    assert re.findall(r"https?://[^\"]*", markup) == ["http://www.w3.org/2000/svg"]

    data = json.loads(page.texts["data"])
    latest = data["series"][0]
    assert [series["label"] for series in data["series"]] == [HOSTILE, "before"]
    assert [len(run["times"]) // 3 for run in data["runs"]] == [1, 2]
    assert len(latest["failures"]) == 2
    for shape in latest["shapes"]:
        batch = data["problems"][shape["problem"]]["batch"]
        route = tuned.json("route", "--label", HOSTILE, "--batch", batch, "--kv-len", "48")
        winner = data["candidates"][shape["winner"]]
        assert (winner["kernel"], winner["params"]) == (route["kernel"], route["params"])


def drawn(tool, name):
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("Chromium is not installed")
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    words = [
        browser,
        *options,
        f"--user-data-dir={tool.folder}/profile",
        (tool.folder / name).as_uri(),
    ]
    return Page(subprocess.run(words, capture_output=True, text=True, check=True, timeout=200).stdout)


def test_a_browser_draws_every_section_and_keeps_text_text(tuned):
    page = drawn(tuned, "report.html")
    assert page.count("winners", "button") == 2
    assert page.count("splits", "circle") == 2 + 1  # and a ring around the winner
    assert page.count("bandwidth", "circle") == 4 + 1
    assert page.count("history", "circle") == 2
    assert HOSTILE in page.texts["runs"]
    assert "DROP TABLE trials; --\x1b[2J" + HOSTILE in page.texts["failures"]
    assert "img" not in [tag for _, tag, _ in page.tags]


def test_each_chart_has_a_legend_and_axes_in_words(tuned):
    page = drawn(tuned, "report.html")
    for section, words in {
        "winners": ["Sequences (batch)", "Tokens in a sequence"],
        "splits": ["Splits that ran", "Time of a call in µs", "the winner: splitk_cpu"],
        "bandwidth": ["Data of a call", "GB/s", "floor: a kernel that only reads"],
        "history": ["Runs, oldest first", "Time of a call in µs"],
    }.items():
        assert all(part in page.texts[section] for part in words), page.texts[section]
        assert (section, "div", {"class": "legend"}) in page.tags
        assert "splitk" in page.texts[section]


def test_the_page_opens_with_a_command_that_exports_that_table(tuned):
    page = drawn(tuned, "report.html")
    assert next(attributes["id"] for _, tag, attributes in page.tags if tag == "section") == "answer"
    command = json.loads(page.texts["data"])["series"][0]["export_command"]
    assert command in page.texts["answer"]
    tuned.run(*shlex.split(command)[1:])
    assert json.loads((tuned.folder / "routes.json").read_text())["label"] == HOSTILE


def test_the_answer_has_the_gains_over_no_table_and_each_peer(tool, mistaken):
    suite = "{batch: [1, 2], kv_len: 96, heads: 2, kernels: [persistent, {mistaken: {mistake: 0}}]}"
    problems = tool.json(*tool.tune_words(suite), "--plugin", mistaken)["problems"]
    tool.run("report", "--out", "report.html")
    page = drawn(tool, "report.html")
    over_peer = statistics.geometric_mean(
        problem["kernels"]["mistaken"]["median_us"] / problem["median_us"] for problem in problems
    )
    shown = re.search(r"mistaken([\d.]+)\u00d7[\d.]+\u00d72 shapes", page.texts["answer"])
    assert float(shown[1]) == pytest.approx(over_peer, rel=0.001, abs=0.006)
    assert f"{shown[1]}\u00d7 as fast as the fastest peer on 2 shapes" in page.texts["answer"]
    assert "\u00d7 as fast as no table on 2 shapes" in page.texts["answer"]


def test_a_tune_for_graphs_alone_has_an_answer_and_an_unfinished_one_says_so(tool):
    suite = "{batch: 2, kv_len: 128, kv_capacity: 256, heads: 2}"
    (band,) = tool.json(*tool.tune_words(suite))["any_length"]
    tool.run("report", "--out", "report.html")
    answer = drawn(tool, "report.html").texts["answer"]
    gain, loads = re.search(
        r"any length, the tuned table is ([\d.]+)\u00d7 .* table on (\d+) load", answer
    ).groups()
    assert float(gain) == pytest.approx(statistics.geometric_mean(band["gains_over_no_table"]), rel=0.01)
    assert int(loads) == len(band["gains_over_no_table"])

    tool.tune("{name: more, batch: [1, 2, 3], kv_len: 512}", "--budget", "1ms")
    tool.run("report", "--out", "report.html")
    answer = drawn(tool, "report.html").texts["answer"]
    assert ("Finish the tune first" in answer, "export" in answer) == (True, False)


def test_the_history_names_commits_and_breaks_between_timing_methods(tuned, tool):
    tool.database.parent.mkdir()
    shutil.copy(tuned.database, tool.database)
    tool.query(
        "UPDATE runs SET method_version = 0, source_commit = '0123456789ab-dirty' WHERE label = 'before'"
    )
    tool.run("report", "--out", "report.html")
    page = drawn(tool, "report.html")
    assert (page.count("history", "circle"), page.count("history", "polyline")) == (2, 2)
    assert all(part in page.texts["history"] for part in ("0123456+", "earlier timing method"))
    assert all(part in page.texts["runs"] for part in ("0123456789ab-dirty", "earlier timing method"))
    assert "%" not in page.texts["runs"]


def test_bad_arguments_are_refused_and_change_nothing(tuned):
    before = tuned.files()
    assert "no database" in tuned.run("report", "--db", "absent.db", "--out", "a.html", code=2).stderr
    assert "no results" in tuned.run("report", "--label", "typo", "--out", "a.html", code=2).stderr
    assert "--out" in tuned.run("report", "--out", "results/mla.db", code=2).stderr
    assert tuned.files() == before
