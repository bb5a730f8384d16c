"""The hook against the same model without it."""

import copy
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from mla_tune import MlaError, UnsupportedError
from mla_tune._handle import Handle

transformers = pytest.importorskip("transformers")
from mla_tune.engines.transformers import attach  # noqa: E402

# Its successor is newer than the oldest release that the hook serves.
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")

LAYERS = 2
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tiny(
    device: str, kind: str = "llama", stock: str = "sdpa", dtype: Any = torch.float16, **changes: Any
) -> Any:
    """Weights large enough that attention decides the result."""
    sizes = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 64, "num_hidden_layers": LAYERS}
    heads = {"num_attention_heads": 6 if kind == "qwen3" else 4, "num_key_value_heads": 2, "head_dim": 64}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None, "initializer_range": 0.15}
    config = transformers.AutoConfig.for_model(kind, **(sizes | heads | tokens | changes))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=stock, dtype=dtype)
    return model.to(device).eval()


def decode(model: Any, steps: list[int], padding: tuple[int, ...] = (0,), static: bool = False) -> Tensor:
    """The logits after a prompt of 20 tokens, with so many new tokens at each step."""
    total = 20 + sum(steps)
    tokens = torch.randint(2, 64, (len(padding), total), generator=torch.Generator().manual_seed(1))
    mask = torch.arange(total) >= torch.tensor(padding)[:, None]
    config = model.config
    cache = (
        transformers.StaticCache(config, max_cache_len=50)
        if static
        else transformers.DynamicCache(config=config)
    )
    logits, end = [], 0
    with torch.no_grad():
        for new in tokens.to(model.device).split([20, *steps], dim=1):
            end += new.shape[1]
            logits.append(
                model(new, attention_mask=mask[:, :end].to(model.device), past_key_values=cache).logits
            )
    return torch.cat(logits[1:], dim=1).float()


@pytest.mark.parametrize(
    ("model_options", "decode_options"),
    [
        ({}, {}),
        ({"kind": "qwen3"}, {"padding": (0, 7, 19)}),
        ({"stock": "eager"}, {"padding": (3, 0)}),
        ({}, {"padding": (5, 0), "static": True}),
        ({"kind": "mistral", "sliding_window": 9}, {"padding": (0, 15)}),
        ({"kind": "gemma2", "stock": "eager", "sliding_window": 9, "attn_logit_softcapping": 1.0}, {}),
    ],
    ids=["plain", "padded", "eager", "static", "window", "soft cap"],
)
def test_decoding_and_verifying_match_the_stock_path(
    device: str, model_options: Any, decode_options: Any
) -> None:
    model, steps = tiny(device, **model_options), [1, 1, 8, 3, 1]
    expected = decode(model, steps, **decode_options)
    hook = attach(model)
    logits = decode(model, steps, **decode_options)
    assert (hook.calls, hook.passed) == (LAYERS * len(steps), {"prefill": LAYERS})
    assert ((logits - expected).norm(dim=-1) < 0.01 * expected.norm(dim=-1)).all()


def tiny_mla(device: str, **changes: Any) -> Any:
    dims = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "kv_lora_rank": 512}
    return tiny(
        device,
        "deepseek_v3",
        num_key_value_heads=4,
        q_lora_rank=32,
        initializer_range=0.06,
        **dims,
        **changes,
    )


@pytest.mark.parametrize(
    ("stock", "options"),
    [("sdpa", {}), ("eager", {"padding": (0, 7)}), ("sdpa", {"padding": (5, 0), "static": True})],
)
def test_an_mla_model_runs_on_its_latent_cache(device: str, stock: str, options: Any) -> None:
    model, steps = tiny_mla(device, stock=stock), [1, 8, 3, 1]
    expected = decode(model, steps, **options)
    hook = attach(model)
    logits = decode(model, steps, **options)
    assert (hook.calls, hook.passed) == (LAYERS * len(steps), {"prefill": LAYERS})
    assert [(geometry.op, geometry.qk_dim, geometry.v_dim) for geometry in hook.routes] == [("mla", 576, 512)]
    assert ((logits - expected).norm(dim=-1) < 0.01 * expected.norm(dim=-1)).all()
    assert torch.equal(decode(copy.deepcopy(model), steps, **options), expected)


@pytest.mark.parametrize(("padding", "calls"), [((0,), LAYERS), ((0, 3), 0)])
def test_an_adapted_mla_model_is_taken_as_gqa_for_one_sequence(
    padding: tuple[int, ...], calls: int, caplog: Any
) -> None:
    model = tiny_mla("cpu")
    for layer in model.model.layers:
        layer.self_attn.kv_b_proj.register_forward_hook(lambda _module, _inputs, expanded: expanded * 0.5)
    expected = decode(model, [1], padding)
    hook = attach(model)
    assert (decode(model, [1], padding) - expected).norm() < 0.01 * expected.norm()
    assert "cannot run MLA on the latent cache" in caplog.text
    assert (hook.calls, hook.passed["a cache layout that we cannot read"]) == (calls, LAYERS - calls)
    assert all(
        (geometry.op, geometry.qk_dim, geometry.v_dim) == ("gqa", 192, 128) for geometry in hook.routes
    )


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"dtype": torch.float32}, "torch.float32"),
        ({"head_dim": 48}, "qk_dim is 48"),
    ],
)
def test_other_calls_pass_on_and_say_why_once(
    options: Any, reason: str, caplog: Any, monkeypatch: Any
) -> None:
    monkeypatch.setenv("MLA_REQUIRE", "1")
    model = tiny("cpu", **options)
    expected = decode(model, [1, 1])
    hook = attach(model)
    assert torch.equal(decode(model, [1, 1]), expected)
    assert hook.calls == 0
    assert sum(reason in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("mask", "reason"),
    [
        (-0.1 * torch.arange(6.0).half().view(1, 1, 1, 6), "a mask that adds a bias, like ALiBi"),
        (torch.ones(1, 1, 2, 6, dtype=torch.bool), "a mask that is not a causal tail"),
        (torch.ones(1, 4, 1, 6, dtype=torch.bool), "a mask that is not [batch, 1, q_len, length]"),
    ],
)
def test_masks_that_we_cannot_follow_pass_on(mask: Tensor, reason: str) -> None:
    model = tiny("cpu")
    hook = attach(model)
    module, functions = model.model.layers[0].self_attn, transformers.AttentionInterface()
    tensors = [torch.randn(1, *shape, 64).half() for shape in ((4, mask.shape[2]), (2, 6), (2, 6))]
    out, _ = functions[model.config._attn_implementation](module, *tensors, mask)
    model.set_attn_implementation("sdpa")
    assert torch.equal(out, functions["sdpa"](module, *tensors, mask)[0])
    assert hook.passed == {reason: 1}


def test_a_window_or_a_cap_that_the_stock_function_ignores_is_ignored() -> None:
    model = tiny("cpu", stock="eager")
    module = model.model.layers[0].self_attn
    stock = transformers.models.llama.modeling_llama.eager_attention_forward
    tensors = [torch.randn(1, *shape, 64).half() for shape in ((4, 1), (2, 12), (2, 12))]
    hook = attach(model)
    hooked = transformers.AttentionInterface().get_interface("eager", stock)
    for options in ({"sliding_window": 3}, {"softcap": 0.1}):
        out, expected = (
            attend(module, *tensors, None, scaling=0.125, **options)[0] for attend in (hooked, stock)
        )
        torch.testing.assert_close(out, expected, atol=0.005, rtol=0)
    assert hook.calls == 1


@pytest.mark.parametrize("stock", ["sdpa", "eager"])
def test_only_the_attached_model_is_hooked_until_it_is_undone(stock: str) -> None:
    model = tiny("cpu", stock=stock)
    same_config = type(model)(model.config).half().eval()
    hook = attach(model)
    assert model.config._attn_implementation == stock
    for other in (same_config, copy.deepcopy(model)):
        decode(other, [1])
    assert (hook.calls, hook.passed) == (0, {})
    decode(model, [1])
    model.set_attn_implementation(stock)
    decode(model, [1])
    assert (hook.calls, hook.passed) == (LAYERS, {"prefill": LAYERS})


def test_threads_that_share_a_model_share_no_workspace(monkeypatch: Any) -> None:
    model = tiny("cpu")
    attach(model)
    tensors = [torch.randn(1, *shape, 64).half() for shape in ((4, 1), (2, 6), (2, 6))]
    workspaces, run = [], Handle.run
    monkeypatch.setattr(
        Handle, "run", lambda *arguments: (workspaces.append(arguments[3]), run(*arguments))[1]
    )
    attend = transformers.AttentionInterface()[model.config._attn_implementation]
    first, second = (layer.self_attn for layer in model.model.layers)
    attend(first, *tensors, None)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(attend, second, *tensors, None).result()
    attend(second, *tensors, None)
    assert workspaces[0] is workspaces[2] is not workspaces[1]


def test_an_error_falls_back_for_good_unless_we_are_required(monkeypatch: Any, caplog: Any) -> None:
    model = tiny("cpu")
    expected = decode(model, [1, 1])

    def fail(*_: Any) -> None:
        raise MlaError("the device is lost")

    monkeypatch.setattr(Handle, "run", fail)
    hook = attach(model)
    assert torch.equal(decode(model, [1, 1]), expected)
    assert hook.passed["an earlier error"] == 2 * LAYERS - 1
    assert [record.levelno for record in caplog.records].count(logging.ERROR) == 1

    monkeypatch.setenv("MLA_REQUIRE", "1")
    attach(model)
    with pytest.raises(MlaError, match="the device is lost"):
        decode(model, [1])


@pytest.mark.parametrize("stock", ["sdpa", "eager"])
def test_compiling_breaks_no_graph(stock: str) -> None:
    model, bystander = (tiny("cpu", stock=stock, num_hidden_layers=1) for _ in range(2))
    hook = attach(model)
    for each, passed in ((bystander, []), (model, ["the model runs under torch.compile"])):
        with torch.no_grad():
            torch.compile(each, fullgraph=True, backend="eager")(
                torch.ones(1, 1, dtype=torch.long), use_cache=False
            )
        assert list(hook.passed) == passed


def test_what_cannot_be_hooked_is_refused(tmp_path: Path, monkeypatch: Any) -> None:
    with pytest.raises(UnsupportedError, match="the model uses flex_attention"):
        attach(tiny("cpu", stock="flex_attention"))
    monkeypatch.setenv("MLA_TABLE", str(tmp_path / "missing.json"))
    with pytest.raises(MlaError, match=r"missing\.json"):
        attach(tiny("cpu"))


def test_a_real_model_decodes_to_the_stock_tokens(device: str) -> None:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(REAL_MODEL, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float16).to(device)
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    prompts = ["The capital of France is", "Grouped-query attention saves memory because several"]
    inputs = tokenizer(prompts, return_tensors="pt", padding=True).to(device)
    new_tokens = 16
    options = {"do_sample": False, "min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
    stock = model.generate(**inputs, **options, return_dict_in_generate=True, output_logits=True)
    hook = attach(model)
    ours = model.generate(**inputs, **options)
    assert hook.calls == model.config.num_hidden_layers * (new_tokens - 1)
    for row, (got, want) in enumerate(
        zip(ours[:, -new_tokens:], stock.sequences[:, -new_tokens:], strict=True)
    ):
        for step in (got != want).nonzero()[:1]:  # After a tie the two have different pasts.
            logits = stock.logits[step][row]
            assert logits[want[step]] - logits[got[step]] <= 4 * torch.finfo(model.dtype).eps * logits.max()
