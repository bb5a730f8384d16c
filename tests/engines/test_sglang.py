"""Live SGLang servers, each on a port of the loopback interface. On a GPU they run under CUDA graphs."""

import json
import re
import time

import pytest
import torch

import checkpoints
import live
from checkpoints import LAYERS

CONTEXT = 512
OPTIONS = [
    *(
        "--dtype",
        live.DTYPE,
        "--context-length",
        CONTEXT,
        "--max-total-tokens",
        4096,
        "--max-running-requests",
        8,
    ),
    *(
        "--chunked-prefill-size",
        32,
        "--mem-fraction-static",
        0.5,
        "--random-seed",
        0,
        "--watchdog-timeout",
        1800,
    ),
    *("--skip-tokenizer-init", "--skip-server-warmup", "--enable-metrics", "--host", "127.0.0.1"),
]
ENVIRONMENT = {}
if not live.ON_GPU:
    OPTIONS += [
        "--device",
        "cpu",
        "--disable-decode-cuda-graph",
        "--disable-prefill-cuda-graph",
        "--disable-overlap-schedule",
    ]
    ENVIRONMENT = {"SGLANG_USE_CPU_ENGINE": "1", "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
STOCK = [] if live.ON_GPU else ["--attention-backend", "torch_native"]
PEER = ["--attention-backend", "triton"]
OURS = [*STOCK, "--decode-attention-backend", "mla_tune"]
FP8 = ["--kv-cache-dtype", "fp8_e4m3"]
CHAIN = [
    *("--speculative-algorithm", "STANDALONE", "--speculative-eagle-topk", 1),
    *("--speculative-num-steps", 3, "--speculative-num-draft-tokens", 4),
]
MODELS = ("deepseek", "llama")
DRAFTS = {"llama4-whole": "llama4-whole", "qwen3.5": "llama"}  # SGLang's drafts have no linear layers.


def generate(port, model):
    sampling = {"temperature": 0, "max_new_tokens": live.TOKENS, "ignore_eos": True}
    request = {"sampling_params": sampling, "return_logprob": True, "top_logprobs_num": 20}
    outputs = [
        output["meta_info"]
        for wave in checkpoints.waves(model)
        for output in json.loads(live.fetch(port, "/generate", request | {"input_ids": wave}))
    ]
    return {
        "tokens": [[token for _, token, _ in output["output_token_logprobs"]] for output in outputs],
        "logprobs": [
            [{token: logprob for logprob, token, _ in top} for top in output["output_top_logprobs"]]
            for output in outputs
        ],
        "shared_tokens": sum(output["cached_tokens"] for output in outputs),
        "accepted_tokens": sum(
            live.TOKENS - 1 - output.get("spec_verify_ct", live.TOKENS - 1) for output in outputs
        ),
    }


def job(model, *options, **environment):
    def run(lab, name):
        port, path, recording = live.free_port(), lab.folder / model, lab.folder / f"{name}.shapes"
        drafter = lab.folder / DRAFTS.get(model, f"{model}-draft")
        draft = ["--speculative-draft-model-path", drafter] if "STANDALONE" in options else []
        drawn = model in checkpoints.CONFIGS_ALONE
        variables = ENVIRONMENT | environment | {"MLA_RECORD": str(recording), "DRAWN_WEIGHTS": "1" * drawn}
        arguments = [
            live.HERE / "serve_sglang.py",
            "--model-path",
            path,
            "--port",
            port,
            *OPTIONS,
            *options,
            *draft,
            *["--load-format", "dummy"] * drawn,
        ]
        with lab.process(name, arguments, variables) as (child, log):
            live.wait_for(lambda: live.fetch(port, "/model_info"), child, log)
            result = generate(port, model)
            time.sleep(5)  # The counters are published every two seconds.
            return result | {
                "metrics": live.fetch(port, "/metrics"),
                "log": log.read_text(),
                "recording": recording,
            }

    return run


JOBS = {}
for model in MODELS:
    for case, cache in ((model, []), (f"{model}-fp8", FP8)):
        JOBS[f"{case}-ours"] = job(model, *OURS, *cache)
        JOBS[f"{case}-stock"] = job(model, *STOCK, *cache)
        JOBS[f"{case}-peer"] = job(model, *PEER, *cache)
    JOBS[f"{model}-wrong"] = job(model, *OURS, WRONG_SCALE="1")
    JOBS[f"{model}-verify"] = job(model, *OURS, *PEER, *CHAIN, "--page-size", 16)
ON_LISTS = ["--attention-backend", "dsa", "--dsa-prefill-backend", "fa3", "--dsa-decode-backend", "fa3"]
AS_V4 = ["--dtype", "bfloat16", "--chunked-prefill-size", 256, "--swa-full-tokens-ratio", 1]
AS_V4 += ["--json-model-override-args", '{"index_topk": 512}']
for model, options, variables in (
    ("gpt-oss", PEER * (not live.ON_GPU), {"WITHOUT_EXPERTS": "1"}),
    ("v4", AS_V4, {"SPARSE_MODEL": "v4"}),
    ("minimax-mixed", [*STOCK, "--page-size", 16], {"SPARSE_MODEL": "minimax"}),
    ("v32", [*ON_LISTS, "--dtype", "bfloat16", "--chunked-prefill-size", 64], {"SPARSE_MODEL": "v32"}),
):
    JOBS[f"{model}-ours"] = job(model, *options, "--decode-attention-backend", "mla_tune", **variables)
    JOBS[f"{model}-stock"] = job(model, *options, **variables)
    JOBS[f"{model}-peer"] = job(model, *options, **variables, NUDGED="1")
    JOBS[f"{model}-wrong"] = job(
        model, *options, "--decode-attention-backend", "mla_tune", **variables, WRONG_LISTS="1"
    )
RANKS = ["--tp", 2, "--dcp-size", 2, "--page-size", 4, "--chunked-prefill-size", 256, "--disable-radix-cache"]
ON_GLOO = (
    {}
    if live.ON_GPU
    else {"SHARED_CONTEXT": "1", "SGLANG_CPU_OMP_THREADS_BIND": "0|1", "SGLANG_NCCL_SO_PATH": "absent"}
)
JOBS["deepseek-ranks-ours"] = job("deepseek", *OURS, *PEER * (not live.ON_GPU), *RANKS, **ON_GLOO)
JOBS["deepseek-ranks-stock"], JOBS["deepseek-ranks-peer"] = JOBS["deepseek-stock"], JOBS["deepseek-peer"]
JOBS["llama-ranks-ours"] = job("llama-mqa", *OURS, *PEER, *RANKS, **ON_GLOO)
JOBS["llama-ranks-stock"], JOBS["llama-ranks-peer"] = job("llama-mqa", *STOCK), job("llama-mqa", *PEER)
ON_FA3 = ["--attention-backend", "fa3"]
BEFORE_FA3 = [*ON_FA3, "--decode-attention-backend", "mla_tune"]
ONE_POOL = ["--disable-hybrid-swa-memory"]
TEXT_ALONE = ["--json-model-override-args", '{"architectures": ["Llama4ForCausalLM"]}']
for name, options, variables in (
    ("ours", BEFORE_FA3, {}),
    ("stock", ON_FA3, {}),
    ("peer", ON_FA3, {"NUDGED": "1"}),
    ("verify", [*BEFORE_FA3, *CHAIN, "--page-size", 8], {}),
    ("pooled", [*BEFORE_FA3, *ONE_POOL], {}),
    ("wrong", [*BEFORE_FA3, *ONE_POOL], {"WITHOUT_CHUNKS": "1"}),
    ("text-ours", [*BEFORE_FA3, *TEXT_ALONE], {}),
    ("text-stock", [*ON_FA3, *TEXT_ALONE], {}),
    ("text-peer", [*ON_FA3, *TEXT_ALONE], {"NUDGED": "1"}),
):
    JOBS[f"llama4-{name}"] = job("llama4-whole", *options, **variables, WITH_FA3="1")
for name, options, variables in (
    ("ours", OURS, {}),
    ("stock", STOCK, {}),
    ("peer", PEER, {}),
    ("wrong", OURS, {"WRONG_SCALE": "1"}),
    # Linear layers verify with other kernels than they decode with, so the baselines verify too.
    ("chain-ours", [*OURS, *PEER, *CHAIN], {}),
    ("chain-stock", [*PEER, *CHAIN], {}),
    ("chain-peer", [*PEER, *CHAIN], {"NUDGED": "1"}),
):
    JOBS[f"qwen3.5-{name}"] = job(
        "qwen3.5", *options, "--max-mamba-cache-size", 64, **variables, LINEAR_LAYERS="1"
    )


def assert_libmla_decoded(run, q_len, page_size, layers=LAYERS, shares_prefix=True):
    assert re.search(f"decodes {layers} of {layers} attention layers .* pages of {page_size}]", run["log"])
    assert live.calls_in(run["metrics"]) >= layers * len(checkpoints.waves()) * (live.TOKENS - 1) / q_len
    assert re.findall('^mla_tune_passed_calls_total{reason="(.*)"}', run["metrics"], re.MULTILINE) == [
        "prefill"
    ]
    assert {(workload["q_len"], workload["page_size"]) for workload in live.recorded(run)} == {
        (q_len, page_size)
    }
    if shares_prefix:  # Linear layers have no saved state where the prompts part.
        assert run["shared_tokens"] > 0


@live.against_stock("ours", *MODELS, "deepseek-fp8", "llama-fp8")
def test_it_decodes_as_the_stock_backend_does(case, results):
    assert live.calls_in(results[1]["metrics"]) == 0
    assert_libmla_decoded(results[0], q_len=1, page_size=1)
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("wrong", *MODELS, "qwen3.5")
def test_a_wrong_scale_fails_that_comparison(case, results):
    assert not live.is_as_close_as_a_peer(*results)


@live.against_stock("verify", *MODELS)
def test_it_verifies_a_chain_of_drafts_on_larger_pages(case, results):
    assert_libmla_decoded(results[0], q_len=4, page_size=16)
    assert results[0]["accepted_tokens"] > 0
    assert live.is_as_close_as_a_peer(*results)


# The window, sinks and top-k of each geometry, and the count of layers.
KINDS = {
    "gpt-oss": ({(24 if live.ON_GPU else 23, True, None), (None, True, None)}, LAYERS),
    "v32": ({(None, None, 128)}, 2 * LAYERS),
    "v4": ({(128, True, 512), (128, True, None)}, 3),
    "minimax-mixed": ({(None, None, 128), (None, None, None)}, LAYERS),
}


@live.against_stock("ours", *KINDS)
def test_it_decodes_windows_sinks_and_lists(case, results):
    kinds, layers = KINDS[case]
    assert f"mla-tune decodes {layers} of {layers} attention layers" in results[0]["log"]
    assert live.calls_in(results[0]["metrics"]) >= layers * len(checkpoints.waves()) * (live.TOKENS - 1)
    recorded = live.recorded(results[0])
    assert {(each.get("window"), each.get("sinks"), each.get("topk")) for each in recorded} == kinds
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("wrong", "v32", "v4", "minimax-mixed")
def test_wrong_lists_fail_that_comparison(case, results):
    assert not live.is_as_close_as_a_peer(*results)


needs_fa3 = pytest.mark.skipif(
    live.ON_GPU and torch.cuda.get_device_capability()[0] not in (8, 9), reason="needs a card with fa3"
)


def assert_libmla_decoded_chunks(run, q_len, page_size):
    assert_libmla_decoded(run, q_len, page_size, layers=4)
    assert {workload.get("chunk") for workload in live.recorded(run)} == {24, None}


@needs_fa3
@live.against_stock("ours", "llama4")
def test_it_decodes_chunks_in_a_pool_of_their_own(case, results):
    assert_libmla_decoded_chunks(results[0], q_len=1, page_size=1)
    assert live.is_as_close_as_a_peer(*results)


@needs_fa3
@live.against_stock("pooled", "llama4")
def test_it_decodes_chunks_in_the_main_pool(case, results):
    assert_libmla_decoded_chunks(results[0], q_len=1, page_size=1)
    assert live.is_as_close_as_a_peer(*results)


@needs_fa3
@live.against_stock("wrong", "llama4")
def test_ignoring_chunks_fails_that_comparison(case, results):
    assert not live.is_as_close_as_a_peer(*results)


@needs_fa3
@live.against_stock("verify", "llama4")
def test_it_verifies_drafts_across_the_borders_of_chunks(case, results):
    assert_libmla_decoded_chunks(results[0], q_len=4, page_size=8)
    assert results[0]["accepted_tokens"] > 0
    assert live.is_as_close_as_a_peer(*results)


@needs_fa3
@live.against_stock("ours", "llama4-text")
def test_chunks_that_fa3_does_not_mask_stay_with_it(case, results):
    assert live.is_as_close_as_a_peer(*results)
    assert re.search("decodes 1 of 4 attention layers .* chunks, which fa3 does not mask", results[0]["log"])


@live.against_stock("ours", "qwen3.5")
def test_it_decodes_the_full_layers_between_linear_ones(case, results):
    assert_libmla_decoded(results[0], q_len=1, page_size=1, shares_prefix=False)
    assert live.is_as_close_as_a_peer(*results)


@live.against_stock("ours", "qwen3.5-chain")
def test_it_verifies_drafts_between_linear_layers(case, results):
    assert_libmla_decoded(results[0], q_len=4, page_size=1, shares_prefix=False)
    assert live.is_as_close_as_a_peer(*results)


@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs, or none")
@live.against_stock("ours", "deepseek-ranks", "llama-ranks")
def test_ranks_share_a_context(case, results):
    assert live.calls_in(results[0]["metrics"]) >= 2 * LAYERS * len(checkpoints.waves()) * (live.TOKENS - 1)
    assert {workload.get("cp_rank", 0) for workload in live.recorded(results[0])} == {0, 1}
    assert live.is_as_close_as_a_peer(*results)
