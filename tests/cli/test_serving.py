import json
import platform
import signal

import model_configs as models
import pytest

SMALL = "heads: 4\nqk_dim: 64\nv_dim: 32\npage_size: 16\nlayers: 3\nbatch: 1\nkv_len: 64\n"
LISTED = "heads: 4, topk: 40, page_size: 16, batch: 1, kv_len: 64"


def trace_of(tool, requests):
    """Each request is (arrival in ms, prompt tokens, output tokens, block ids)."""
    names = ("timestamp_ms", "input_length", "output_length", "hash_ids")
    rows = (json.dumps(dict(zip(names, request, strict=True))) for request in requests)
    return tool.write("\n".join(rows), "my trace.jsonl")


def conversations(tool):
    """In blocks of 32 tokens, of which the first two are shared."""
    lengths = [70 + 9 * i for i in range(12)]
    blocks = [[0, 1 + i % 3] + [10 + i] * ((length - 33) // 32) for i, length in enumerate(lengths)]
    return trace_of(tool, [(40 * i, lengths[i], 4 + 5 * (i % 4), blocks[i]) for i in range(12)])


def replay(tool, suite, trace, *words, code=0):
    words = (
        "--shapes",
        tool.write(suite),
        "--trace",
        trace,
        "--backend",
        "cpu",
        "--block-tokens",
        32,
        *words,
    )
    return tool.json("replay", *words, code=code)


@pytest.mark.parametrize(
    "suite",
    [
        SMALL,
        SMALL.replace("page_size: 16", "page_size: 1") + "kv_format: fp8",
        SMALL.replace("page_size: 16", "page_size: 5") + "kv_format: mxfp4\nwindow: 40",
        SMALL + "op: gqa\nkv_heads: 2\nkv_format: int4_fp8",
        SMALL + "op: gqa\nkv_heads: 2\nkv_format: fp8\nhead_scales: true\nsinks: true\nchunk: 48",
        SMALL + "op: gqa\nkv_heads: 2\nindex_block: 16\nindex_lists: 2\ntopk: 48",
        f"{{kv_format: fp8_dsv32, {LISTED}}}",
        f"{{op: indexer, {LISTED}}}",
        f"{{head_dim: 512, kv_format: fp8_dsv4, window: 32, compress: 2, sinks: true, {LISTED}}}",
    ],
    ids=["bf16", "fp8", "mxfp4", "gqa", "masks", "blocks", "tokens", "indexer", "two caches"],
)
def test_every_step_is_right_while_pages_are_shared_and_evicted(tool, suite):
    result = replay(tool, suite, conversations(tool), "--cache-tokens", 400, "--check-every", 1)
    assert (result["completed"], result["rejected"], result["tokens"]) == (12, 0, 138)
    assert [run["policy"] for run in result["policies"]] == ["table", "hybrid", "fixed32", "vllm"]
    for run in result["policies"]:
        assert run["checked_steps"] == run["steps"]
        assert run["rel_error"] == 0 if "indexer" in suite else 0 < run["rel_error"] < 0.01
        assert run["peak_cache_tokens"] <= 400
        assert run["reused_prompt_tokens"] >= 11 * 30
        assert run["latency_s"]["p50"] <= run["latency_s"]["p95"] <= run["latency_s"]["p99"]
    assert not tool.database.exists()


def test_a_model_with_two_kinds_of_layer_runs_both(tool):
    small = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "sliding_window": 48}
    tool.write(json.dumps(models.GEMMA2_27B | small), "config.json")
    words = ("--model", "config.json", "--tp", 2, "--trace", conversations(tool), "--backend", "cpu")
    result = tool.json("replay", *words, "--check-every", 1, "--rules", "none", "--requests", 5)
    assert (result["completed"], result["setting"]["layers"]) == (5, 46)
    assert result["checked_steps"] == 2 * result["steps"]


def test_the_clock_adds_attention_in_every_layer_and_the_stated_costs(tool):
    trace = trace_of(tool, [(9000, 99, 1, []), (1000, 9, 2, []), (0, 5000, 1, [])])
    # A token is 128 bytes in each of 3 layers, which takes 1 ms at this rate.
    words = ("--bandwidth-gbps", 3.84e-3, "--step-ms", 100, "--prefill-us", 1000, "--scheduler", "fifo")
    result = replay(tool, SMALL, trace, *words, "--cache-tokens", "1k", "--rate", 2, "--target-s", 0.16)
    first, second = 0.2 + 21e-4 + 0.009, 0.1 + 100e-4 + 0.099
    assert (result["completed"], result["rejected"]) == (2, 1)
    assert result["latency_s"]["mean"] == pytest.approx((first + second) / 2)
    assert result["latency_s"]["p99"] == pytest.approx(first)
    assert result["tokens_per_s"] == pytest.approx(3 / (4.5 + second))
    assert result["target_misses"] == 1


def test_the_size_of_a_block_is_told_from_the_trace_or_asked_for(tool):
    words = ("replay", "--shapes", tool.write(SMALL), "--bandwidth-gbps", 1000, "--trace")
    # The two prompts have their first three blocks of 16 tokens in common.
    trace = trace_of(tool, [(0, 100, 1, [*range(7)]), (900, 150, 1, [0, 1, 2, *range(10, 17)])])
    assert tool.json(*words, trace)["reused_prompt_tokens"] == 48
    trace = trace_of(tool, [(0, 100, 1, [0, 1, 2]), (900, 900, 1, [0, 1, 3])])
    assert "give --block-tokens" in tool.run(*words, trace, code=2).stderr
    assert tool.json(*words, trace, "--block-tokens", 32)["reused_prompt_tokens"] == 64


def test_requests_that_can_never_fit_are_all_rejected(tool):
    result = replay(tool, SMALL, conversations(tool), "--cache-tokens", 8)
    assert (result["completed"], result["rejected"], result["latency_s"]) == (0, 12, None)


def test_badly_covered_shapes_are_listed_until_they_are_tuned(tool):
    trace = trace_of(tool, [(0, 300, 6, [])] * 2)

    def reasons():
        return [gap["reason"] for gap in replay(tool, SMALL, trace, "--rules", "none")["badly_covered"]]

    assert reasons()[0].startswith("fallback: no routing table")
    pinned = "kernels: {splitk: {splits: 1, ctas: 0, tile: 32}}\n"
    tool.tune(SMALL + pinned)
    assert reasons() == ["fallback: the table has no route near this q_len, batch and length"]
    tool.tune(SMALL.replace("kv_len: 64", "kv_len: 8k") + pinned)
    assert reasons() == ["the nearest measured shape is 1 x 64"]
    tool.tune(
        SMALL.replace("batch: 1\nkv_len: 64", f"batch: 2\nlengths: {{trace: {trace}}}"), "--kernel", "splitk"
    )
    assert reasons() == []


def test_the_text_has_a_row_for_each_policy(tool):
    words = ("--shapes", tool.write(SMALL), "--trace", conversations(tool), "--backend", "cpu")
    lines = tool.run(
        "replay", *words, "--without", "window,prefetch", "--out", "out.json"
    ).stdout.splitlines()
    assert sum(line.split()[1:3] == ["12", "0"] for line in lines) == 4
    saved = json.loads((tool.folder / "out.json").read_text())
    assert saved["setting"]["scheduler_parts"] == ["priorities", "ageing", "grouping"]


def test_a_replay_replaces_no_input_and_overlooks_no_typo(tool):
    tool.tune(SMALL, "--kernel", "bmm", "--db", "other.db")
    trace = conversations(tool)
    words = ("replay", "--shapes", "suite.yaml", "--trace", trace, "--backend", "cpu")
    before = tool.files()
    for option, value, cause in [
        ("--out", trace, "an input"),
        ("--out", "./suite.yaml", "an input"),
        ("--out", "other.db", "a database"),
        ("--out", ".", "a folder"),
        ("--out", "absent/out.json", "no folder"),
        ("--db", "ohter.db", "no database"),
    ]:
        refusal = tool.run(*words, option, value, code=2)
        assert (cause in refusal.stderr, refusal.stdout) == (True, ""), refusal.stderr
    assert json.loads(tool.run(*words, "--rules", "none", "--out", "-").stdout)["completed"] == 12
    assert tool.files() == before


def test_an_interrupt_ends_a_replay(tool):
    trace = trace_of(tool, [(0, 1, 1000000, [])])
    process = tool.start("replay", "--shapes", tool.write(SMALL), "--trace", trace, "--backend", "cpu")
    while not process.stderr.readline().startswith("["):
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == ""
    assert process.returncode == 130


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "log.csv:1: unknown columns 'when', 'in', 'out'"),
        (["--columns", "time=when,prompt=in,output=out"], "log.csv:3: in: 'x' is not a whole number"),
        (["--columns", "time=when,prompt=in,output=gone"], "no column 'gone'"),
        (["--columns", "when"], "write pairs"),
        (["--requests", 0], "at least 1"),
        (["--kv-format", "fp8"], "no workload has that"),
    ],
)
def test_bad_input_to_replay_is_named(tool, words, message):
    trace = tool.write("when,in,out\n0,5,5\n1,x,5\n", "log.csv")
    assert (
        message in tool.run("replay", "--shapes", tool.write(SMALL), "--trace", trace, *words, code=2).stderr
    )


def memory(tool, config, *words):
    return tool.json("memory", "--model", tool.write(json.dumps(config), "config.json"), *words)["models"]


def test_bytes_per_token_count_scales_and_only_the_layers_with_a_cache(tool):
    def sizes(config, formats):
        return [
            model["bytes_per_token"]
            for model in memory(tool, config, "--kv-format", formats, "--device", "h100")
        ]

    assert sizes(models.DEEPSEEK_V3, "bf16,fp8,mxfp4") == [61 * 1152, 61 * 576, 61 * (288 + 18)]
    assert sizes(models.LLAMA_8B, "bf16,int4_fp8") == [131072, 32 * 8 * (64 + 128 + 4 + 4)]
    assert sizes(models.GEMMA4_E4B, "bf16") == [20 * 2048 + 4 * 4096]


def test_what_fits_is_the_most_that_does(tool):
    def model(batch, context):
        words = ("--tp", 2, "--device", "NVIDIA H200", "--parameters", "27B", "--weight-bits", 16)
        return memory(tool, models.GEMMA2_27B, *words, "--batch", batch, "--context", context)[0]

    given = model(64, 8192)
    assert (given["weight_bytes"], given["room_bytes"]) == (27e9, int(0.9 * 143771 * 2**20 - 27e9))
    assert given["cache_bytes"] == 64 * 23 * 4096 * (8192 + 4096 + 64)
    batch, context = given["largest_batch"][0]["batch"], given["longest_context"][0]["context"]
    assert [model(batch + more, 8192)["fits"] for more in (0, 1)] == [True, False]
    assert [model(64, context + more)["fits"] for more in (0, 1)] == [True, False]


def test_nothing_is_said_to_fit_without_the_weights_and_the_layers(tool):
    def claims(config, *words):
        model = memory(tool, config, "--device", "H100", "--context", "1k", *words)[0]
        return model["fits"], model["largest_batch"] is not None, model["longest_context"] is not None

    assert claims(models.LLAMA_70B, "--batch", 1) == (None, False, False)
    text = tool.run(
        "memory", "--model", "config.json", "--device", "H100", "--batch", 1, "--context", 1
    ).stdout
    assert ("fit" in text, "largest" in text, "--parameters" in text) == (False, False, True)
    assert claims(models.LLAMA_70B, "--batch", 1024) == (False, False, False)
    assert claims(models.LLAMA_70B, "--batch", 1, "--parameters", 0) == (True, True, True)
    assert claims(models.MINICPM3, "--batch", 1, "--parameters", 0) == (None, False, False)


@pytest.mark.parametrize(
    ("device", "gib"), [("L40S", 45.0), ("H100", 79.6), ("H200", 140.4), ("B200", 179.1), ("MI300X", 192.0)]
)
def test_a_named_device_has_the_memory_that_its_driver_reports(tool, device, gib):
    assert (
        round(tool.json("memory", "--shapes", "quick", "--device", device)["memory_bytes"] / 2**30, 1) == gib
    )


def test_devices_shows_the_host_and_a_measured_bandwidth(tool):
    cpu = tool.json("devices", "--backend", "cpu")[0]
    assert cpu["host"]["name"] == platform.node()
    assert cpu["read_gbps"] > 0


def test_memory_takes_the_device_at_hand_or_the_suites(tool):
    here = tool.json("memory", "--shapes", tool.write(SMALL), "--backend", "cpu")
    assert here["memory_bytes"] == tool.json("devices", "--backend", "cpu")[0]["memory_bytes"]
    assert here["models"][0]["workspace_is_exact"]
    assert "MI355X" in tool.run("memory", "--shapes", "mi355x").stdout
    heavy = memory(
        tool, models.LLAMA_70B, "--device", "RTX 4090", "--parameters", "70B", "--weight-bits", 16
    )[0]
    assert {limit["batch"] for limit in heavy["largest_batch"]} == {0}
    assert "use one of" in tool.run("memory", "--shapes", "quick", "--device", "H1000", code=2).stderr
