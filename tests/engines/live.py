"""Runs engines in processes of their own, on loopback, and compares what they generate."""

import json
import math
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import tomllib
import torch

import checkpoints

HERE = Path(__file__).parent
ON_GPU = torch.cuda.is_available()
DTYPE = "bfloat16" if ON_GPU else "float16"  # Triton's interpreter has no bf16.
TOKENS = 48 if ON_GPU else 8
LIMIT_SECONDS = 1800
# Two means of rounding errors, each from a few dozen steps, differ even where the backends are as good.
SAMPLING_SLACK = 1.5

QUIET = {
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
}


class Lab:
    """A folder with the models, and the jobs on them. Each job runs once, however many tests read it."""

    def __init__(self, folder):
        self.folder = folder
        self._pool = ThreadPoolExecutor(int(os.environ.get("MLA_TEST_JOBS", 8 if ON_GPU else 1)))
        self._jobs = {}
        for name in (*checkpoints.CONFIGS, *checkpoints.CONFIGS_ALONE):
            checkpoints.write(name, folder / name)
        self._declare_plugins()

    def _declare_plugins(self):
        """As `pip install` would, without building the library again."""
        groups = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"]["entry-points"]
        for plugins in groups.values():
            plugins["scales"] = "scales:register"
        if not ON_GPU:
            groups["vllm.general_plugins"]["on_cpu"] = "vllm_on_cpu:register"
        info = self.folder / "plugins" / "mla_tune_under_test-0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mla-tune-under-test\nVersion: 0\n")
        (info / "entry_points.txt").write_text(
            "".join(
                f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in plugins.items())
                for group, plugins in groups.items()
            )
        )

    @contextmanager
    def process(self, name, arguments, environment):
        """Yields the process and its log, and ends it with its children."""
        paths = [
            self.folder / "plugins",
            HERE,
            *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)),
        ]
        inherited = {
            key: value for key, value in os.environ.items() if key not in ("MLA_TABLE", "MLA_RECORD")
        }
        ours = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "MLA_REQUIRE": "1", "PYTHONUNBUFFERED": "1"}
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            child = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=inherited | QUIET | ours | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        try:
            yield child, log
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def start(self, name, work):
        if name not in self._jobs:
            self._jobs[name] = self._pool.submit(work, self, name)
        return self._jobs[name]

    def generate(self, name, script, options, environment):
        job, result = self.folder / f"{name}.job.json", self.folder / f"{name}.json"
        job.write_text(
            json.dumps(
                {
                    "options": options,
                    "waves": checkpoints.waves(Path(options["model"]).name),
                    "tokens": TOKENS,
                }
            )
        )
        with self.process(name, [HERE / script, job, result], environment) as (child, log):
            child.wait(LIMIT_SECONDS)
        assert result.exists(), f"{name} failed:\n{log.read_text()[-8000:]}"
        return json.loads(result.read_text()) | {"log": log.read_text()}

    def close(self):
        self._pool.shutdown(cancel_futures=True)


def differences(*sequence):
    """Greedy tokens fork at near-ties, also between stock backends, so a sequence counts up to its fork."""
    for position, (token, other_token, top, other_top) in enumerate(zip(*sequence, strict=True)):
        if position > 0 or token != other_token:  # The first comes mostly from prefill.
            yield from (abs(top[key] - other_top[key]) for key in top.keys() & other_top.keys())
        if token != other_token:
            return


def distance(run, other):
    """The mean difference of the likeliest tokens' log-probabilities in decode steps.

    Sequences count alike, or the sound ones' many steps would hide one that goes wrong and forks.
    Runs that share next to nothing are infinitely far apart.
    """
    sequences = zip(run["tokens"], other["tokens"], run["logprobs"], other["logprobs"], strict=True)
    found = [list(differences(*sequence)) for sequence in sequences]
    if not all(found) or sum(map(len, found)) < 50:
        return math.inf
    return statistics.fmean(map(statistics.fmean, found))


def is_as_close_as_a_peer(run, stock, peer):
    ours, theirs = distance(run, stock), distance(peer, stock)
    print(f"from stock: {ours:.5f}; another stock backend: {theirs:.5f}")
    assert theirs < math.inf, "the stock backends fork too early to be compared"
    return ours <= SAMPLING_SLACK * theirs


def against_stock(variant, *cases):
    """The test's `results` are then those of this variant, the stock backend and its peer."""
    jobs = [pytest.mark.jobs(*(f"{case}-{name}" for name in (variant, "stock", "peer"))) for case in cases]
    return pytest.mark.parametrize(
        "case", [pytest.param(c, marks=mark) for c, mark in zip(cases, jobs, strict=True)]
    )


def recorded(run):
    return json.loads(run["recording"].read_text())["workloads"]


def calls_in(metrics):
    return sum(map(float, re.findall(r"^mla_tune_calls_total{route=.*} (.*)$", metrics, re.MULTILINE)))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(port, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=LIMIT_SECONDS
    ) as reply:
        return reply.read().decode()


def wait_for(condition, child, log, seconds=LIMIT_SECONDS):
    end = time.monotonic() + seconds
    while child.poll() is None and time.monotonic() < end:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.5)
    raise AssertionError(f"the server ended or took too long:\n{log.read_text()[-8000:]}")
