"""vLLM's two-stage Triton decode, which serves its backend TRITON_MLA. It reads GQA too."""

import os
from typing import Any, ClassVar

import torch

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._operands import HostScales, Result, Scores
from mla_tune.providers._packages import require

# 0 is vLLM's rule. Triton compiles each count apart.
TUNE: dict[str, dict[str, list[int]]] = {
    "vllm_triton": {"num_splits": [0, 4, 32]},
    "vllm_triton_fp8": {"num_splits": [0, 4, 32]},
}

HEADS_PER_BLOCK = 16
TOKENS_PER_SPLIT = 512


def _package() -> Any:
    return _packages.load("vllm.v1.attention.ops.triton_decode_attention", remedy="pip install vllm")


def version(device: torch.device) -> str:
    require(device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1", "needs a GPU")
    _package()
    return _packages.vllm_version()


class vllm_triton(Kernel):
    features = f"mla gqa q_bf16 q_fp16 bf16 fp16 {Scores.FEATURES}"
    assumes: ClassVar[tuple[str, ...]] = ("padding",)  # An empty sequence's rows are NaN.

    def __init__(self, shape: Shape, num_splits: int = 0) -> None:
        super().__init__(shape)
        geometry, device = shape.geometry, shape.device
        _operands.require_matching_types(geometry)
        if geometry.op == "mla":
            _operands.require_deepseek_dims(geometry)
        group = geometry.heads // geometry.kv_heads
        require(
            geometry.kv_heads == 1 or group <= HEADS_PER_BLOCK or group % HEADS_PER_BLOCK == 0,
            f"needs at most {HEADS_PER_BLOCK} heads for each KV head, or a multiple of that",
        )
        self._decode = _package().decode_attention_fwd
        self._num_splits = num_splits
        units = torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
        self._most_splits = 2 * units
        self._one = torch.ones(1, dtype=torch.float32, device=device)
        self._later_tokens = torch.arange(shape.q_len - 1, -1, -1, dtype=torch.int32, device=device)

    def _default_splits(self, sequences: Sequences) -> int:
        longest = sequences.max_kv_len or sequences.kv_capacity
        wanted = max(min(longest, self.shape.geometry.window or longest) // TOKENS_PER_SPLIT, 1)
        return min(1 << (wanted - 1).bit_length(), self._most_splits)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        geometry, table, kv_lens = self.shape.geometry, sequences.block_table, sequences.kv_lens
        if self.shape.q_len > 1:  # It has no causal mask, so each new token is a sequence, as in vLLM.
            table = table.repeat_interleave(self.shape.q_len, dim=0)
            kv_lens = (kv_lens[:, None] - self._later_tokens).flatten().clamp_(min=0)
        splits = self._num_splits or self._default_splits(sequences)
        rows = layer.q.shape[:2]
        out = layer.q.new_empty((*rows, geometry.v_dim))
        lse = layer.q.new_empty(rows, dtype=torch.float32)
        partials = lse.new_empty((*rows, splits, geometry.v_dim + 1))
        self._decode(
            layer.q,
            *_operands.keys_and_values(geometry, layer),
            out,
            lse,
            table,
            kv_lens,
            partials,
            splits,
            layer.sm_scale,
            page_size=geometry.page_size,
            logit_cap=Scores.of(geometry).logit_cap,
            k_scale=self._one,
            v_scale=self._one if layer.v_scale is None else layer.v_scale,
            is_mla=geometry.op == "mla",
            sliding_window=geometry.window,
        )
        return (out, lse) if layer.wants_lse else out


class vllm_triton_fp8(vllm_triton):
    """Given K's scale, it would round the scaled keys to 16 bits, which moves the scores too far."""

    features = f"mla gqa q_bf16 q_fp16 fp8 fp8_fnuz {Scores.FEATURES}"
    assumes = ("padding", "fixed_scales")

    def __init__(self, shape: Shape, num_splits: int = 0) -> None:
        kv_format = shape.geometry.kv_format
        if _packages.nvidia_generation(shape.device):
            is_readable = kv_format == "fp8" and torch.cuda.get_device_capability(shape.device) >= (8, 9)
            require(is_readable, f"Triton cannot read {kv_format} on this GPU")
        super().__init__(shape, num_splits)
        self._read_scale = HostScales()

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        key_scale = self._read_scale(layer.cache_scale)
        result = super().run(sequences, layer._replace(sm_scale=layer.sm_scale * key_scale))
        if layer.v_cache is None and key_scale != 1:  # MLA's values are its keys.
            (result[0] if isinstance(result, tuple) else result).mul_(key_scale)
        return result
