"""Files past each limit, and a database of ten times the usual size.

`python3 tests/cli/limits.py build/mla-tune` prints what each costs.
"""

import contextlib
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPES, TABLE, CASE = ["shapes"], ["export", "--table"], ["check", "--backend", "cpu"]
WIDE = "{from: 1, to: 4000, step: 1}"
ALIASES = "".join(f"- &a{level + 1} {{<<: [{f'*a{level}, ' * 9}]}}\n" for level in range(30))
EACH = "lengths: {each: [" + "9, " * 4000 + "]}, page_size: {from: 1, to: 500, step: 1}"

# What is too much: the command, the file's text or its size, and what the refusal says.
PAST_LIMITS = {
    "shape file: size": (SHAPES, 1 << 32, "limit of 1 MiB"),
    "shape file: brackets": (SHAPES, "[" * 1_000_000, "200000 keys and values"),
    "shape file: nesting": (SHAPES, "[" * 190_000, "nested more than 32"),
    "shape file: values": (SHAPES, "batch:\n" + "- 1\n" * 250_000, "200000 keys and values"),
    "shape file: one field": (SHAPES, "kv_len: 1\nbatch: [" + "1, " * 190_000 + "]", "more than 4096 values"),
    "shape file: a stray comma": (SHAPES, ",", "stray ','"),
    "shape file: merge keys": (SHAPES, "workloads:\n- &a0 {batch: 1, kv_len: 1}\n" + ALIASES, "64 maps"),
    "shape file: an alias of itself": (SHAPES, "&a {<<: *a}", "64 maps"),
    "shape file: aliases": (
        SHAPES,
        f"workloads:\n- &a {{batch: 1, kv_len: 1, kernels: {{splitk: {{splits: {WIDE}}}}}}}\n"
        + "- *a\n" * 90_000,
        "expand to more than 1000000",
    ),
    "shape file: problems": (SHAPES, f"batch: {WIDE}\nkv_len: {WIDE}", "more than 100000 problems"),
    "shape file: listed lengths": (
        SHAPES,
        f"workloads:\n- &a {{{EACH}}}\n"
        + "".join(f"- {{<<: *a, heads: {heads}}}\n" for heads in range(1, 200)),
        "4194304 lengths",
    ),
    "shape file: cache": (SHAPES, "batch: 1m\nkv_len: 1024m\nqk_dim: 4096", "1 PiB"),
    "table: size": (TABLE, 1 << 32, "limit of 64 MiB"),
    "table: nesting": (TABLE, "[" * 1_000_000, "nested more than 16"),
    "table: values": (TABLE, "[" + "0," * 4_100_000, "more than 4000000 values"),
    "table: keys": (TABLE, json.dumps(dict.fromkeys(range(100_000), 0)), "more than 4096 keys"),
    "case file: size": (CASE, 1 << 34, "limit of 8192 MiB"),
}


def write_file(path, content):
    with open(path, "w") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)


def enlarge(path, shapes, candidates):
    """Replaces a small real database's trials by made-up ones: four rounds a candidate and shape."""
    draw = random.Random(1)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row
        problem = dict(db.execute("SELECT * FROM problems").fetchone())
        trial = dict(db.execute("SELECT * FROM trials").fetchone())
        for table in ("suites", "outcomes", "regions", "trials", "problems"):
            db.execute(f"DELETE FROM {table}")

        def insert(table, row):
            return db.execute(
                f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", list(row.values())
            ).lastrowid

        for batch, kv_len in shapes:
            shape = {"batch": batch, "kv_len": kv_len}
            text = json.dumps(json.loads(problem["json"]) | shape, separators=(",", ":"))
            owner = insert("problems", problem | shape | {"id": None, "json": text})
            for splits in draw.sample(range(1, 129), candidates):
                time_us = draw.uniform(100, 110)
                params = json.dumps(json.loads(trial["params"]) | {"splits": splits})
                for later in range(4):
                    samples = json.dumps([time_us * draw.uniform(0.999, 1.001) for _ in range(5)])
                    row = {"id": None, "problem": owner, "key": f"{owner}/{splits}", "params": params}
                    insert(
                        "trials", trial | row | {"round": later, "median_us": time_us, "samples_us": samples}
                    )


def scattered(count):
    draw = random.Random(2)
    return list(zip(draw.sample(range(1, 4097), count), draw.sample(range(1, 131073), count), strict=True))


def measure(program, name, *words):
    start = time.monotonic()
    # GNU time, since a child of this process would report at least this process's memory.
    result = subprocess.run(
        ["time", "-f", "%M %U %S", program, *words], capture_output=True, text=True, check=False
    )
    peak_kib, user, system = map(float, result.stderr.split()[-3:])
    wall = time.monotonic() - start
    print(
        f"| {name} | {result.returncode} | {wall:.2f} | {user + system:.2f} | {peak_kib / 1024:.0f} |",
        flush=True,
    )


def main(program):
    print("| Input | Exit | Seconds | CPU seconds | MiB |\n|---|---|---|---|---|")
    for name, (words, content, _) in PAST_LIMITS.items():
        write_file("input", content)
        measure(program, name, *words, "input")
    for count in [10, 100]:
        write_file(
            "input", f"batch: {{from: 1, to: {count}, step: 1}}\nkv_len: {{from: 1, to: 1000, step: 1}}"
        )
        measure(program, f"{count * 1000} problems: shapes", "shapes", "input")

    steps = [{"heads": heads, "lengths": {"each": [100_000] * 312}} for heads in range(1, 257)]
    write_file("input", json.dumps({"name": "recorded", "workloads": steps}))
    measure(program, "a full recording: shapes", "shapes", "input")

    write_file("input", "batch: 1\nkv_len: 64\nkernels: splitk")
    for name, shapes, candidates in [
        ("10,000 trials", [(batch, 256 * step) for batch in range(1, 26) for step in range(1, 11)], 10),
        ("100,000 trials", [(batch, 256 * step) for batch in range(1, 51) for step in range(1, 51)], 10),
        ("100,000 trials off any grid", scattered(500), 50),
    ]:
        tune = ["--shapes", "input", "--backend", "cpu", "--db", f"{name}.db"]
        subprocess.run([program, *tune], capture_output=True, check=True)
        enlarge(f"{name}.db", shapes, candidates)
        measure(program, f"{name}: open, tune one problem and fit", *tune)
        measure(program, f"{name}: export", "export", "--db", f"{name}.db", "--out", "table.json")
        measure(
            program,
            f"{name}: load the table",
            "route",
            "--table",
            "table.json",
            "--batch",
            "3",
            "--kv-len",
            "9",
        )
        measure(program, f"{name}: report", "report", "--db", f"{name}.db", "--out", "report.html")
        measure(program, f"{name}: merge", "merge", "--db", f"{name} merged.db", f"{name}.db")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        absolute = Path(sys.argv[1]).resolve()
        os.chdir(folder)
        main(absolute)
