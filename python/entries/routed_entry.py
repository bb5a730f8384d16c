#!POPCORN leaderboard amd-mixed-mla
"""Tuned routes as a contest entry, from `mla-tune export --format submission`.

A call takes the routes of the nearest measured shape, and runs the first that does not decline.
"""

import importlib.util
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from task import input_t, output_t

# By shape: [heads, qk_dim, v_dim, q_len, ragged, batch, kv_len]. A route is [file, function, parameters], or
# the cache format on which the package mla_tune runs TABLE.
ROUTES: list[Any] = []
# The precisions and page sizes that were tuned, by format.
LAYOUTS: dict[str, Any] = {}
# The files with the package's kernels.
PLUGINS: list[str] = []
TABLE = ""
# Each folder's first file has the paths, and imports the others.
SOURCES: dict[str, str] = {}

folder = tempfile.TemporaryDirectory()  # Triton reads a kernel's source from its file.
for name, text in SOURCES.items():
    Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
    Path(folder.name, name).write_text(text, encoding="utf-8")


@cache
def module_of(file: str) -> Any:
    path = Path(folder.name, file)
    sys.path.insert(0, str(path.parent))
    spec: Any = importlib.util.spec_from_file_location(f"paths_{path.parent.name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def path_of(file: str, function: str, params: dict[str, int]) -> Any:
    def argument(values: Any, number: int) -> Any:
        values = list(values) if isinstance(values, list | tuple | range) else [values]
        by_value = all(isinstance(value, int) and 0 <= value < 2**31 for value in values)
        return type(values[0])(number) if by_value else values[number]

    module = module_of(file)
    arguments = {name: argument(module.TUNE[function][name], number) for name, number in params.items()}
    return partial(getattr(module, function), **arguments)


@cache
def package_on(kv_format: str) -> Any:
    import mla_tune.contest

    for file in PLUGINS:
        mla_tune.load_plugin(Path(folder.name, file))
    return mla_tune.contest.Tuned(mla_tune.Table.parse(TABLE), kv_format, LAYOUTS[kv_format])


def routes_for(shape: tuple[int, ...]) -> Iterator[Callable[[input_t], output_t]]:
    def distance(measured: list[int]) -> tuple[int, float]:
        differences = sum(a != b for a, b in zip(shape[:5], measured, strict=False))
        return differences, sum(abs(math.log(a / b)) for a, b in zip(shape[5:], measured[5:], strict=True))

    ragged = shape[4]
    for _, routes in sorted(ROUTES, key=lambda row: distance(row[0])):
        for route in routes:
            if isinstance(route, str):
                yield package_on(route)
                continue
            path = path_of(*route)
            if not ragged or getattr(path.func, "ragged", False):
                yield path


chosen: dict[tuple[int, ...], Callable[[input_t], output_t]] = {}


def custom_kernel(data: input_t) -> output_t:
    _, kv_data, _, _, config = data
    batch, kv_len = config["batch_size"], config["kv_seq_len"]
    layer = (config[key] for key in ("num_heads", "qk_head_dim", "v_head_dim", "q_seq_len"))
    shape = (*layer, len(kv_data["bf16"]) != batch * kv_len, batch, kv_len)
    if shape in chosen:
        return chosen[shape](data)
    for route in routes_for(shape):
        try:
            output = route(data)
        except NotImplementedError:
            continue
        chosen[shape] = route
        return output
    raise NotImplementedError(f"no path takes {config}")


# Now, since an import during a call would be timed.
for _, listed in ROUTES:
    for each in listed:
        package_on(each) if isinstance(each, str) else module_of(each[0])
