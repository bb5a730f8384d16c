"""Live vLLM engines. On a GPU they run as by default, compiled and under CUDA graphs."""

import json
import re
import sqlite3
import sys
import time
from pathlib import Path

import pytest
import torch

import checkpoints
import live
from checkpoints import LAYERS

TABLE = Path(__file__).parents[2] / "results" / "h100.json"
CONTEXT = 512
OPTIONS = {
    "dtype": live.DTYPE,
    "max_model_len": CONTEXT,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 32,
    "kv_cache_memory_bytes": 16 << 20,
    "gpu_memory_utilization": 0.02,
    "skip_tokenizer_init": True,
    "enforce_eager": not live.ON_GPU,
    "kernel_config": {"enable_jit_warmup": False},  # With a draft model it takes minutes.
}
ENVIRONMENT = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_USE_FLASHINFER_SAMPLER": "0"}
if not live.ON_GPU:
    OPTIONS["compilation_config"] = {"custom_ops": ["none"]}
    ENVIRONMENT |= {
        "VLLM_TARGET_DEVICE": "cpu",
        "TRITON_INTERPRET": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_CPU_CI_ENV": "1",
    }
OURS = {"attention_backend": "MLA_TUNE"}
FP8 = {"kv_cache_dtype": "fp8"}
MODELS = ("deepseek", "llama")
VLLMS_KERNEL = "fa3_gqa" if live.ON_GPU else "vllm_triton"


def job(model, environment=None, draft=None, **options):
    def run(lab, name):
        recording = lab.folder / f"{name}.shapes"
        chosen = {"model": str(lab.folder / model)} | OPTIONS | options
        if draft:
            path = str(lab.folder / draft)
            chosen["speculative_config"] = {
                "method": "draft_model",
                "model": path,
                "num_speculative_tokens": 3,
            }
        variables = ENVIRONMENT | {"MLA_RECORD": str(recording)} | (environment or {})
        if options.get("kv_cache_dtype") == "fp8":
            variables["CACHE_SCALES"] = "1"
        if model in checkpoints.CONFIGS_ALONE:
            chosen["load_format"], variables["DRAWN_WEIGHTS"] = "dummy", "1"
        return lab.generate(name, "run_vllm.py", chosen, variables) | {"recording": recording}

    return run


def peer(model, **options):
    """A second way in which stock vLLM computes the same. Without a GPU there are few to choose from."""
    if live.ON_GPU:
        return job(model, attention_backend="TRITON_MLA" if model == "deepseek" else "TRITON_ATTN", **options)
    if model == "deepseek":
        return job(model, {"OTHER_KERNELS": "1"}, **options)
    return job(model, dtype="float32")  # GQA's two Triton kernels round alike, so they are no second opinion.


def routed_to_vllms_kernel(lab, name):
    """The engine's kernel wins one shape for want of rivals, and that route is widened to every step."""
    database, table = lab.folder / f"{name}.db", lab.folder / f"{name}.table"

    def run(*words):
        with lab.process(name, ["-m", "mla_tune", *words, "--db", database], ENVIRONMENT) as (child, log):
            assert child.wait(live.LIMIT_SECONDS) == 0, log.read_text()

    shape = {
        "op": "gqa",
        "heads": 8,
        "kv_heads": 2,
        "head_dim": 128,
        "page_size": 16,
        "batch": 2,
        "kv_len": 20,
    }
    shape |= {"kv_format": "bf16" if live.ON_GPU else "fp16", "kernels": {VLLMS_KERNEL: {"num_splits": 4}}}
    (shapes := lab.folder / f"{name}.yaml").write_text(json.dumps(shape))
    run("tune", "--shapes", shapes, "--peers", "--python", sys.executable, "--timeout", 600)
    wide = {"any_length": True, "lengths": "ragged", "measured": [[1, CONTEXT], [8, CONTEXT]]}
    wide |= {"batch_min": 1, "batch_max": 8, "kv_len_min": 1, "kv_len_max": CONTEXT}
    with sqlite3.connect(database) as connection:
        connection.execute("UPDATE regions SET json = json_patch(json, ?)", [json.dumps(wide)])
    run("export", "--format", "json", "--out", table)
    return job("llama", {"MLA_TABLE": str(table)}, block_size=16)(lab, name)


def serve(lab, name):
    port, model = live.free_port(), lab.folder / "deepseek"
    arguments = ["-m", "vllm.entrypoints.cli.main", "serve", model, "--host", "127.0.0.1", "--port", port]
    for key, value in OPTIONS.items():
        flag = key.replace("_", "-")
        text = value if isinstance(value, str) else json.dumps(value)
        arguments += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", text]
    variables = ENVIRONMENT | {"MLA_TABLE": str(TABLE), "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with lab.process(name, arguments, variables) as (child, log):
        live.wait_for(lambda: live.fetch(port, "/v1/models"), child, log)
        request = {"max_tokens": live.TOKENS, "temperature": 0, "ignore_eos": True, "logprobs": 20}
        request |= {"return_token_ids": True, "return_tokens_as_token_ids": True}
        choices = [
            choice
            for wave in checkpoints.waves()
            for choice in json.loads(live.fetch(port, "/v1/completions", request | {"prompt": wave}))[
                "choices"
            ]
        ]
        live.wait_for(lambda: "mla-tune calls by route" in log.read_text(), child, log, 30)
        time.sleep(5)  # The counters are published every two seconds.
        return {
            "tokens": [choice["token_ids"] for choice in choices],
            "logprobs": [
                [{key.removeprefix("token_id:"): value for key, value in top.items()} for top in tops]
                for tops in (choice["logprobs"]["top_logprobs"] for choice in choices)
            ],
            "metrics": live.fetch(port, "/metrics"),
            "log": log.read_text(),
        }


JOBS = {"deepseek-serve": serve, "llama-routed": routed_to_vllms_kernel}
for case, model, options in (
    *((model, model, {}) for model in (*MODELS, "gemma", "gpt-oss")),
    *((f"{model}-fp8", model, FP8) for model in MODELS),
):
    JOBS[f"{case}-ours"] = job(model, **OURS, **options)
    JOBS[f"{case}-stock"] = job(model, **options)
    JOBS[f"{case}-peer"] = peer(model, **options)
for model in MODELS:
    JOBS[f"{model}-wrong"] = job(model, {"WRONG_SCALE": "1"}, **OURS)
    JOBS[f"{model}-draft"] = job(model, draft=f"{model}-draft", **OURS)
    JOBS[f"{model}-tp"] = job(model, tensor_parallel_size=2, **OURS)
# For GQA's fp8 cache the stock backends round Q, all alike, which moves them further than all their other
# errors do. So as we are, we are held to one that does not. With Q rounded for us too, we are held to them.
# The additional config keeps vLLM from reusing a model that it compiled the other way.
JOBS["llama-fp8-rounding-peer"] = JOBS["llama-fp8-peer"]
JOBS["llama-fp8-peer"] = job(
    "llama", {"KEEP_TRITONS_Q": "1"}, attention_backend="TRITON_ATTN", additional_config={"q": "kept"}, **FP8
)
JOBS["llama-fp8-rounded"] = job(
    "llama", {"ROUND_OUR_Q": "1"}, additional_config={"q": "rounded"}, **OURS, **FP8
)
JOBS["llama-left"] = job("llama", dtype="float32", **OURS)


def assert_libmla_decoded(run, layers=LAYERS):
    for worker in run["workers"]:
        assert sum(worker["taken"].values()) == layers
        assert not worker["left"]
        assert set(worker["passed"]) == {"prefill"}
        assert sum(worker["by_route"].values()) >= len(worker["steps"]) > 0
        assert any(step["mixed"] for step in worker["steps"])
    assert run["shared_tokens"] > 0


@live.against_stock("ours", *MODELS, "gemma", "gpt-oss", "deepseek-fp8", "llama-fp8")
def test_it_decodes_as_the_stock_backend_does(case, results):
    ours, stock, _ = results
    assert stock["workers"] == [None]
    assert_libmla_decoded(ours)
    assert sum(ours["workers"][0]["by_route"].values()) >= LAYERS * len(checkpoints.waves()) * (
        live.TOKENS - 1
    )
    assert live.is_as_close_as_a_peer(*results)


@pytest.mark.skipif(not live.ON_GPU, reason="only one stock backend rounds Q without a GPU")
@pytest.mark.jobs("llama-fp8-rounded", "llama-fp8-stock", "llama-fp8-rounding-peer")
def test_given_a_rounded_q_it_is_as_close_as_the_backends_that_round_it(results):
    assert_libmla_decoded(results[0])
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("wrong", *MODELS)
def test_a_wrong_scale_fails_that_comparison(case, results):
    assert not live.is_as_close_as_a_peer(*results)


@live.against_stock("routed", "llama")
def test_a_step_goes_to_the_engines_kernel_where_the_table_says_so(case, results):
    calls = results[0]["workers"][0]["by_route"]
    theirs = sum(count for route, count in calls.items() if route.startswith(VLLMS_KERNEL))
    assert theirs >= LAYERS * len(checkpoints.waves()) * (live.TOKENS - 1), calls
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("draft", *MODELS)
def test_it_runs_a_draft_model_and_verifies_its_tokens(case, results):
    assert_libmla_decoded(results[0], layers=2 * LAYERS)
    steps = results[0]["workers"][0]["steps"]
    assert any(step["q_len"] == 4 for step in steps)
    assert live.is_as_close_as_a_peer(*results)
    assert any(step["ragged"] for step in steps)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@live.against_stock("tp", *MODELS)
def test_each_rank_decodes_its_heads(case, results):
    assert len(results[0]["workers"]) == 2
    assert_libmla_decoded(results[0])
    assert {workload["heads"] for workload in live.recorded(results[0])} == {8 if case == "deepseek" else 4}
    assert live.is_as_close_as_a_peer(*results)


@pytest.mark.jobs("llama-left")
def test_layers_that_we_cannot_serve_stay_with_vllm(results):
    [run] = results
    assert not run["workers"][0]["by_route"]
    assert re.search("decodes 0 of 2 attention layers.*2 layers: the model runs in torch.float32", run["log"])
    assert all(len(tokens) == live.TOKENS for tokens in run["tokens"])


@pytest.mark.jobs("gemma-ours")
def test_it_records_each_kind_of_layer(results):
    workloads = live.recorded(results[0])
    assert {(workload.get("window"), workload["soft_cap"]) for workload in workloads} == {(None, 4), (24, 4)}
    prompts = [len(prompt) for wave in checkpoints.waves() for prompt in wave]
    for workload in workloads:
        assert (workload["kv_capacity"], workload["layers"]) == (CONTEXT, 1)
        for length in workload["lengths"]["each"]:
            assert any(0 <= length - prompt < live.TOKENS for prompt in prompts)


@live.against_stock("serve", "deepseek")
def test_vllm_serve_shows_the_operator_what_it_does(case, results):
    assert live.is_as_close_as_a_peer(*results)
    served = results[0]
    [line] = [
        line for line in served["log"].splitlines() if "attention layers" in line and "mla-tune" in line
    ]
    assert "decodes 2 of 2 attention layers [2 x MLA, 16 heads of 576/512" in line
    assert f"with the table {TABLE}. Left to vLLM: prefill" in line
    assert live.calls_in(served["metrics"]) >= LAYERS * len(checkpoints.waves()) * (live.TOKENS - 1)
    assert 'mla_tune_passed_calls_total{reason="prefill"}' in served["metrics"]
    assert "vllm:generation_tokens_total" in served["metrics"]
