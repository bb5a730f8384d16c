"""FlashMLA's decoding, from its own package or from vLLM's copy. Only the copy reads a dense fp8 cache."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from mla_tune import _streams
from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._operands import Result
from mla_tune.providers._packages import require

TUNE: dict[str, dict[str, list[int]]] = {
    "flashmla_dense": {},
    "flashmla_fast": {},
    "flashmla_sparse": {},
    "flashmla_sparse_fast": {},
}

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


class flashmla_sparse(Kernel):
    """Each new token is a sequence to it, since its lengths of lists are by sequence."""

    features = "mla q_bf16 fp8_dsv4 topk window compress sinks q_len_16"
    assumes = ("replan", "fixed_scales")  # A schedule follows the lists' lengths.
    TILE = 64  # of heads, and of a list's entries

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        geometry = shape.geometry
        require(geometry.heads <= 2 * self.TILE, f"needs at most {2 * self.TILE} heads")
        self._takes_lens = geometry.kv_format == "fp8_dsv4"
        self._flashmla = _dense_package()
        rows = (shape.batch * shape.q_len, 1, self._whole_tiles(geometry.heads), geometry.qk_dim)
        self._padded_q = torch.zeros(rows, dtype=torch.bfloat16, device=shape.device)
        self._schedules: dict[object, Any] = {}
        self._read_sinks = _operands.Fixed(self._padded_sinks)

    def plan(self, _sequences: Sequences) -> None:
        """It makes a schedule within a step's first call. A graph then holds that work too."""
        self._schedules.clear()

    def run(self, _sequences: Sequences, layer: Layer) -> Result:
        geometry, q = self.shape.geometry, layer.q[:, None]
        if q.shape != self._padded_q.shape:
            self._padded_q[:, :, : geometry.heads] = q
            q = self._padded_q
        lists: dict[str, Tensor | None] = {}
        lists["indices"], lists["topk_length"] = self._lists(layer.indices, layer.index_lens)
        if layer.cache2 is not None:
            lists["extra_indices_in_kvcache"], lists["extra_topk_length"] = self._lists(
                layer.indices2, layer.index_lens2
            )
        lens = (None if lens is None else lens.data_ptr() for lens in (layer.index_lens, layer.index_lens2))
        shapes = (getattr(tensor, "shape", None) for tensor in lists.values())
        key = (_streams.capture_of(self.shape.device), *lens, *shapes)
        if key not in self._schedules:
            self._schedules[key] = self._flashmla.get_mla_metadata()[0]
        out, lse = self._flashmla.flash_mla_with_kvcache(
            q,
            layer.cache.unsqueeze(2),
            None,
            None,
            geometry.v_dim,
            self._schedules[key],
            softmax_scale=layer.sm_scale,
            is_fp8_kvcache=True,
            attn_sink=layer.sinks
            if layer.sinks is None or q is not self._padded_q
            else self._read_sinks(layer.sinks),
            extra_k_cache=None if layer.cache2 is None else layer.cache2.unsqueeze(2),
            **lists,
        )
        rows: Tensor = out[:, 0, : geometry.heads]
        if not layer.wants_lse:
            return rows
        return rows, lse[:, : geometry.heads, 0].nan_to_num(
            nan=torch.nan, posinf=-torch.inf, neginf=-torch.inf
        )

    def _whole_tiles(self, count: int) -> int:
        return max(count + -count % self.TILE, self.TILE)

    def _padded_sinks(self, sinks: Tensor) -> Tensor:
        return torch.nn.functional.pad(sinks, (0, self._padded_q.shape[2] - len(sinks)))

    def _lists(self, indices: Tensor | None, lens: Tensor | None) -> tuple[Tensor, Tensor | None]:
        assert indices is not None
        kept = lens if self._takes_lens else None
        width = self._whole_tiles(indices.shape[1])
        return _operands.fixed_width(indices, lens if kept is None else None, width)[:, None], kept


class flashmla_sparse_fast(flashmla_sparse):
    """It rounds the scales and the scaled keys to bf16, which is exact only for powers of two."""

    features = "mla q_bf16 fp8_dsv32 topk sinks q_len_16"
    precision = "fast"
