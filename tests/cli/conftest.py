"""Runs the built command as a user does. MLA_BUILD names the build folder."""

import contextlib
import functools
import json
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest
from terminals import Output

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MLA_BUILD", ROOT / "build")).resolve()


class Tool:
    program = BUILD / "mla-tune"
    plugin = BUILD / "libfaulty_plugin.so"
    shipped = ROOT / "shapes"

    def __init__(self, folder):
        self.folder = folder
        self.database = folder / "results" / "mla.db"

    def start(self, *words, **options):
        command = [self.program, *map(str, words)]
        return subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def run(self, *words, code=0):
        process = self.start(*words)
        out, err = process.communicate(timeout=300)
        assert process.returncode == code, out + err
        return subprocess.CompletedProcess(words, code, Output(out), Output(err))

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "--json", code=code).stdout)

    def write(self, content, name="suite.yaml"):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def tune_words(self, suite):
        return ["--shapes", self.write(suite), "--backend", "cpu"]

    def tune(self, suite, *words, code=0):
        return self.run(*self.tune_words(suite), *words, code=code)

    def query(self, sql, *values):
        with contextlib.closing(sqlite3.connect(self.database, timeout=30)) as connection, connection:
            return connection.execute(sql, values).fetchall()

    def count(self, table):
        return self.query(f"SELECT count(*) FROM {table}")[0][0]

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}


@functools.cache
def usable_backends():
    devices = json.loads(subprocess.check_output([Tool.program, "devices", "--json"]))
    return {device["backend"] for device in devices if device["available"]}


def pytest_runtest_setup():
    if (required := os.environ.get("MLA_TEST_BACKEND")) and required not in usable_backends():
        pytest.fail(f"MLA_TEST_BACKEND is {required}, but mla-tune opens no such device", pytrace=False)


@pytest.fixture
def tool(tmp_path):
    folder = tmp_path / "my résultats"
    folder.mkdir()
    return Tool(folder)


@pytest.fixture(scope="session")
def mistaken(tmp_path_factory):
    """The plugin of entries/mistaken.c, at a path that a shell must be given in quotes."""
    plugin = tmp_path_factory.mktemp("plugin") / "Ada's $kernel.so"
    source = Path(__file__).with_name("entries") / "mistaken.c"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT}/include", source, "-lm", "-o", plugin], check=True
    )
    return plugin
