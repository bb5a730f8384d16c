"""AITER's persistent MLA decode for AMD GPUs. It follows AITER's source, and has never run on one."""

from typing import Any

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._operands import PageLists, Result
from mla_tune.providers._packages import require

# The most parts into which a sequence is split; 0 sets no bound.
TUNE: dict[str, dict[str, list[int]]] = {
    "aiter_mla": {"max_splits": [0, 4, 32]},
    "aiter_mla_fast": {"max_splits": [0, 4, 32]},
}

FP8_FORMATS = {"gfx942": "fp8_fnuz", "gfx950": "fp8"}
# In the order in which get_mla_metadata_info_v1 gives their sizes, and named as mla_decode_fwd takes them.
SCHEDULE = (
    "work_meta_data",
    "work_indptr",
    "work_info_set",
    "reduce_indptr",
    "reduce_final_map",
    "reduce_partial_map",
)


def _package() -> Any:
    return _packages.load("aiter", remedy="build AITER, or use a ROCm image that has it")


def version(device: torch.device) -> str:
    require(_packages.amd_architecture(device) in FP8_FORMATS, "needs an AMD GPU, gfx942 or gfx950")
    return _packages.version_of(_package(), "amd-aiter")


class aiter_mla(Kernel):
    """Most of its kernels read pages of one token, so a plan lists every token's slot."""

    features = "mla q_bf16 bf16"
    assumes = ("replan", "padding", "no_lse")  # On gfx942, most of them cannot write a log-sum-exp.

    def __init__(self, shape: Shape, max_splits: int = 0) -> None:
        super().__init__(shape)
        geometry, device = shape.geometry, shape.device
        _operands.require_deepseek_dims(geometry)
        require(geometry.heads in (16, 32, 64, 128), "needs 16, 32, 64 or 128 heads")
        require(shape.q_len <= 4, "needs a q_len of at most 4")
        if _operands.is_fp8(geometry):
            own_format = FP8_FORMATS[_packages.amd_architecture(device)]
            require(geometry.kv_format == own_format, f"reads only {own_format} on this GPU")
        self._aiter = _package()
        self._dtype = _operands.cache_dtype(geometry)
        self._max_splits = max_splits or -1
        self._blocks = self._aiter.get_mla_decode_fwd_max_splits(
            geometry.heads, shape.q_len, self._dtype, self._dtype
        )
        sizes = self._aiter.get_mla_metadata_info_v1(
            shape.batch,
            shape.q_len,
            geometry.heads,
            self._dtype,
            self._dtype,
            is_sparse=False,
            max_split_per_batch=self._max_splits,
        )
        self._schedule = {
            name: torch.empty(size, dtype=dtype, device=device)
            for name, (size, dtype) in zip(SCHEDULE, sizes, strict=True)
        }
        self._query_offsets = _operands.query_offsets(shape, device)
        self._token_offsets = torch.zeros_like(self._query_offsets)
        self._last_page_lens = torch.ones_like(self._query_offsets[1:])
        self._slots: dict[int, Tensor] = {}  # by the table's width
        self._one = torch.ones(1, dtype=torch.float32, device=device)

    def plan(self, sequences: Sequences) -> None:
        geometry, q_len, table = self.shape.geometry, self.shape.q_len, sequences.block_table
        kv_lens = sequences.kv_lens.clamp(min=q_len)  # An empty sequence reads its padding.
        pages = table[:, : -(-int(kv_lens.max()) // geometry.page_size), None]
        slots = pages * geometry.page_size + torch.arange(
            geometry.page_size, dtype=torch.int32, device=table.device
        )
        tokens = PageLists.of(sequences._replace(kv_lens=kv_lens, block_table=slots.flatten(1)), page_size=1)
        if table.shape[1] not in self._slots:
            self._slots[table.shape[1]] = table.new_zeros(table.numel() * geometry.page_size)
        self._slots[table.shape[1]][: len(tokens.pages)] = tokens.pages
        self._token_offsets.copy_(tokens.offsets)
        schedule = dict(self._schedule)
        self._aiter.get_mla_metadata_v1(
            self._query_offsets,
            self._token_offsets,
            self._last_page_lens,
            num_heads_per_head_k=geometry.heads,
            num_heads_k=1,
            is_causal=True,
            work_metadata_ptrs=schedule.pop("work_meta_data"),
            **schedule,
            page_size=1,
            # Its fp8 kernel for 64 heads is wrong on parts of 16 tokens.
            kv_granularity=32 if geometry.heads == 64 and _operands.is_fp8(geometry) else 16,
            max_seqlen_qo=q_len,
            uni_seqlen_qo=q_len,
            max_split_per_batch=self._max_splits,
            dtype_q=self._dtype,
            dtype_kv=self._dtype,
        )

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        geometry = self.shape.geometry
        require(layer.cache.is_contiguous(), "needs a contiguous cache")
        scales = {}
        if layer.cache_scale is not None:
            scales = {"q_scale": self._one, "kv_scale": layer.cache_scale.view(1)}
        out = layer.q.new_empty((*layer.q.shape[:2], geometry.v_dim))
        self._aiter.mla.mla_decode_fwd(
            layer.q.to(self._dtype).contiguous(),
            layer.cache.view(self._dtype).view(-1, 1, 1, geometry.qk_dim),
            out,
            self._query_offsets,
            self._token_offsets,
            self._slots[sequences.block_table.shape[1]],
            self._last_page_lens,
            self.shape.q_len,
            sm_scale=layer.sm_scale,
            # Its own default. Left out, it may turn to a path whose cached tensors a graph would outlive.
            num_kv_splits=self._blocks,
            **self._schedule,
            **scales,
        )
        return out


class aiter_mla_fast(aiter_mla):
    features = "mla q_bf16 fp8 fp8_fnuz"
    precision = "fast"
