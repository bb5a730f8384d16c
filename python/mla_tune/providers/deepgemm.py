"""The indexer as vLLM runs it: DeepGEMM's paged logits, and then one of vLLM's or FlashInfer's top-k."""

from typing import Any

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands, _packages
from mla_tune.providers._packages import require

VLLMS_RULE, COOPERATIVE, PERSISTENT, PER_ROW, FLASHINFER = range(5)
TUNE: dict[str, dict[str, list[int]]] = {
    "deepgemm_fast": {"top_k": [VLLMS_RULE, PERSISTENT, PER_ROW, FLASHINFER]}
}

PAGE_SIZE = 64
MOST_COOPERATIVE_ROWS = 64
MOST_SHARING_TOKENS = 2  # New tokens that share a read of the keys. More stand as sequences of their own.
WORKSPACE_BYTES = 1 << 20


def _package() -> Any:
    return _packages.load(
        "deep_gemm", "vllm.third_party.deep_gemm", remedy="pip install vllm, which has a copy"
    )


def _vllm_ops() -> Any:
    _packages.load("vllm._custom_ops", remedy="pip install vllm, which has the top-k")
    return torch.ops._C


def version(device: torch.device) -> str:
    require(_packages.nvidia_generation(device) == 9, "needs a Hopper GPU")
    _vllm_ops()
    return f"{_package().__version__}, vLLM {_packages.vllm_version()}"


class deepgemm_fast(Kernel):
    """It sums on the fp8 tensor cores."""

    features = "indexer q_fp8 fp8_indexer topk compress q_len_16"
    precision = "fast"
    assumes = ("padding",)

    def __init__(self, shape: Shape, top_k: int = VLLMS_RULE) -> None:
        super().__init__(shape)
        geometry, rows = shape.geometry, shape.batch * shape.q_len
        require(geometry.page_size == PAGE_SIZE, f"needs pages of {PAGE_SIZE}")
        require(geometry.heads in (32, 64), "needs 32 or 64 heads")
        has_usual_topk = geometry.topk in (512, 1024, 2048)
        if top_k == VLLMS_RULE:
            top_k = (
                (COOPERATIVE if rows <= MOST_COOPERATIVE_ROWS else PERSISTENT) if has_usual_topk else PER_ROW
            )
        require(has_usual_topk or top_k != PERSISTENT, "its persistent top-k takes 512, 1024 or 2048 keys")
        self._top_k, self._deep_gemm = top_k, _package()
        self._deep_gemm.set_pdl(True)  # as vLLM does
        self._selecting = (
            _packages.load("flashinfer", remedy="pip install flashinfer-python")
            if top_k == FLASHINFER
            else _vllm_ops()
        )
        self._sharing = shape.q_len if shape.q_len <= MOST_SHARING_TOKENS else 1
        self._later_tokens = torch.arange(shape.q_len - 1, -1, -1, dtype=torch.int32, device=shape.device)
        self._keys = torch.zeros(rows, dtype=torch.int32, device=shape.device)  # that each new token sees
        self._zeros = torch.zeros_like(self._keys)
        self._workspace = _operands.workspace(shape.device, "top_k", WORKSPACE_BYTES)
        self._schedule: Tensor | None = None

    def plan(self, sequences: Sequences) -> None:
        tokens = (sequences.kv_lens[:, None] - self._later_tokens).clamp_(min=0)
        self._keys.copy_(tokens.flatten() // self.shape.geometry.tokens_per_row)
        schedule = self._deep_gemm.get_paged_mqa_logits_metadata(
            self._keys.view(-1, self._sharing), PAGE_SIZE, self._deep_gemm.get_num_sms()
        )
        self._schedule = schedule if self._schedule is None else self._schedule.copy_(schedule)

    def run(self, sequences: Sequences, layer: Layer) -> Tensor:
        table, longest = (
            sequences.block_table,
            max(sequences.kv_capacity // self.shape.geometry.tokens_per_row, 1),
        )
        if self._sharing < self.shape.q_len:
            table = table.repeat_interleave(self.shape.q_len, dim=0)
        logits = self._deep_gemm.fp8_fp4_paged_mqa_logits(
            (torch.unflatten(layer.q, 0, (-1, self._sharing)), None),
            layer.cache.unsqueeze(2),
            layer.weights,
            self._keys.view(-1, self._sharing),
            table,
            self._schedule,
            longest,
            logits_dtype=torch.float32,
        )
        return self._choose(logits, longest)

    def _choose(self, logits: Tensor, longest: int) -> Tensor:
        topk, keys, package = self.shape.geometry.topk, self._keys, self._selecting
        if self._top_k == FLASHINFER:
            # Its rows must be dense, and DeepGEMM pads them.
            padded = logits.as_strided((len(logits), logits.stride(0)), logits.stride())
            found: Tensor = package.top_k_ragged_transform(padded, self._zeros, keys, topk)
            return found
        chosen = keys.new_empty((len(keys), topk))
        if self._top_k == PER_ROW:
            package.top_k_per_row_decode(logits, 1, keys, chosen, len(keys), *logits.stride(), topk)
        else:
            select = package.cooperative_topk if self._top_k == COOPERATIVE else package.persistent_topk
            select(logits, keys, chosen, self._workspace, topk, longest)
        return chosen
