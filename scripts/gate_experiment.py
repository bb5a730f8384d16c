#!/usr/bin/env python3
"""Counts the regression gate's false alarms, and how often it catches a kernel that really is slower.

Each repeat compares mla-tune with itself, and with mla-tune-slowed (see tests/doubles/slowed.cpp). Counts are
printed as they grow. It exits 0 if all repeats ran, none raised a false alarm, and 95% caught the slowdown.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Verdicts = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Example: scripts/gate_experiment.py --percent 15 --paired --out /tmp/gate",
    )
    parser.add_argument("--percent", required=True, help="how much slower the kernel is made")
    parser.add_argument("--kernel", default="*", help="which: a family, a name or a glob; by default all")
    parser.add_argument("--paired", action="store_true", help="use paired mode instead of separate runs")
    parser.add_argument("--threshold", default="3")
    parser.add_argument("--shapes", default="ci")
    parser.add_argument("--table", help="time this table's routes")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=86400, help="stop after this long")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder of the two programs")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the databases and verdicts")
    return parser.parse_args()


class Experiment:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.start = time.monotonic()
        self.plain: Path = arguments.build.resolve() / "mla-tune"
        self.slowed = self.plain.with_name("mla-tune-slowed")
        self.timed = [
            "--shapes",
            arguments.shapes,
            *(["--table", arguments.table] if arguments.table else []),
        ]

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def call(self, *words: str | Path, codes: tuple[int, ...] = (0,)) -> str:
        slowdown = {"MLA_SLOW_PERCENT": self.arguments.percent, "MLA_SLOW_KERNEL": self.arguments.kernel}
        left = self.arguments.seconds - self.elapsed()
        done = subprocess.run(words, env=os.environ | slowdown, capture_output=True, text=True, timeout=left)
        if done.returncode not in codes:
            sys.exit(f"{words[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def tune(self, program: Path, name: str) -> Path:
        database: Path = self.arguments.out / f"{name}.db"
        self.call(program, *self.timed, "--db", database, "--fresh")
        return database

    def compare(self, name: str, *words: str | Path) -> Verdicts:
        options = ["--threshold", self.arguments.threshold, "--out", self.arguments.out / f"{name}.json"]
        verdicts: Verdicts = json.loads(
            self.call(self.plain, "compare", *words, *options, "--json", codes=(0, 1, 4))
        )
        return verdicts

    def paired(self) -> Iterator[tuple[Verdicts, Verdicts]]:
        for index in range(self.arguments.repeats):
            yield (
                self.compare(f"same-{index}", "--paired", self.plain, self.plain, *self.timed),
                self.compare(f"slow-{index}", "--paired", self.plain, self.slowed, *self.timed),
            )

    def separate(self) -> Iterator[tuple[Verdicts, Verdicts]]:
        """Each plain run is the new side of one repeat, and the base of the next."""
        base = self.tune(self.plain, "first")
        for index in range(self.arguments.repeats):
            slow = self.tune(self.slowed, f"slow-{index}")
            same = self.tune(self.plain, f"same-{index}")
            yield self.compare(f"same-{index}", base, same), self.compare(f"slow-{index}", base, slow)
            base = same


def summarise(title: str, comparisons: list[Verdicts]) -> None:
    print(title)
    for rows in zip(*(verdicts["problems"] for verdicts in comparisons), strict=True):
        name = "{heads} heads {kv_format} {batch} x {kv_len}, q_len {q_len}".format_map(rows[0])
        changes = [row["change_percent"] for row in rows]
        threshold = statistics.median(row["threshold_percent"] for row in rows)
        found = [row["verdict"] for row in rows]
        print(
            f"  {name:<36} {statistics.median(changes):+.1f}% ({min(changes):+.1f} to {max(changes):+.1f}),",
            f"threshold {threshold:.1f}%:",
            ", ".join(f"{found.count(verdict)} {verdict}" for verdict in sorted(set(found))),
        )


def main() -> int:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    experiment = Experiment(arguments)
    sames: list[Verdicts] = []
    slows: list[Verdicts] = []
    alarms = undecided = caught = 0
    try:
        for same, slow in experiment.paired() if arguments.paired else experiment.separate():
            sames.append(same)
            slows.append(slow)
            alarms += any(same["counts"][verdict] for verdict in ("slower", "missing", "incorrect"))
            undecided += same["counts"]["inconclusive"] > 0
            caught += slow["counts"]["slower"] > 0
            counts = f"{alarms} false alarms and {undecided} undecided in {len(sames)}, caught {caught}"
            print(f"{experiment.elapsed():5.1f} s: {counts}", flush=True)
    except subprocess.TimeoutExpired:
        print("The time is up.")
    summarise("One build twice, median change (range):", sames)
    summarise(f"Made up to {arguments.percent}% slower:", slows)
    return 0 if len(slows) == arguments.repeats and alarms == 0 and caught >= 0.95 * len(slows) else 1


if __name__ == "__main__":
    sys.exit(main())
