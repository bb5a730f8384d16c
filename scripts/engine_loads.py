#!/usr/bin/env python3
"""Times a tune's held-out loads as an engine runs them: through the Python package, in graphs, without hints.

    mla-tune --shapes engines --holdout 80 --seed 7 --json > tune.json
    mla-tune export --format json --out table.json
    scripts/engine_loads.py tune.json table.json --peers flashinfer flashmla fa3

It needs a GPU and xxhash, and shares no timing code with the tuner. Kernels are not validated here.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import math
import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor

import mla_tune
from mla_tune import _abi, _plugins, paged
from mla_tune._files import program_path
from mla_tune._layouts import CACHE_DTYPES

CUDA: Any = torch.cuda  # Its events and streams have no annotations.
DEVICE = torch.device("cuda", 0)
LAUNCH_US, OPERATIONS_PER_US = 1.5, 700e6  # of the bound
MOST_PEER_HEADS = 32
ROUNDS = 5

Call = Callable[[int], object]


class Load:
    """Its pages are shuffled over a large pool, and each call has other ones, so none finds them in L2."""

    def __init__(self, listed: dict[str, Any]) -> None:
        self.geometry = geometry = mla_tune.Geometry(**{name: listed[name] for name in _abi.FIELDS})
        self.q_len, self.capacity, self.sm_scale = listed["q_len"], listed["kv_capacity"], listed["sm_scale"]
        self.best = listed["best"]  # the candidate, as the tuner found it
        self.lengths = lengths = listed["lengths"]["each"]
        self.kv_lens = torch.tensor(lengths, dtype=torch.int32, device=DEVICE)
        counts = [math.ceil(length / geometry.page_size) for length in lengths]
        self.table = self.kv_lens.new_zeros(len(lengths), self.capacity // geometry.page_size)
        for row, pages in zip(
            self.table, torch.randperm(sum(counts), device=DEVICE).split_with_sizes(counts), strict=True
        ):
            row[: len(pages)] = pages
        self.q = torch.randn(
            len(lengths) * self.q_len, geometry.heads, geometry.qk_dim, device=DEVICE
        ).bfloat16()

        is_gqa, dtype = geometry.op == "gqa", CACHE_DTYPES[geometry.kv_format][0]
        shape = (sum(counts), geometry.page_size, *[geometry.kv_heads] * is_gqa, geometry.qk_dim)
        self.cache_bytes = sum(lengths) * math.prod(shape[2:]) * dtype.itemsize * (1 + is_gqa)
        self.operations = 2 * sum(lengths) * self.q_len * geometry.heads * (geometry.qk_dim + geometry.v_dim)
        copies = min(
            math.ceil(5 * torch.cuda.get_device_properties(DEVICE).L2_cache_size / self.cache_bytes), 32
        )
        self.calls = max(copies, 4)
        pools = torch.randn(1 + is_gqa, copies, *shape, dtype=torch.bfloat16, device=DEVICE).to(dtype)
        scale = torch.ones(1, device=DEVICE) if dtype.itemsize == 1 else None
        self.layers = [
            paged.Layer(
                self.q,
                keys,
                scale,
                values if is_gqa else None,
                scale if is_gqa else None,
                self.sm_scale,
                False,
            )
            for keys, values in zip(pools[0], pools[-1], strict=True)
        ]

    def layer(self, call: int) -> paged.Layer:
        return self.layers[call % len(self.layers)]


@functools.cache
def buffers() -> tuple[Tensor, Tensor]:
    """For the flush, and for the kernel between the calls."""
    return torch.ones(128 << 20, device=DEVICE), torch.zeros(1, device=DEVICE)


def replay_us(call: Call, calls: int) -> float:
    flushed, small = buffers()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for index in range(calls):
        small.add_(1)
        call(index)
    graph.capture_end()
    samples: list[float] = []
    for _ in range(6):
        start, end = (CUDA.Event(enable_timing=True) for _ in range(2))
        flushed.sum()  # It also keeps the device busy while the replay is enqueued.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(1000 * start.elapsed_time(end))
    return statistics.median(samples[1:])


def time_us(call: Call, calls: int) -> float:
    """Without the plan and the graph's start, which a graph of one call has too."""
    call(0)
    return (replay_us(call, calls + 1) - replay_us(call, 1)) / calls


def table_for_best(load: Load, table: dict[str, Any]) -> mla_tune.Table:
    """With one route, to the load's best candidate. The checksum is over the rest, as compact JSON."""
    batch, geometry = len(load.lengths), dataclasses.asdict(load.geometry)
    route = {name: geometry.get(name, value) for name, value in table["routes"][0].items()}
    route |= {
        "lengths": "ragged",
        "q_len": load.q_len,
        "any_length": True,
        "measured": [[batch, max(load.lengths)]],
    }
    route |= {"batch_min": batch, "batch_max": batch, "kv_len_min": 1, "kv_len_max": 2**31 - 1}
    route |= {"kernel": load.best["kernel"], "params": load.best["params"]}
    heading = {name: value for name, value in table.items() if name not in ("checksum", "routes")}
    meaning = "".join(json.dumps(part, separators=(",", ":")) for part in (heading, route))
    checksum = xxhash.xxh3_128_hexdigest(meaning.encode())
    return mla_tune.Table.parse(json.dumps(heading | {"checksum": checksum, "routes": [route]}))


def own_call(load: Load, *, hinted: bool = False, **options: Any) -> Call:
    attention = mla_tune.Attention(
        load.geometry,
        device=DEVICE,
        max_batch=len(load.kv_lens),
        kv_capacity=load.capacity,
        max_q_len=load.q_len,
        **options,
    )
    longest, total = max(load.lengths), sum(load.lengths)
    hints: dict[str, Any] = (
        {"max_kv_len": longest, "total_kv_len": total, "kv_capacity": longest} if hinted else {}
    )
    attention.plan(kv_lens=load.kv_lens, block_table=load.table, q_len=load.q_len, **hints)

    def call(index: int) -> object:
        q, cache, cache_scale, v_cache, v_scale, sm_scale, *_ = load.layer(index)
        return attention.run(
            q, cache, cache_scale=cache_scale, v_cache=v_cache, v_scale=v_scale, sm_scale=sm_scale
        )

    return call


def peer_calls(load: Load, kernels: list[_plugins.PythonKernel]) -> Iterator[tuple[str, Call]]:
    shape = paged.Shape(load.geometry, DEVICE, len(load.kv_lens), load.q_len)
    sequences = paged.Sequences(load.kv_lens, load.table, load.capacity, 0)
    for kernel in kernels:
        if not {load.geometry.op, load.geometry.kv_format} <= set(kernel.features.split()):
            continue
        for values in itertools.product(*kernel.grid.values()):
            try:
                instance = kernel.code(shape, **dict(zip(kernel.grid, values, strict=True)))
                if hasattr(instance, "plan"):
                    instance.plan(sequences)
                instance.run(sequences, load.layer(0))
            except NotImplementedError:
                continue
            yield (
                kernel.name,
                functools.partial(lambda run, index: run(sequences, load.layer(index)), instance.run),
            )


def measure(
    load: Load, table_text: str, peers: list[_plugins.PythonKernel], bytes_per_us: float
) -> dict[str, Any]:
    between_us = time_us(lambda _: None, load.calls)
    has_peers = load.geometry.op == "mla" and load.geometry.heads <= MOST_PEER_HEADS
    others = [
        (time_us(call, load.calls) - between_us, name)
        for name, call in peer_calls(load, peers if has_peers else [])
    ]
    table = mla_tune.Table.parse(table_text)
    ways: dict[str, dict[str, Any]] = {
        "table_us": {"table": table},
        "no_table_us": {"table": table, "mode": "cold"},  # a miss
        "best_us": {
            "table": table_for_best(load, json.loads(table_text)),
            "hinted": load.best["hinted"],
            "strict": True,
        },
    }
    # In turns and with new graphs, since where a workspace lies moves a short step's time by a few percent.
    rounds = [
        {name: time_us(own_call(load, **options), load.calls) for name, options in ways.items()}
        for _ in range(ROUNDS)
    ]
    return {
        "kv_format": load.geometry.kv_format,
        "page_size": load.geometry.page_size,
        **{name: statistics.median(times[name] for times in rounds) - between_us for name in ways},
        "bound_us": LAUNCH_US + max(load.cache_bytes / bytes_per_us, load.operations / OPERATIONS_PER_US),
        "peer": min(others, default=None),
    }


def summary(rows: list[dict[str, Any]]) -> Iterator[str]:
    def line(title: str, ratios: list[float]) -> str:
        mean, high = statistics.geometric_mean(ratios), sorted(ratios)[math.ceil(0.95 * len(ratios)) - 1]
        return f"{title:<34} {len(ratios):>5} {mean:8.3f} {min(ratios):6.3f} {high:6.3f} {max(ratios):6.3f}"

    yield f"{'':<34} loads  geomean  least   95th   most"
    yield line("table over no table", [row["table_us"] / row["no_table_us"] for row in rows])
    yield line(
        "table over the best candidate",
        [row["table_us"] / min(row["best_us"], row["table_us"]) for row in rows],
    )
    yield line("table over the bound", [row["table_us"] / row["bound_us"] for row in rows])
    yield line("no table over the bound", [row["no_table_us"] / row["bound_us"] for row in rows])
    for kv_format in sorted({row["kv_format"] for row in rows if row["peer"]}):
        ratios = [
            row["peer"][0] / row["table_us"] for row in rows if row["peer"] and row["kv_format"] == kv_format
        ]
        yield line(f"fastest peer over table, {kv_format}", ratios)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tune", type=Path, help="what `mla-tune --holdout N --json` printed")
    parser.add_argument("table", type=Path, help="that tune's table")
    parser.add_argument(
        "--peers", nargs="*", default=[], help=f"providers, for MLA up to {MOST_PEER_HEADS} heads"
    )
    parser.add_argument("--out", type=Path, help="for each load's times, as JSON Lines")
    arguments = parser.parse_args()
    peers = []
    for name in arguments.peers:
        kernels, reason = _plugins.load_provider(name, DEVICE)
        if reason:
            parser.error(f"{name}: {reason}")
        peers += kernels
    devices = json.loads(subprocess.check_output([program_path(), "devices", "--json"]))
    bytes_per_us = 1000 * next(
        each["read_gbps"] for each in devices if each["backend"] != "cpu" and each["available"]
    )

    loads = [each for each in json.loads(arguments.tune.read_bytes())["holdout"] if each["kv_capacity"]]
    with torch.cuda.stream(CUDA.Stream()):
        rows = [measure(Load(listed), arguments.table.read_text(), peers, bytes_per_us) for listed in loads]
    if arguments.out:
        arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    print(*summary(rows), sep="\n")


if __name__ == "__main__":
    main()
