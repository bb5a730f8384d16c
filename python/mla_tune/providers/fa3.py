"""FlashAttention 3 on a paged cache, from its own package or from vLLM's copy."""

from typing import Any

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._operands import Result, Scores
from mla_tune.providers._packages import require

# 0 is its heuristic. The others are bounds: its scheduler splits each sequence by its length.
# `pack_gqa` is no knob, since on these pages it packs a group's heads into one tile whatever it is told.
SPLITS = [0, 1, 4, 32]
# With more rows of Q for a KV head, it may load whole tiles, and with them whatever unused slots hold.
TILE_ROWS = 64

TUNE: dict[str, dict[str, list[int]]] = {
    "fa3_mla": {"num_splits": SPLITS},
    "fa3_mla_wide": {"num_splits": SPLITS},
    "fa3_gqa": {"num_splits": SPLITS},
    "fa3_gqa_fast": {"num_splits": SPLITS},
    "fa3_sinks": {"num_splits": SPLITS},
    "fa3_sinks_fast": {"num_splits": SPLITS},
}


def _package() -> Any:
    package = _packages.load(
        "flash_attn_interface",
        "vllm.vllm_flash_attn",
        remedy="pip install vllm, which has a copy, or build the folder hopper of FlashAttention",
    )
    if _packages.is_from_vllm(package):
        require(package.is_fa_version_supported(3), package.fa_version_unsupported_reason(3))
    return package


def version(device: torch.device) -> str:
    require(_packages.nvidia_generation(device) == 9, "needs a Hopper GPU")
    package = _package()
    if _packages.is_from_vllm(package):
        return f"vLLM {_packages.vllm_version()}"
    return _packages.version_of(package, "flash_attn_3")


class _Fa3(Kernel):
    """Its schedule holds only counts of splits, so one for earlier lengths is slower and still right."""

    def __init__(self, shape: Shape, key_dim: int, num_splits: int) -> None:
        super().__init__(shape)
        geometry = shape.geometry
        _operands.require_matching_types(geometry)
        self._fa3 = _package()
        self._key_dim = key_dim
        self._scores = Scores.of(geometry)
        self._query_offsets = _operands.query_offsets(shape, shape.device)
        self._options: dict[str, Any] = {
            "causal": True,
            "window_size": (self._scores.window_left, 0 if geometry.window else -1),
            "num_splits": num_splits,
        }
        self._schedules: dict[int, Tensor] = {}  # by the table's width, on which a schedule's layout depends

    def _longest(self, sequences: Sequences) -> int:
        # Not the hint: FA3 drops a window that this number says is never filled.
        return int(sequences.block_table.shape[1] * self.shape.geometry.page_size)

    def plan(self, sequences: Sequences) -> None:
        geometry, longest = self.shape.geometry, self._longest(sequences)
        schedule = self._fa3.get_scheduler_metadata(
            self.shape.batch,
            self.shape.q_len,
            longest,
            geometry.heads,
            geometry.kv_heads,
            self._key_dim,
            sequences.kv_lens,
            qkv_dtype=_operands.cache_dtype(geometry),
            headdim_v=geometry.v_dim,
            cu_seqlens_q=self._query_offsets,
            page_size=geometry.page_size,
            has_softcap=self._scores.logit_cap > 0,
            **self._options,
        )
        self._schedules.setdefault(longest, schedule).copy_(schedule)

    def _more_options(self, _layer: Layer) -> dict[str, Any]:
        return {}

    def _attend(
        self, sequences: Sequences, layer: Layer, *qkv: Tensor, q_v: Tensor | None = None, **scales: Tensor
    ) -> Result:
        longest = self._longest(sequences)
        options = self._options | scales | self._more_options(layer)
        options |= {
            "cu_seqlens_q": self._query_offsets,
            "max_seqlen_q": self.shape.q_len,
            "softmax_scale": layer.sm_scale,
            "softcap": self._scores.logit_cap,
            "scheduler_metadata": self._schedules[longest],
            "return_softmax_lse": True,  # It writes one in any case.
        }
        out: Tensor
        if _packages.is_from_vllm(self._fa3):
            out, lse = self._fa3.flash_attn_varlen_func(
                *qkv,
                q_v=q_v,
                out=layer.out,
                max_seqlen_k=longest,
                seqused_k=sequences.kv_lens,
                block_table=sequences.block_table,
                fa_version=3,
                **options,
            )
        else:
            out, lse, *_ = self._fa3.flash_attn_with_kvcache(
                *qkv, qv=q_v, cache_seqlens=sequences.kv_lens, page_table=sequences.block_table, **options
            )
        return (out, _operands.without_empty_rows(lse.T, sequences)) if layer.wants_lse else out


class fa3_mla(_Fa3):
    """The rotary columns are its Q and K. It adds the product of the other columns of Q, `q_v`, with V."""

    features = "mla q_bf16 q_fp16 bf16 fp16"

    def __init__(self, shape: Shape, num_splits: int = 0) -> None:
        geometry = shape.geometry
        _operands.require_deepseek_dims(geometry)
        is_wide = shape.q_len * geometry.heads > TILE_ROWS
        require(
            is_wide == ("padding" in self.assumes),
            f"only fa3_mla_wide serves more than {TILE_ROWS} rows of Q, and no fewer",
        )
        super().__init__(shape, geometry.qk_dim - geometry.v_dim, num_splits)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        keys, values = _operands.keys_and_values(self.shape.geometry, layer)
        v_dim = values.shape[-1]
        return self._attend(
            sequences, layer, layer.q[..., v_dim:], keys[..., v_dim:], values, q_v=layer.q[..., :v_dim]
        )


class fa3_mla_wide(fa3_mla):
    assumes = ("padding",)


class fa3_gqa(_Fa3):
    features = f"gqa q_bf16 q_fp16 bf16 fp16 {Scores.FEATURES}"

    def __init__(self, shape: Shape, num_splits: int = 0) -> None:
        geometry = shape.geometry
        require(
            geometry.qk_dim == geometry.v_dim <= 256 or (geometry.qk_dim, geometry.v_dim) == (192, 128),
            "needs one head_dim of at most 256, or 192/128",
        )
        rows = shape.q_len * geometry.heads // geometry.kv_heads
        require(
            rows <= TILE_ROWS or geometry.page_size <= 64,
            f"needs pages of at most 64 for more than {TILE_ROWS} rows of Q",
        )
        super().__init__(shape, geometry.qk_dim, num_splits)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        return self._attend(sequences, layer, layer.q, *_operands.keys_and_values(self.shape.geometry, layer))


class fa3_gqa_fast(fa3_gqa):
    features = f"gqa q_bf16 fp8 {Scores.FEATURES}"
    precision = "fast"

    def __init__(self, shape: Shape, num_splits: int = 0) -> None:
        super().__init__(shape, num_splits)
        self._one = torch.ones(1, dtype=torch.float32, device=shape.device)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        keys, values = _operands.keys_and_values(self.shape.geometry, layer)
        key_scale, value_scale = (
            scale.expand(self.shape.batch, keys.shape[2])
            for scale in _operands.cache_scales(layer, self._one)
        )
        q = layer.q.to(keys.dtype)
        return self._attend(sequences, layer, q, keys, values, k_descale=key_scale, v_descale=value_scale)


def _in_bf16(sinks: Tensor) -> Tensor | None:
    narrow = sinks.bfloat16()
    return narrow if torch.equal(narrow.float(), sinks) else None


class fa3_sinks(fa3_gqa):
    """vLLM's copy takes bf16 sinks where K and V have one dim. Otherwise more kernels scale the output."""

    features = f"gqa q_bf16 bf16 sinks {Scores.FEATURES}"
    assumes = ("fixed_scales",)

    def __init__(self, shape: Shape, num_splits: int = 0) -> None:
        require(shape.geometry.sinks, "is for layers with sinks")
        super().__init__(shape, num_splits)
        self._narrowed = _operands.Fixed(_in_bf16)

    def _more_options(self, layer: Layer) -> dict[str, Any]:
        return {} if layer.sinks is None else {"s_aux": layer.sinks}

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        assert layer.sinks is not None
        # Given sinks, it adds them into its log-sum-exp.
        has_one_dim = self.shape.geometry.qk_dim == self.shape.geometry.v_dim
        is_offered = _packages.is_from_vllm(self._fa3) and has_one_dim and not layer.wants_lse
        if is_offered and (narrow := self._narrowed(layer.sinks)) is not None:
            return super().run(sequences, layer._replace(sinks=narrow))
        out, lse = super().run(sequences, layer._replace(sinks=None, wants_lse=True))
        out *= (lse - layer.sinks).sigmoid_().nan_to_num_()[..., None]
        return (out, lse) if layer.wants_lse else out


class fa3_sinks_fast(fa3_sinks, fa3_gqa_fast):
    features = f"gqa q_bf16 fp8 sinks {Scores.FEATURES}"
