"""PyTorch's `scaled_dot_product_attention`, or two batched products. Neither reads pages, so both gather."""

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape
from mla_tune.providers import _operands
from mla_tune.providers._operands import Result, Scores

TUNE: dict[str, dict[str, list[int]]] = {"sdpa_bmm": {}, "sdpa": {}}

HAS_OUT_DTYPE = torch.__version__ >= "2.8"
MASK_ALIGNMENT = 16  # SDPA copies a mask whose rows are not aligned.


def version(device: torch.device) -> str:
    return str(torch.__version__)


def _gather(cache: Tensor, pages: Tensor, slots: Tensor) -> Tensor:
    """From [pages, page_size, kv_heads, dim] to [batch, kv_heads, length, dim]."""
    codes, page_size = cache.view(torch.uint8) if cache.itemsize == 1 else cache, cache.shape[1]
    if cache.stride(0) == page_size * cache.stride(1):  # One index is several times faster than two.
        tokens = codes.flatten(0, 1).index_select(0, slots.add(pages, alpha=page_size).flatten())
        return torch.unflatten(tokens, 0, pages.shape).view(cache.dtype).transpose(1, 2)
    return codes[pages, slots].view(cache.dtype).transpose(1, 2)


def _scores(q: Tensor, keys: Tensor) -> Tensor:
    """In fp32: scores that are rounded to 16 bits are not exact."""
    if q.dtype == torch.float32 or not HAS_OUT_DTYPE:
        return q.float() @ keys.float().mT
    scores = torch.bmm(q.flatten(0, 1), keys.flatten(0, 1).mT, out_dtype=torch.float32)
    return torch.unflatten(scores, 0, q.shape[:2])


class sdpa(Kernel):
    """The heads that share a KV head are rows of one problem, so that its tokens are read once."""

    features = "mla gqa q_bf16 q_fp16 bf16 fp16 window"
    sized_by_capacity = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        geometry = shape.geometry
        _operands.require_matching_types(geometry)
        # A CPU is no faster in 16 bits, and fp16 would lose the small weights beside a sink.
        self._dtype = (
            torch.bfloat16 if shape.device.type == "cuda" and geometry.q_dtype == "bf16" else torch.float32
        )
        group = geometry.heads // geometry.kv_heads
        # Where each row's token stands, from the sequence's end.
        self._from_end = torch.arange(-shape.q_len, 0, device=shape.device).repeat_interleave(group)[:, None]
        self._one = torch.ones(1, dtype=torch.float32, device=shape.device)

    def run(self, sequences: Sequences, layer: Layer) -> Result:
        geometry = self.shape.geometry
        kv_lens = sequences.kv_lens[:, None]
        positions = self._positions(sequences)
        # Positions past the end read the last token again, since an unused slot may hold NaN.
        read = torch.minimum(positions, kv_lens - 1).clamp_(min=0)
        pages = sequences.block_table.gather(1, read // geometry.page_size)
        pages, slots = torch.where(kv_lens > 0, pages, 0), read % geometry.page_size
        key_cache, value_cache = _operands.keys_and_values(geometry, layer)
        keys = _gather(key_cache, pages, slots).to(self._dtype)
        if layer.v_cache is None:
            values = keys[..., : geometry.v_dim]
        else:
            values = _gather(value_cache, pages, slots).to(self._dtype)

        distances = (kv_lens - positions)[:, None, None] + self._from_end
        seen = (distances >= 0) & (distances < geometry.window) if geometry.window else distances >= 0
        q = layer.q.reshape(self.shape.batch, self.shape.q_len, geometry.kv_heads, -1, geometry.qk_dim)
        out, lse = self._attend(q.transpose(1, 2).flatten(2, 3).to(self._dtype), keys, values, seen, layer)
        out = self._by_token(torch.where(kv_lens[..., None, None] > 0, out, 0).to(layer.q.dtype))
        return out if lse is None else (out, self._by_token(lse))

    def _positions(self, sequences: Sequences) -> Tensor:
        """[batch or 1, length], with every position that a query sees."""
        window, device = self.shape.geometry.window, self.shape.device
        # No graph replays a CPU's call, so it may follow the lengths.
        longest = max(int(sequences.kv_lens.max()) if device.type == "cpu" else sequences.kv_capacity, 1)
        length = min(longest, window + self.shape.q_len - 1) if window else longest
        positions = torch.arange(length + -length % MASK_ALIGNMENT, device=device)[None]
        return (
            positions + (sequences.kv_lens[:, None] - length).clamp(min=0) if length < longest else positions
        )

    def _by_token(self, rows: Tensor) -> Tensor:
        """From [batch, kv_heads, rows, ...] to [tokens, heads, ...]."""
        return torch.unflatten(rows, 2, (self.shape.q_len, -1)).transpose(1, 2).flatten(2, 3).flatten(0, 1)

    def _masked_scores(self, q: Tensor, keys: Tensor, seen: Tensor, layer: Layer) -> Tensor:
        factor = layer.sm_scale if layer.cache_scale is None else layer.sm_scale * layer.cache_scale.view(1)
        scores = _scores(q, keys).mul_(factor)
        if cap := Scores.of(self.shape.geometry).logit_cap:
            scores.div_(cap).tanh_().mul_(cap)
        return torch.where(seen, scores, -torch.inf)

    def _attend(
        self, q: Tensor, keys: Tensor, values: Tensor, seen: Tensor, layer: Layer
    ) -> tuple[Tensor, Tensor | None]:
        out = torch.nn.functional.scaled_dot_product_attention(q, keys, values, seen, scale=layer.sm_scale)
        return out, self._masked_scores(q, keys, seen, layer).logsumexp(-1) if layer.wants_lse else None


class sdpa_bmm(sdpa):
    """Faster than SDPA on MLA's wide heads, and able to scale and cap the scores."""

    features = f"mla gqa q_bf16 q_fp16 bf16 fp16 fp8 fp8_fnuz {Scores.FEATURES}"

    def _attend(
        self, q: Tensor, keys: Tensor, values: Tensor, seen: Tensor, layer: Layer
    ) -> tuple[Tensor, Tensor | None]:
        scores = self._masked_scores(q, keys, seen, layer)
        out = scores.softmax(-1).to(values.dtype) @ values
        if layer.cache_scale is not None:
            out = out * _operands.cache_scales(layer, self._one)[1]
        return out, scores.logsumexp(-1) if layer.wants_lse else None
