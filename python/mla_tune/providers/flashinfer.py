"""FlashInfer's dense and sparse MLA, its GQA wrappers and XQA. It compiles each kernel on first use."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._operands import HostScales, PageLists, Result, Scores
from mla_tune.providers._packages import require

TUNE: dict[str, dict[str, list[int]]] = {
    "flashinfer_mla": {"fa2": [False, True]},
    "flashinfer_mla_fast": {},
    "flashinfer_sparse": {},
    "flashinfer_gqa": {"tensor_cores": [False, True]},
    "flashinfer_xqa": {},
    "flashinfer_xqa_fast": {},
}

HOPPER = 9
WORKSPACE_BYTES = 256 << 20


def _package() -> Any:
    return _packages.load("flashinfer", remedy="pip install flashinfer-python")


def version(device: torch.device) -> str:
    require(_packages.nvidia_generation(device) >= 8, "needs an NVIDIA GPU, Ampere or later")
    package = _package()
    require(
        hasattr(package.mla, "MLAPlanMetadata"),
        f"FlashInfer {package.__version__} is too old; pip install -U flashinfer-python",
    )
    return str(package.__version__)


class _Planned(Kernel):
    """What the wrappers share. In their graph mode, a plan is copied into buffers that stay."""

    assumes: ClassVar[tuple[str, ...]] = ("replan", "fixed_scales")

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        _operands.require_matching_types(shape.geometry)
        self._flashinfer = _package()
        self._workspace = _operands.workspace(shape.device, "flashinfer", WORKSPACE_BYTES)
        self._query_offsets = _operands.query_offsets(shape, "cpu")
        self._read_scale = HostScales()

    def _buffers(self, sequences: Sequences) -> list[Tensor]:
        """For the query offsets, the page offsets, the pages and a number for each sequence."""
        batch = self.shape.batch
        sizes = (batch + 1, batch + 1, sequences.block_table.numel(), batch)
        return [sequences.kv_lens.new_zeros(size) for size in sizes]


class flashinfer_mla(_Planned):
    features = "mla q_bf16 q_fp16 bf16 fp16 fp8"

    def __init__(self, shape: Shape, fa2: bool = False) -> None:
        geometry, on_hopper = shape.geometry, _packages.nvidia_generation(shape.device) == HOPPER
        _operands.require_deepseek_dims(geometry)
        if _operands.is_fp8(geometry):
            require(on_hopper and geometry.q_dtype == "bf16", "reads fp8 only on Hopper, for a bf16 Q")
        require(on_hopper or not fa2, "has a choice of backends only on Hopper")
        # Its plan refuses some lengths where a tile of 64 rows ends within a token's heads.
        rows = shape.q_len * geometry.heads
        tile_rows = 64 if rows <= 64 else 128
        require(
            rows <= tile_rows or tile_rows % geometry.heads == 0, "needs heads that divide its tile of rows"
        )
        super().__init__(shape)
        # Its other backends cannot be planned again under a graph.
        self._backend = "fa3" if on_hopper and not fa2 else "fa2"
        # A plan holds the softmax scale, which only a run tells. So each has a wrapper, for each table width.
        self._wrappers: dict[int, dict[float, Any]] = {}

    def plan(self, sequences: Sequences) -> None:
        self._metadata = self._describe(sequences)
        for sm_scale, wrapper in self._wrappers.setdefault(sequences.block_table.shape[1], {}).items():
            self._plan_wrapper(wrapper, sm_scale)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        # It rounds the cache's scale and the scaled keys to bf16, which moves the output too far. So it gets
        # only a scale whose products with fp8's four bits fit in bf16's eight.
        scale = self._read_scale(layer.cache_scale)
        given, left = (scale, 1.0) if (16 * math.frexp(scale)[0]).is_integer() else (1.0, scale)
        scaled = layer._replace(sm_scale=layer.sm_scale * left)
        out: Tensor
        out, lse = self._attend(sequences, scaled, given, return_lse=True, return_lse_base_on_e=True)
        if left != 1:
            out *= left
        return (out, _operands.without_empty_rows(lse, sequences)) if layer.wants_lse else out

    def _describe(self, sequences: Sequences) -> Any:
        lists = PageLists.of(sequences, self.shape.geometry.page_size)
        return self._flashinfer.mla.MLAPlanMetadata.csr(
            self._query_offsets, lists.offsets, lists.pages, lists.kv_lens
        )

    def _plan_wrapper(self, wrapper: Any, sm_scale: float) -> None:
        geometry, rounds_q = self.shape.geometry, self.precision == "fast"
        wrapper.plan(
            metadata=self._metadata,
            num_heads=geometry.heads,
            head_dim_ckv=geometry.v_dim,
            head_dim_kpe=geometry.qk_dim - geometry.v_dim,
            page_size=geometry.page_size,
            causal=rounds_q or self.shape.q_len > 1,
            sm_scale=sm_scale,
            q_data_type=_operands.cache_dtype(geometry) if rounds_q else _operands.q_dtype(geometry),
            kv_data_type=_operands.cache_dtype(geometry),
            lse_mode="none" if "no_lse" in self.assumes else "basee",
            scale_mode="kv-per-tensor" if _operands.is_fp8(geometry) else "default",
        )

    def _attend(self, sequences: Sequences, layer: Layer, cache_scale: float, **options: Any) -> Any:
        wrappers = self._wrappers[sequences.block_table.shape[1]]
        if layer.sm_scale not in wrappers:
            _operands.require_eager(self.shape.device, "plan for a new sm_scale")
            wrapper = self._flashinfer.mla.BatchMLAPagedAttentionWrapper(
                self._workspace,
                True,
                *self._buffers(sequences),
                backend=self._backend,
                fp8q_backend="specialized" if self.precision == "fast" else "auto",
            )
            self._plan_wrapper(wrapper, layer.sm_scale)
            wrappers[layer.sm_scale] = wrapper
        if layer.cache_scale is not None:
            options["ckv_scale"] = options["kpe_scale"] = cache_scale
        cache = layer.cache.view(_operands.cache_dtype(self.shape.geometry))
        return wrappers[layer.sm_scale].run(query=layer.q, kv_cache=cache, **options)


class flashinfer_mla_fast(flashinfer_mla):
    """Its one Hopper kernel for an fp8 Q. On any other shape it would only widen Q again."""

    features = "mla q_bf16 fp8"
    precision = "fast"
    assumes = ("replan", "fixed_scales", "no_lse", "padding")
    MAX_KV_LEN = 256 << 10

    def __init__(self, shape: Shape) -> None:
        require((shape.geometry.heads, shape.geometry.page_size) == (8, 64), "needs 8 heads and pages of 64")
        require(
            shape.batch <= 128 and shape.q_len <= 6, "needs a batch of at most 128 and a q_len of at most 6"
        )
        super().__init__(shape)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        rounded = layer._replace(q=layer.q.to(torch.float8_e4m3fn, memory_format=torch.contiguous_format))
        out: Tensor = self._attend(sequences, rounded, self._read_scale(layer.cache_scale))
        return out

    def _describe(self, sequences: Sequences) -> Any:
        require(sequences.kv_capacity <= self.MAX_KV_LEN, f"reads at most {self.MAX_KV_LEN} tokens")
        return self._flashinfer.mla.MLAPlanMetadata.dense(
            self._query_offsets.to(self.shape.device),
            sequences.block_table.contiguous(),
            sequences.kv_lens.clamp(min=self.shape.q_len),  # It refuses an empty sequence.
        )


class flashinfer_sparse(Kernel):
    """It has 8 heads. Each further 8 stand as another token, with a copy of the list."""

    features = "mla q_bf16 fp8_dsv32 topk"
    assumes = ("no_lse",)
    HEADS, WIDTH, PAGE_SIZE, MOST_TOKENS = 8, 2048, 64, 64

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        geometry = shape.geometry
        self._copies, others = divmod(geometry.heads, self.HEADS)
        tokens = shape.batch * shape.q_len * self._copies
        require(_packages.nvidia_generation(shape.device) == HOPPER, "needs a Hopper GPU")
        require(geometry.page_size == self.PAGE_SIZE, f"needs pages of {self.PAGE_SIZE}")
        require(others == 0 and tokens <= self.MOST_TOKENS, "needs at most 64 groups of 8 heads in a step")
        self._decode = _package().mla.sparse_mla_decode_sm90
        self._workspace = _operands.workspace(shape.device, "flashinfer", WORKSPACE_BYTES)
        self._unread_lengths = torch.zeros(tokens, dtype=torch.int32, device=shape.device)

    def run(self, _sequences: Sequences, layer: Layer) -> Result:
        indices = _operands.fixed_width(layer.indices, layer.index_lens, self.WIDTH)
        require(indices.shape[1] == self.WIDTH, f"needs lists of at most {self.WIDTH}")
        out: Tensor = self._decode(
            layer.q.reshape(-1, 1, self.HEADS, layer.q.shape[2]).contiguous(),
            layer.cache,
            indices[:, None].expand(-1, self._copies, -1).reshape(-1, 1, self.WIDTH).contiguous(),
            self._unread_lengths,
            self._workspace,
            sm_scale=layer.sm_scale,
            backend="specialized",
        )
        return out.view(*layer.q.shape[:2], -1)


class flashinfer_gqa(_Planned):
    features = f"gqa q_bf16 q_fp16 bf16 fp16 fp8 {Scores.FEATURES}"

    def __init__(self, shape: Shape, tensor_cores: bool = False) -> None:
        geometry = shape.geometry
        require(
            geometry.qk_dim == geometry.v_dim and geometry.qk_dim in (64, 128, 256),
            "needs a head_dim of 64, 128 or 256",
        )
        require(
            tensor_cores
            or (shape.q_len == 1 and geometry.heads // geometry.kv_heads in (1, 2, 3, 4, 6, 8, 16)),
            "without tensor cores, needs a q_len of 1 and 1 to 4, 6, 8 or 16 heads for each KV head",
        )
        super().__init__(shape)
        self._tensor_cores = bool(tensor_cores)
        self._wrappers: dict[int, Any] = {}  # by the table's width

    def _new_wrapper(self, sequences: Sequences) -> Any:
        buffers = self._buffers(sequences)
        if self.shape.q_len == 1:
            return self._flashinfer.BatchDecodeWithPagedKVCacheWrapper(
                self._workspace, "NHD", True, self._tensor_cores, *buffers[1:], backend="fa2"
            )
        # The same kernel. For several tokens, the decode wrapper refuses empty sequences and may turn to XQA.
        return self._flashinfer.BatchPrefillWithPagedKVCacheWrapper(
            self._workspace, "NHD", True, *buffers, backend="fa2"
        )

    def plan(self, sequences: Sequences) -> None:
        geometry, q_len, width = self.shape.geometry, self.shape.q_len, sequences.block_table.shape[1]
        if width not in self._wrappers:
            self._wrappers[width] = self._new_wrapper(sequences)
        lists = PageLists.of(sequences, geometry.page_size)
        sizes = (geometry.heads, geometry.kv_heads, geometry.qk_dim, geometry.page_size)
        arguments = (lists.offsets, lists.pages, lists.last_page_lens, *sizes)
        scores = Scores.of(geometry)
        options = {
            "window_left": scores.window_left,
            "logits_soft_cap": scores.logit_cap,
            "q_data_type": _operands.q_dtype(geometry),
            "kv_data_type": _operands.cache_dtype(geometry),
            "sm_scale": 1.0,  # A run multiplies it by q_scale, on the host.
            "non_blocking": False,
        }
        if q_len == 1:
            self._wrappers[width].plan(*arguments, **options)
        else:
            self._wrappers[width].plan(
                self._query_offsets, *arguments, causal=True, uniform_q_len=q_len, **options
            )

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        result: Result = self._wrappers[sequences.block_table.shape[1]].run(
            layer.q,
            _operands.keys_and_values(self.shape.geometry, layer),
            q_scale=layer.sm_scale,
            k_scale=self._read_scale(layer.cache_scale),
            v_scale=self._read_scale(layer.v_scale),
            return_lse=layer.wants_lse,
        )
        if not layer.wants_lse:
            return result
        out, lse_base_2 = result
        return out, _operands.without_empty_rows(lse_base_2 * math.log(2), sequences)


class flashinfer_xqa(Kernel):
    features = "gqa q_bf16 q_fp16 bf16 fp16 fp8 window sinks"
    assumes = ("no_lse", "padding", "fixed_scales")

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        geometry, generation = shape.geometry, _packages.nvidia_generation(shape.device)
        _operands.require_matching_types(geometry)
        require(generation in (HOPPER, 10, 12), "needs a Hopper or Blackwell GPU")
        require(geometry.page_size in (16, 32, 64, 128), "needs pages of 16, 32, 64 or 128")
        require(
            geometry.qk_dim == geometry.v_dim and geometry.qk_dim in (64, 128, 256),
            "needs a head_dim of 64, 128 or 256",
        )
        require(geometry.heads <= 16 * geometry.kv_heads, "needs at most 16 heads for each KV head")
        rounds_q = _operands.is_fp8(geometry) and generation == HOPPER
        require(rounds_q == (self.precision == "fast"), "rounds Q for an fp8 cache on Hopper, and only there")
        self._decode = _package().decode.xqa_batch_decode_with_kv_cache
        # Apart from the wrappers' one, since it begins with semaphores that must stay zero between calls.
        self._workspace = _operands.workspace(shape.device, "xqa", WORKSPACE_BYTES)
        self._read_scale = HostScales()
        self._causal_mask = None
        if shape.q_len > 1:  # Bit j of word i lets new token i see new token j.
            words = [[(2 << token) - 1] for token in range(shape.q_len)]
            mask = torch.tensor([words] * shape.batch, dtype=torch.int32, device=shape.device)
            self._causal_mask = mask.view(torch.uint16)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        out: Tensor = self._decode(
            layer.q.contiguous(),
            _operands.keys_and_values(self.shape.geometry, layer),
            self._workspace,
            sequences.block_table.contiguous(),
            sequences.kv_lens,
            sequences.kv_capacity,
            bmm1_scale=layer.sm_scale * self._read_scale(layer.cache_scale),
            bmm2_scale=self._read_scale(layer.v_scale),
            window_left=Scores.of(self.shape.geometry).window_left,
            q_len_per_req=self.shape.q_len,
            mask=self._causal_mask,
            sinks=layer.sinks,
        )
        return out.view(layer.q.shape)


class flashinfer_xqa_fast(flashinfer_xqa):
    """On Hopper, XQA itself rounds Q to fp8."""

    features = "gqa q_bf16 q_fp16 fp8 window sinks"
    precision = "fast"
