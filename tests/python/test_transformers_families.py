"""The hook against the stock logits, on every causal language model family of Transformers."""

import inspect
from typing import Any

import pytest
import torch
from torch import Tensor

from mla_tune import UnsupportedError
from reference import normal

transformers = pytest.importorskip("transformers")
from mla_tune.engines.transformers import attach  # noqa: E402
from small_models import VOCABULARY, small_model  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

CLASS_NAMES = sorted(set(transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()))
PROMPT = 14  # longer than the windows


def tokens_for(model: Any) -> tuple[Tensor, Tensor]:
    """And a mask that pads the second sequence."""
    tokens = torch.randint(2, VOCABULARY, (2, PROMPT + 3))
    mask = torch.arange(PROMPT + 3) >= torch.tensor([[0], [5]])
    return tokens.to(model.device), mask.long().to(model.device)


def generated_logits(model: Any) -> list[Tensor]:
    """Of decode steps with given tokens, and of the last tokens of a prompt without padding."""
    tokens, mask = tokens_for(model)
    generated = model.generate(
        tokens[:, :PROMPT],
        attention_mask=mask[:, :PROMPT],
        prefix_allowed_tokens_fn=lambda row, past: [int(tokens[row, len(past)])],
        max_new_tokens=3,
        forced_eos_token_id=None,
        do_sample=False,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    if "logits_to_keep" not in inspect.signature(model.forward).parameters:
        return list(generated.logits)
    return [*generated.logits, model(tokens[:1, :6], logits_to_keep=3).logits]


def stepped_logits(model: Any) -> list[Tensor]:
    tokens, mask = tokens_for(model)
    cache = model(tokens[:, :-1], attention_mask=mask[:, :-1], use_cache=True).past_key_values
    return [model(tokens[:, -1:], attention_mask=mask, past_key_values=cache).logits]


def uncached_logits(model: Any) -> list[Tensor]:
    return [model(tokens_for(model)[0], use_cache=False).logits]


def drafted_logits(model: Any) -> list[Tensor]:
    """An assistant reads another model's cache, and sees one token more than its window."""
    embeddings, keys, values = (
        normal(model.device, 2, *shape, dtype=torch.float16) for shape in ((1, 128), *[(2, PROMPT, 64)] * 2)
    )
    cache = dict.fromkeys(("full_attention", "sliding_attention"), (keys / 8, values))
    position = torch.full((2, 1), PROMPT, device=model.device)
    return [model(inputs_embeds=embeddings, position_ids=position, shared_kv_states=cache).logits]


# For the families that `generate` cannot drive in that way.
DRIVERS = {
    "BltForCausalLM": uncached_logits,
    "Gemma4AssistantForCausalLM": drafted_logits,
    "Gemma4UnifiedAssistantForCausalLM": drafted_logits,
    "MusicgenForCausalLM": stepped_logits,
    "MusicgenMelodyForCausalLM": stepped_logits,
}
MUST_DECODE = {"Gemma4ForCausalLM", "MiniMaxM3VLForCausalLM", "GPT2LMHeadModel", "Qwen3NextForCausalLM"}
MUST_DECODE_EVERY_STEP = {
    "GptOssForCausalLM",
    "Qwen3_5ForCausalLM",
    "MiMoV2FlashForCausalLM",
    "Llama4ForCausalLM",
}


@torch.no_grad()
def logits_of(model: Any) -> Tensor:
    torch.manual_seed(1)
    parts = DRIVERS.get(type(model).__name__, generated_logits)(model)
    return torch.cat([part.flatten(0, -2) for part in parts]).float()


@pytest.mark.parametrize("name", CLASS_NAMES)
def test_a_family_gives_the_stock_logits(device: str, name: str, monkeypatch: Any) -> None:
    monkeypatch.setenv("MLA_REQUIRE", "1")
    kind = getattr(transformers, name)
    if not kind._can_set_attn_implementation():
        with torch.device("meta"):
            model = kind._from_config(kind.config_class(is_decoder=True))
        with pytest.raises(UnsupportedError, match="does not use the attention interface"):
            attach(model)
        return
    if name == "Gemma3nForConditionalGeneration":
        pytest.importorskip("timm", reason="its vision tower needs timm; Gemma3nForCausalLM is its decoder")
    model = small_model(kind, device)
    for stock in ("eager", "sdpa") if kind._supports_sdpa else ("eager",):
        model.set_attn_implementation(stock)
        expected = logits_of(model)
        hook = attach(model)
        errors = (logits_of(model) - expected).norm(dim=-1) / expected.norm(dim=-1)
        assert errors.max() < 0.01, stock
        assert hook.calls > 0 or name not in MUST_DECODE, hook.passed
        if name in MUST_DECODE_EVERY_STEP:
            assert hook.calls > 0
            assert set(hook.passed) <= {"prefill"}


@torch.no_grad()
@pytest.mark.parametrize("padding", [0, 27])
def test_lists_of_blocks_run_unless_they_name_padding(device: str, padding: int) -> None:
    if not hasattr(transformers, "MiniMaxM3VLForCausalLM"):
        pytest.skip("this release has no MiniMax M3")
    model = small_model(transformers.MiniMaxM3VLForCausalLM, device)
    tokens = torch.randint(3, VOCABULARY, (2, 30), device=device)
    mask = torch.ones_like(tokens)
    mask[0, :padding] = 0

    def last_logits() -> Tensor:
        cache = model(tokens[:, :-2], attention_mask=mask[:, :-2], use_cache=True).past_key_values
        return model(tokens[:, -2:], attention_mask=mask, past_key_values=cache).logits.float()

    expected, hook = last_logits(), attach(model)
    assert ((last_logits() - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 0.01
    assert any(geometry.index_block for geometry in hook.routes) == (padding == 0), hook.passed


def test_the_families_that_must_decode_exist() -> None:
    assert set(CLASS_NAMES) >= MUST_DECODE | MUST_DECODE_EVERY_STEP
