"""FlashMLA's dense decoding, from its own package or from vLLM's copy. Only the copy reads an fp8 cache."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._operands import Result
from mla_tune.providers._packages import require

TUNE: dict[str, dict[str, list[int]]] = {"flashmla_dense": {}, "flashmla_fast": {}}

PAGE_SIZE = 64
VLLM_COPY = "vllm.v1.attention.ops.flashmla"


def _package(*modules: str, remedy: str) -> Any:
    package = _packages.load(*modules, remedy=remedy)
    if _packages.is_from_vllm(package):
        require(*package.is_flashmla_dense_supported())
    return package


def _dense_package() -> Any:
    return _package("flash_mla", VLLM_COPY, remedy="pip install vllm, which has a copy, or build FlashMLA")


def version(device: torch.device) -> str:
    require(_packages.nvidia_generation(device) == 9, "needs a Hopper GPU")
    package = _dense_package()
    versions = [] if _packages.is_from_vllm(package) else [_packages.version_of(package, "flash_mla")]
    if _packages.is_installed("vllm"):
        versions.append(f"vLLM {_packages.vllm_version()}")
    return ", ".join(versions)


class _Scheduled(Kernel):
    """A schedule names the pages that each block reads, so it must follow the lengths."""

    assumes: ClassVar[tuple[str, ...]] = ("replan",)

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        _operands.require_deepseek_dims(shape.geometry)
        _operands.require_matching_types(shape.geometry)
        require(shape.geometry.page_size == PAGE_SIZE, f"needs pages of {PAGE_SIZE}")
        self._rows = shape.q_len * shape.geometry.heads
        self._schedule: tuple[Tensor, ...] = ()

    def _keep(self, *schedule: Tensor) -> None:
        self._schedule = self._schedule or schedule
        for kept, new in zip(self._schedule, schedule, strict=True):
            kept.copy_(new)

    def _attend(
        self, function: Any, q: Tensor, sequences: Sequences, layer: Layer, *plan: Any, **scales: Tensor
    ) -> Result:
        out, lse = function(
            torch.unflatten(q, 0, (self.shape.batch, self.shape.q_len)),
            _operands.keys_and_values(self.shape.geometry, layer)[0],
            sequences.block_table,
            sequences.kv_lens,
            self.shape.geometry.v_dim,
            *plan,
            softmax_scale=layer.sm_scale,
            causal=self.shape.q_len > 1,
            **scales,
        )
        rows: Tensor = out.flatten(0, 1)
        if not layer.wants_lse:
            return rows
        return rows, _operands.without_empty_rows(lse.mT.flatten(0, 1), sequences)


class flashmla_dense(_Scheduled):
    features = "mla q_bf16 q_fp16 bf16 fp16"

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._flashmla = _dense_package()
        self._metadata: tuple[Any, Tensor | None] | None = None

    def plan(self, sequences: Sequences) -> None:
        metadata, splits = self._flashmla.get_mla_metadata(sequences.kv_lens, self._rows, 1)
        if splits is None:
            self._fill(metadata, sequences)
            self._keep(metadata.tile_scheduler_metadata, metadata.num_splits)
        else:  # FlashMLA before 2026 returns the schedule itself.
            self._keep(metadata, splits)
        self._metadata = self._metadata or (metadata, splits)

    def _fill(self, metadata: Any, sequences: Sequences) -> None:
        """It makes a schedule only within a first call, so this is one, on a single page of zeros."""
        geometry, device = self.shape.geometry, self.shape.device
        dtype = _operands.q_dtype(geometry)
        tokens = self.shape.batch * self.shape.q_len
        q = torch.zeros(tokens, geometry.heads, geometry.qk_dim, dtype=dtype, device=device)
        layer = Layer(q, q.new_zeros(1, PAGE_SIZE, geometry.qk_dim), None, None, None, 1.0, False)
        on_one_page = sequences._replace(block_table=torch.zeros_like(sequences.block_table))
        self._attend(self._flashmla.flash_mla_with_kvcache, q, on_one_page, layer, metadata, None)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        assert self._metadata is not None, "plan comes first"
        return self._attend(self._flashmla.flash_mla_with_kvcache, layer.q, sequences, layer, *self._metadata)


class flashmla_fast(_Scheduled):
    features = "mla q_bf16 fp8"
    precision = "fast"
    assumes = ("replan", "padding")  # An empty sequence's rows may be NaN.

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._flashmla = _package(VLLM_COPY, remedy="only vLLM's copy reads fp8, so pip install vllm")
        self._one = torch.ones(1, dtype=torch.float32, device=shape.device)

    def plan(self, sequences: Sequences) -> None:
        self._keep(*self._flashmla.get_mla_metadata_dense_fp8(sequences.kv_lens, self._rows, 1))

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        return self._attend(
            self._flashmla.flash_mla_with_kvcache_fp8,
            layer.q.to(torch.float8_e4m3fn),
            sequences,
            layer,
            *self._schedule,
            descale_q=self._one,
            descale_k=_operands.cache_scales(layer, self._one)[0],
        )
