#!/usr/bin/env python3
"""Times decode steps in live vLLM, with its default attention backend and with ours.

    scripts/vllm_steps.py
    scripts/vllm_steps.py --models llama --caches auto --loads 128x2048 1x65536+63x512

The models have a real one's depth and attention, random weights and a hidden size of 1024, so attention is
more of a step than it usually is. It needs a GPU, vLLM and the Python package. All engines start at once and
are timed one at a time; the default ones hold 100 GB together.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import re
import statistics
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

CONTEXT = 128 << 10
VOCABULARY = 256
SIZES: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 1024,
    "intermediate_size": 1024,
    "max_position_embeddings": CONTEXT,
    "dtype": "bfloat16",
}
MODELS: dict[str, dict[str, Any]] = {
    "deepseek": {
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "deepseek_v3",
        "num_hidden_layers": 61,
        "first_k_dense_replace": 61,
        "moe_layer_freq": 1,
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
    },
    "llama": {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
}
VALUES_PER_TOKEN = {"deepseek": 576, "llama": 2 * 8 * 128}  # in a layer
ROUNDS, WARM_STEPS, TIMED_STEPS, PROFILED_STEPS = 9, 3, 9, 4
NEW_TOKENS = 160  # more than a sequence gains while the others are in prefill and all are timed
# Kernels that plan, attend or merge. Those that fill the cache or round Q do not count.
ATTENTION = re.compile(r"\bmla::|\bflash::|flash_fwd|flash_mla|mla_combine|mla_metadata|_fwd_\w*stage[12]")

Result = TypeVar("Result")


class Engine(NamedTuple):
    model: str
    cache: str
    is_ours: bool


def lengths_of(load: str) -> list[int]:
    groups = (map(int, group.split("x")) for group in load.split("+"))
    return [length for count, length in groups for _ in range(count)]


def at_unit_scale(model: Any) -> None:
    """vLLM's dummy weights would fill the cache with zeros, on which kernels run faster."""
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.data.normal_(std=weight.shape[1] ** -0.5)
        else:
            weight.data.fill_(1)


def start(engine: Engine, loads: list[list[int]], folder: str) -> Any:
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1", MLA_REQUIRE="1")
    if not engine.is_ours:
        os.environ.pop("MLA_TABLE", None)
    os.environ["MLA_RECORD"] = str(Path(folder, "traffic.json"))
    from vllm import LLM

    config = SIZES | MODELS[engine.model]
    Path(folder, "config.json").write_text(json.dumps(config))
    tokens = max(sum(lengths) + (NEW_TOKENS + 32) * len(lengths) for lengths in loads)
    token_bytes = config["num_hidden_layers"] * VALUES_PER_TOKEN[engine.model] * (2 - (engine.cache == "fp8"))
    llm = LLM(
        folder,
        load_format="dummy",
        skip_tokenizer_init=True,
        kv_cache_dtype=engine.cache,
        kv_cache_memory_bytes=(max(tokens, CONTEXT) + 1024) * token_bytes,
        gpu_memory_utilization=0.02,
        max_num_seqs=max(map(len, loads)),
        max_num_batched_tokens=8192,
        enable_prefix_caching=False,
        attention_backend="MLA_TUNE" if engine.is_ours else None,
        compilation_config={"cudagraph_capture_sizes": sorted(set(map(len, loads)))},
    )
    llm.apply_model(at_unit_scale)
    return llm.llm_engine


def covered_us(events: list[Any]) -> float:
    """A kernel may start early and wait for the one before it, so durations cannot be added."""
    total = reached = 0.0
    for begin, end in sorted((event.time_range.start, event.time_range.end) for event in events):
        total += max(end - max(begin, reached), 0)
        reached = max(reached, end)
    return total


@contextmanager
def decoding(llm: Any, lengths: list[int]) -> Iterator[Callable[[], float]]:
    """Does the prefill, and yields a function that runs one step and gives its milliseconds."""
    from vllm import SamplingParams

    sampling = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, detokenize=False)
    names = [str(index) for index in range(len(lengths))]
    for name, length in zip(names, lengths, strict=True):
        llm.add_request(name, {"prompt_token_ids": random.choices(range(VOCABULARY), k=length)}, sampling)
    while len(llm.step()) < len(lengths):
        if llm.get_num_unfinished_requests() < len(lengths):
            raise RuntimeError("a sequence ended before the last one began to decode")

    def step_ms() -> float:
        begin = time.perf_counter()
        # A call may only enqueue a step.
        while not (outputs := llm.step()) and llm.has_unfinished_requests():
            pass
        if len(outputs) != len(lengths):
            raise RuntimeError("a step did not decode every sequence")
        return 1000 * (time.perf_counter() - begin)

    yield step_ms
    llm.abort_request(names)
    while llm.has_unfinished_requests():
        llm.step()


def profiled(step_ms: Callable[[], float]) -> dict[str, Any]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(PROFILED_STEPS):
            step_ms()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.device_type.name == "CUDA"]
    attention = [event for event in kernels if ATTENTION.search(event.name)]
    return {
        "device_ms": covered_us(kernels) / 1000 / PROFILED_STEPS,
        "attention_ms": covered_us(attention) / 1000 / PROFILED_STEPS,
        "attention_kernels": Counter(event.name for event in attention),
        "other_kernels": Counter(event.name for event in kernels if not ATTENTION.search(event.name)),
    }


def time_recording() -> list[float]:
    """Its cost is far below the steps' noise, so the functions that do it are timed. The list grows."""
    from mla_tune.engines.decoder import Decoder
    from mla_tune.engines.recorder import Recorder

    spent_s: list[float] = []

    def timed(function: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            begin = time.thread_time()
            function(*arguments)
            spent_s.append(time.thread_time() - begin)

        return call

    for owner, name in ((Decoder, "announce"), (Recorder, "save")):
        setattr(owner, name, timed(getattr(owner, name)))
    return spent_s


class Turns:
    """Lets one engine at a time have the GPU and the host."""

    def __init__(self, manager: Any, engines: int) -> None:
        self.barrier, self._lock = manager.Barrier(engines), manager.Lock()

    def take(self, work: Callable[[], Result]) -> Result:
        torch.cuda.synchronize()
        self.barrier.wait()
        with self._lock:
            result = work()
            torch.cuda.synchronize()
        self.barrier.wait()
        return result


def measure(llm: Any, loads: list[str], turns: Turns) -> dict[str, dict[str, Any]]:
    def round_ms() -> float:
        steps_ms = [step_ms() for _ in range(WARM_STEPS + TIMED_STEPS)]
        all_ms.extend(steps_ms)
        return statistics.median(steps_ms[WARM_STEPS:])

    recording_s = time_recording()

    times: dict[str, dict[str, Any]] = {}
    for load in loads:
        with decoding(llm, lengths_of(load)) as step_ms:
            all_ms: list[float] = []
            recording_s.clear()
            rounds = [turns.take(round_ms) for _ in range(ROUNDS)]
            share = 1000 * sum(recording_s) / sum(all_ms)
        # Many steps are bound by the host, where other programs can only add time.
        times[load] = {"step_ms": min(rounds), "rounds_ms": rounds, "recording_share": share}
    for load in loads:  # The profiler slows all later launches, so it comes last.
        with decoding(llm, lengths_of(load)) as step_ms:
            times[load] |= turns.take(lambda: profiled(step_ms))
    return times


def run(engine: Engine, loads: list[str], turns: Turns) -> dict[str, dict[str, Any]]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            return measure(start(engine, list(map(lengths_of, loads)), folder), loads, turns)
    except Exception:
        traceback.print_exc()
        turns.barrier.abort()  # The others would wait for it.
        raise


def summary(results: dict[Engine, dict[str, dict[str, Any]]]) -> Iterator[str]:
    yield f"{'':<32} {'ms a step':^23} {'the GPU is busy':^15} {'attention':^23}"
    both = "default    ours"
    yield f"{'model':<9} {'cache':<5} {'load':<16} {both}  change {both} {both}  faster"
    for model, engines in itertools.groupby(results, key=lambda engine: engine.model):
        gains = []
        for engine in (engine for engine in engines if engine.is_ours):
            for load, ours in results[engine].items():
                stock = results[engine._replace(is_ours=False)][load]
                gains.append(stock["attention_ms"] / ours["attention_ms"])
                yield (
                    f"{model:<9} {engine.cache:<5} {load:<16} {stock['step_ms']:7.3f} {ours['step_ms']:7.3f}"
                    f" {ours['step_ms'] / stock['step_ms'] - 1:+7.1%}"
                    f" {stock['device_ms']:7.3f} {ours['device_ms']:7.3f}"
                    f" {stock['attention_ms']:7.3f} {ours['attention_ms']:7.3f} {gains[-1]:7.2f}"
                )
        yield f"{model}: attention is {statistics.geometric_mean(gains):.2f} times as fast in geomean"
    most = max(times["recording_share"] for loads in results.values() for times in loads.values())
    yield f"MLA_RECORD, which was on, took at most {most:.2%} of the steps' time"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--caches", nargs="+", choices=("auto", "fp8"), default=["auto", "fp8"])
    parser.add_argument(
        "--loads",
        nargs="+",
        default=["1x4096", "32x4096", "128x1024", "1x32768+31x512"],
        help="sequences x tokens, and sums of those",
    )
    parser.add_argument("--out", type=Path, help="for all times and kernel names, as JSON Lines")
    arguments = parser.parse_args()
    engines = list(map(Engine._make, itertools.product(arguments.models, arguments.caches, (False, True))))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(engines), context) as pool:
        turns = Turns(manager, len(engines))
        running = {engine: pool.submit(run, engine, arguments.loads, turns) for engine in engines}
        results = {engine: future.result() for engine, future in running.items()}
        if arguments.out:
            rows = ({**engine._asdict(), "loads": loads} for engine, loads in results.items())
            arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows))
        print(*summary(results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
