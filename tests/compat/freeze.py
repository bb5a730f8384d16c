"""Writes the fixtures of the current database and table formats: python3 tests/compat/freeze.py build

Run it once for each new format version. The fixtures of a released version never change.
"""

import contextlib
import json
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SUITE = """workloads:
  - {heads: 4, head_dim: 64, kv_format: fp8, page_size: 2, batch: 2, kv_len: [64, 512],
     kernels: {splitk: {splits: 2, tile: 32}}}
  - {op: gqa, heads: 4, kv_heads: 2, head_dim: 64, window: 48, soft_cap: 30.5, q_len: 2,
     lengths: {each: [96, 8]}, kernels: bmm}
  - {heads: 2, batch: 1, kv_len: 64, kernels: [plain, bmm]}
"""


def freeze(build):
    def run(*words):
        return subprocess.run(
            [build / "mla-tune", *words], cwd=folder, stdout=subprocess.PIPE, text=True, check=False
        ).stdout

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suite.yaml").write_text(SUITE)
        (folder / "entry.so").symlink_to(build / "libfaulty_plugin.so")
        (folder / "board.yaml").write_text("{heads: 4, batch: 2, kv_len: 64}")
        for kernel in ["plain", "bad_zeros"]:
            run(
                "submit",
                "entry.so",
                "--shapes",
                "board.yaml",
                "--backend",
                "cpu",
                "--kernel",
                kernel,
                "--name",
                kernel,
            )
        run(
            "--shapes",
            "suite.yaml",
            "--plugin",
            "entry.so",
            "--backend",
            "cpu",
            "--label",
            "l'été",
            "--shard",
            "0/1",
        )
        # Another build of a kernel on one shape, which its route then names.
        with contextlib.closing(sqlite3.connect(folder / "results" / "mla.db")) as db, db:
            longer = "SELECT id FROM problems WHERE kv_len = 512"
            db.execute(f"UPDATE trials SET kernel_hash = 'other' WHERE problem IN ({longer})")
            # A plugin's route, which then names a built-in kernel too.
            db.execute("UPDATE trials SET samples_us = '[0.5]' WHERE kernel = 'plain' AND status = 'ok'")
        run("merge", "results/mla.db")
        table = run("export", "--label", "l'été")
        (HERE / f"table-{json.loads(table)['version']}.json").write_text(table)
        with contextlib.closing(sqlite3.connect(folder / "results" / "mla.db")) as db:
            db.executescript(
                "UPDATE runs SET host = 'host'; UPDATE entries SET source = 'entry.so', author = 'Ada'"
            )
            header = {
                key: db.execute(f"PRAGMA {key}").fetchone()[0] for key in ["application_id", "user_version"]
            }
            lines = [*(f"PRAGMA {key} = {value};" for key, value in header.items()), *db.iterdump()]
        (HERE / f"database-{header['user_version']}.sql").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).resolve())
