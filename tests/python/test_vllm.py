"""The plugin on vLLM's own registry, backends and metadata. The caches are filled by hand."""

import dataclasses
import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from torch import Tensor

from any_length import any_length_table
from mla_tune import MlaError
from mla_tune.engines import vllm as plugin
from reference import SM_SCALE, Results, attend, attend_gqa, normal, offsets, paged

FP8 = torch.float8_e4m3fn
STOCK = "the stock path's result"


def test_without_a_table_it_loads_nothing() -> None:
    script = """
import os, sys
os.environ.pop("MLA_TABLE", None)
sys.modules["torch"] = sys.modules["vllm"] = None
import mla_tune.engines.vllm
mla_tune.engines.vllm.register()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.fixture
def backends(table: Path, monkeypatch: Any) -> Iterator[Any]:
    """vLLM's registry, before the plugin is loaded."""
    registry = pytest.importorskip("vllm.v1.attention.backends.registry", reason="vLLM is not installed")
    from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config

    monkeypatch.setenv("MLA_TABLE", str(table))
    monkeypatch.setenv("MLA_REQUIRE", "1")
    with set_current_vllm_config(VllmConfig(device_config=DeviceConfig(device="cpu"))):
        yield registry.AttentionBackendEnum
    plugin.hook = None
    for name in plugin.BACKENDS:
        registry.AttentionBackendEnum[name].clear_override()
        vars(plugin).pop(name, None)


def impl_of(backends: Any, name: str, monkeypatch: Any, stand_in: bool = True, **options: Any) -> Any:
    """The stock kernels need a GPU. So constructors are told of one, and a stand-in takes the calls."""
    from vllm.platforms import current_platform
    from vllm.v1.attention.backends import fa_utils

    for function in {"flash_attn_varlen_func", "get_scheduler_metadata"} - set(vars(fa_utils)):
        monkeypatch.setattr(fa_utils, function, None, raising=False)
    plugin.register()
    backend = backends[name].get_class()
    stock = backend.__base__.get_impl_cls()
    monkeypatch.setattr(type(current_platform), "num_compute_units", lambda *_: 1)
    for check, answer in (("is_flashmla_dense_supported", (True, "")), ("flash_attn_supports_mla", True)):
        monkeypatch.setattr(sys.modules[stock.__module__], check, lambda yes=answer: yes, raising=False)
    if stand_in:
        monkeypatch.setattr(stock, "forward_mqa" if backend.is_mla() else "forward", lambda *_: STOCK)
    defaults = {
        "alibi_slopes": None,
        "sliding_window": None,
        "kv_cache_dtype": "auto",
        "logits_soft_cap": None,
    }
    return backend.get_impl_cls()(**(defaults | options))


def filled(kind: Any, **given: Any) -> Any:
    """One of vLLM's dataclasses, with None in the fields that only its kernels read."""
    required = [field.name for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]
    return kind(**(dict.fromkeys(required) | given))


def layer_on(device: str) -> Any:
    scales = {
        name: torch.tensor(scale, device=device)
        for name, scale in (("_q_scale", 0.5), ("_k_scale", 0.25), ("_v_scale", 2.0))
    }
    return SimpleNamespace(**scales, _q_scale_float=0.5)


def assert_close(out: Tensor, expected: Results) -> None:
    assert ((out.cpu() - expected[0]).norm(dim=-1) <= 0.01 * expected[0].norm(dim=-1)).all()


class GqaStep:
    """Three sequences and one of padding, as under a CUDA graph."""

    def __init__(
        self, device: str, name: str, q_lens: list[int], dtype: torch.dtype = torch.bfloat16
    ) -> None:
        from vllm.v1.attention.backends.flash_attn import FlashAttentionMetadata
        from vllm.v1.attention.backends.triton_attn import TritonAttentionMetadata

        self.q_lens = [*q_lens, 0]
        self.data = paged(device, [100, 17, 40, 0], 16, (2, 256))
        self.pool = self.data.cache.to(dtype).transpose(1, 2)
        self.query = normal(device, sum(q_lens) + 2, 6, 128, dtype=dtype)
        self.output = torch.zeros_like(self.query)
        self.layer = layer_on(device)
        self.metadata = filled(
            FlashAttentionMetadata if name == "FLASH_ATTN" else TritonAttentionMetadata,
            num_actual_tokens=sum(q_lens),
            max_query_len=max(q_lens),
            query_start_loc=offsets(device, self.q_lens),
            max_seq_len=100,
            seq_lens=self.data.kv_lens,
            block_table=self.data.block_table.clamp(min=0),
            causal=True,
        )

    def forward(self, impl: Any) -> Any:
        return impl.forward(self.layer, self.query, None, None, self.pool, self.metadata, output=self.output)

    def check(self, q: Tensor, k_scale: float = 1, v_scale: float = 1, **options: Any) -> None:
        k, v = self.pool.float().transpose(1, 2).chunk(2, dim=-1)
        data = self.data._replace(cache=k * k_scale)
        assert_close(self.output[:-2], attend_gqa(q[:-2], data, v * v_scale, self.q_lens, 0.1, **options))
        assert not self.output[-2:].any()


GQA = {"num_heads": 6, "head_size": 128, "scale": 0.1, "num_kv_heads": 2}


@pytest.mark.parametrize("name", ["FLASH_ATTN", "TRITON_ATTN"])
@pytest.mark.parametrize("q_lens", [[1, 1, 1], [8, 2, 5]])
def test_gqa_decode_and_verify(
    backends: Any, monkeypatch: Any, device: str, name: str, q_lens: list[int]
) -> None:
    impl = impl_of(backends, name, monkeypatch, **GQA, sliding_window=20, logits_soft_cap=2.0)
    step = GqaStep(device, name, q_lens)
    for _ in range(2):  # Draft models lengthen the sequences in place.
        assert step.forward(impl) is step.output
        step.check(step.query, window=20, soft_cap=2)
        step.metadata.seq_lens[:3] += 3
    assert plugin.hook.calls == 2


def test_gqa_agrees_with_vllms_own_triton_kernels(backends: Any, monkeypatch: Any, device: str) -> None:
    """They write the cache too, so this holds our reading of its layout and of the window to vLLM's."""
    if device == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("on a CPU, vLLM's kernels need TRITON_INTERPRET=1 and an empty CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    impl = impl_of(backends, "TRITON_ATTN", monkeypatch, False, **GQA, sliding_window=20, logits_soft_cap=2.0)
    step = GqaStep(device, "TRITON_ATTN", [4, 1, 2], torch.float16)
    slots = torch.arange(len(step.pool) * 16, device=device)
    impl.do_kv_cache_update(
        step.layer, *normal(device, 2, len(slots), 2, 128, dtype=torch.float16), step.pool, slots
    )
    ours = step.forward(impl).clone()
    step.output.zero_()
    monkeypatch.setattr(plugin.hook, "error", MlaError("so that the stock path runs"))
    theirs = step.forward(impl).cpu().float()
    assert (plugin.hook.calls, plugin.hook.passed.total()) == (1, 1)
    assert_close(ours, (theirs, theirs))


def test_gqa_on_an_fp8_cache_with_a_rounded_query(backends: Any, monkeypatch: Any, device: str) -> None:
    impl = impl_of(backends, "TRITON_ATTN", monkeypatch, **GQA, kv_cache_dtype="fp8")
    step = GqaStep(device, "TRITON_ATTN", [1, 2, 1])
    step.query, codes = (4 * step.query).to(FP8), step.pool.to(FP8)
    step.pool = codes.view(torch.uint8)
    step.forward(impl)
    step.pool = codes
    step.check(step.query.float() * 0.5, 0.25, 2.0)


@pytest.mark.parametrize(
    ("options", "changes", "reason"),
    [
        ({}, {"max_query_len": 9}, "prefill"),
        ({}, {"causal": False}, "not causal"),
        ({}, {"rswa_prefix_lens": torch.ones(4)}, "a special mask"),
        ({"alibi_slopes": [1.0] * 6}, {}, "ALiBi"),
        ({"sinks": torch.zeros(6)}, {}, "attention sinks"),
        ({"attn_type": "encoder_decoder"}, {}, "not a decoder's own"),
        ({"kv_cache_dtype": "fp8_e5m2"}, {}, "a cache of fp8_e5m2"),
        ({"head_size": 64}, {}, "a cache that is not"),
    ],
)
def test_other_calls_pass_on(
    backends: Any, monkeypatch: Any, device: str, options: Any, changes: Any, reason: str
) -> None:
    impl = impl_of(backends, "TRITON_ATTN", monkeypatch, **(GQA | options))
    step = GqaStep(device, "TRITON_ATTN", [1, 1, 1])
    step.metadata = dataclasses.replace(step.metadata, **changes)
    assert step.forward(impl) is STOCK
    [said] = plugin.hook.passed
    assert reason in said


@pytest.mark.parametrize("name", ["TRITON_MLA", "FLASHMLA", "FLASH_ATTN_MLA"])
@pytest.mark.parametrize("q_len", [1, 3])
def test_mla_decode(
    backends: Any, monkeypatch: Any, tmp_path_factory: Any, device: str, name: str, q_len: int
) -> None:
    from vllm.model_executor.layers.attention.mla_attention import MLACommonDecodeMetadata, MLACommonMetadata

    monkeypatch.setenv("MLA_TABLE", str(any_length_table(device, tmp_path_factory.getbasetemp())))
    dims = {
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "qk_head_dim": 192,
        "v_head_dim": 128,
    }
    unused = dict.fromkeys(["q_lora_rank", "kv_b_proj", "kv_sharing_target_layer_name"])
    shape = {"num_heads": 16, "head_size": 576, "scale": SM_SCALE, "num_kv_heads": 1, "attn_type": "decoder"}
    impl = impl_of(backends, name, monkeypatch, **shape, **dims, **unused)
    data, q = paged(device, [70, 300]), normal(device, 2 * q_len, 16, 576)
    decode = MLACommonDecodeMetadata(data.block_table.clamp(min=0), data.kv_lens, None)
    q_lens = [q_len, q_len]
    if name == "FLASH_ATTN_MLA":
        from vllm.v1.attention.backends.mla.flashattn_mla import FlashAttnMLADecodeMetadata

        q_lens = [1, 2 * q_len - 1]
        decode = FlashAttnMLADecodeMetadata(*vars(decode).values(), offsets(device, q_lens), q_lens[1], 300)
    latent = q[..., :512].transpose(0, 1).contiguous().transpose(0, 1)  # as vLLM's batched GEMM leaves it
    out, _ = impl.forward_mqa(
        (latent, q[..., 512:]), data.cache, filled(MLACommonMetadata, decode=decode), layer_on(device)
    )
    assert_close(out, attend(q, data, q_lens))
    [route] = plugin.hook.routes.values()
    assert q_len > 1 or route.match != "fallback"


def test_vllm_finds_the_plugin_by_its_entry_point(backends: Any, monkeypatch: Any) -> None:
    import tomllib
    import vllm.plugins

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    points = importlib.metadata.EntryPoints(
        importlib.metadata.EntryPoint(name, value, group)
        for group, named in project["entry-points"].items()
        for name, value in named.items()
    )
    monkeypatch.setattr(importlib.metadata, "entry_points", points.select)
    monkeypatch.setattr(vllm.plugins, "plugins_loaded", False)
    vllm.plugins.load_general_plugins()
    backend = backends.TRITON_ATTN.get_class()
    assert backend.full_cls_name() == (plugin.__name__, "TRITON_ATTN")
    assert backend.get_name() == "TRITON_ATTN"


@pytest.mark.parametrize(
    ("release", "path", "cause"), [("0.36.0", None, "not 0.36.0"), (None, "absent", "absent")]
)
def test_it_stays_off_where_it_cannot_start(
    backends: Any, monkeypatch: Any, release: Any, path: Any, cause: str
) -> None:
    if release:
        monkeypatch.setattr("vllm.__version__", release)
    if path:
        monkeypatch.setenv("MLA_TABLE", path)
    with pytest.raises(MlaError, match=cause):
        plugin.register()
    monkeypatch.delenv("MLA_REQUIRE")
    plugin.register()
    assert not any(backend.is_overridden() for backend in backends)
