"""Live vLLM on the layers that differ from DeepSeek V3's and Llama's."""

import pytest
import torch

import live
from checkpoints import LAYERS
from test_vllm import FP8, OURS, assert_libmla_decoded, job
from test_vllm import JOBS as USUAL_JOBS

JOBS = dict(USUAL_JOBS)
# No draft is ever found, but vLLM then takes up to 16 new tokens of a sequence for a verify step.
LONG_DRAFTS = {
    "method": "ngram",
    "num_speculative_tokens": 15,
    "prompt_lookup_min": 64,
    "prompt_lookup_max": 64,
}
IN_FP32 = {"dtype": "float32"}

for case, triton in (("mimo", "TRITON_ATTN_DIFFKV"), ("llama4", "TRITON_ATTN")):
    JOBS[f"{case}-ours"] = job(case, **OURS)
    JOBS[f"{case}-stock"] = job(case)
    JOBS[f"{case}-peer"] = job(case, **{"attention_backend": triton} if live.ON_GPU else IN_FP32)

PACKED = {"kv_cache_dtype": "fp8_ds_mla", "dtype": "bfloat16"}
for case, model, options in (
    ("v32", "v32", {"block_size": 64}),
    ("v32-fp8", "v32", {"block_size": 64, **PACKED}),
    ("v4", "v4", {"block_size": 256, **PACKED}),
    ("minimax", "minimax", {"block_size": 128}),
):
    variables = {"SPARSE_MODEL": model}
    JOBS[f"{case}-ours"] = job(model, variables, **OURS, **options)
    JOBS[f"{case}-wrong"] = job(model, variables | {"WRONG_LISTS": "1"}, **OURS, **options)
    JOBS[f"{case}-stock"] = job(model, variables, **options)
    JOBS[f"{case}-peer"] = job(model, variables | {"NUDGED": "1"}, **options)

for model in ("deepseek", "llama"):
    short = {
        "speculative_config": LONG_DRAFTS,
        "long_prefill_token_threshold": 16,
        "max_num_batched_tokens": 128,
    }
    ranks = {"tensor_parallel_size": 2, "decode_context_parallel_size": 2}
    single = "llama-mqa" if model == "llama" else model
    variables = {"ANY_BACKEND_SHARES": "1", "SHORT_STEPS": "1"}  # No step may reach that stock backend.
    JOBS[f"{model}-ranks-ours"] = job(single, variables, **OURS, **short, **ranks)
JOBS["deepseek-ranks-stock"], JOBS["deepseek-ranks-peer"] = JOBS["deepseek-stock"], JOBS["deepseek-peer"]
JOBS["llama-ranks-stock"] = job("llama-mqa")
JOBS["llama-ranks-peer"] = job(
    "llama-mqa", **{"attention_backend": "TRITON_ATTN"} if live.ON_GPU else IN_FP32
)

whole = {"speculative_config": LONG_DRAFTS, "max_num_batched_tokens": 1024, "enable_prefix_caching": False}
JOBS["open-ours"] = job("llama", {"NOT_CAUSAL": "1"}, **OURS, **whole)
JOBS["open-stock"] = job("llama", {"NOT_CAUSAL": "1"}, **whole)
JOBS["open-peer"] = job("llama", {"NOT_CAUSAL": "1", "NUDGED": "1"}, **whole)

for name, variables in (("ours", {"ROUND_OUR_Q": "1"}), ("stock", {}), ("peer", {"NUDGED": "1"})):
    chosen = OURS | {"additional_config": {"q": "rounded"}} if name == "ours" else {}
    JOBS[f"scales-{name}"] = job("llama", variables | {"HEAD_SCALES": "1"}, **chosen, **FP8)


@live.against_stock("ours", "mimo", "llama4")
def test_it_decodes_unequal_dims_and_chunks(case, results):
    assert_libmla_decoded(results[0])
    assert {"mimo": "192/128", "llama4": "chunk 64"}[case] in results[0]["log"]
    assert live.is_as_close_as_a_peer(*results)


ON_LISTS = ("v32", "v32-fp8" if live.ON_GPU else "v4", "minimax")


@live.against_stock("ours", *ON_LISTS)
def test_it_decodes_on_lists(case, results):
    [worker] = results[0]["workers"]
    kernels = {route.split()[0] for route in worker["by_route"]}
    assert sum(worker["taken"].values()) == (LAYERS if case == "minimax" else 2 * LAYERS)
    assert case == "minimax" or not worker["left"]
    assert sum(worker["by_route"].values()) >= sum(worker["taken"].values()) * (live.TOKENS - 1)
    assert any("indexer" in kernel for kernel in kernels) == (case != "minimax")
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("wrong", *ON_LISTS)
def test_wrong_lists_fail_that_comparison(case, results):
    assert not live.is_as_close_as_a_peer(*results)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@live.against_stock("ours", "deepseek-ranks", "llama-ranks")
def test_ranks_share_a_context_and_verify_16_tokens(case, results):
    for worker in results[0]["workers"]:
        assert (sum(worker["taken"].values()), worker["passed"]) == (LAYERS, {})
        assert max(step["q_len"] for step in worker["steps"]) == 16
    assert {workload.get("cp_rank", 0) for workload in live.recorded(results[0])} == {0, 1}
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("ours", "open")
def test_new_tokens_may_see_each_other(case, results):
    assert any(step["q_len"] > 1 for step in results[0]["workers"][0]["steps"])
    assert {workload.get("causal") for workload in live.recorded(results[0])} == {False}
    assert live.is_as_close_as_a_peer(*results)


@pytest.mark.skipif(not live.ON_GPU, reason="only FlashAttention 3 stores and reads such a cache")
@live.against_stock("ours", "scales")
def test_each_kv_head_has_its_own_scales(case, results):
    assert_libmla_decoded(results[0])
    assert all(workload["head_scales"] for workload in live.recorded(results[0]))
    assert live.is_as_close_as_a_peer(*results)
