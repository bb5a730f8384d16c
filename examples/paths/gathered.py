"""A kernel of the paged form, in plain PyTorch: MLA and GQA on every cache format, with a plan.

It gathers the tokens and decodes them, so it is slow. It shows what a kernel is given.
"""

import torch
from torch import Tensor

from mla_tune.paged import Kernel, Layer, Sequences, Shape

TUNE = {"gathered": {"pad_to": [1, 64]}}

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
INT4 = [*range(8), *range(-8, 0)]


class gathered(Kernel):
    features = "mla gqa q_bf16 q_fp16 bf16 fp16 fp8 fp8_fnuz mxfp4 int4_fp8"
    sized_by_capacity = True

    def __init__(self, shape: Shape, pad_to: int) -> None:
        super().__init__(shape)
        self.pad_to = pad_to
        self.is_mxfp4 = shape.geometry.kv_format == "mxfp4"
        self.nibbles = torch.tensor(E2M1 if self.is_mxfp4 else INT4, dtype=torch.float32, device=shape.device)

    def plan(self, sequences: Sequences) -> None:
        """Once a step, for all layers: where each token is, and which queries see it."""
        device, page_size = self.shape.device, self.shape.geometry.page_size
        positions = torch.arange(sequences.kv_capacity + -sequences.kv_capacity % self.pad_to, device=device)
        lengths = sequences.kv_lens[:, None]
        self.inside = positions < lengths
        read = positions * self.inside
        self.pages = sequences.block_table.gather(1, read // page_size) * self.inside
        self.slots = read % page_size
        last_seen = lengths + torch.arange(-self.shape.q_len, 0, device=device)
        self.seen = positions <= last_seen[..., None]  # [batch, q_len, tokens]

    def decode(self, cache: Tensor, scale: Tensor | None) -> Tensor:
        """As fp32 [batch, tokens, kv_heads, dim]."""
        rows = cache.view(torch.uint8)[self.pages, self.slots].view(cache.dtype)
        if rows.dtype == torch.uint8:  # two values a byte, the even one low
            rows = self.nibbles[torch.stack((rows & 15, rows >> 4), dim=-1).flatten(-2).long()]
        values = rows.float()
        if scale is not None and self.is_mxfp4:
            powers = scale[self.pages, self.slots][..., : values.shape[-1] // 32] - 127.0
            values = values * powers.exp2().repeat_interleave(32, dim=-1)
        elif scale is not None:
            values = values * (scale if scale.numel() == 1 else scale[self.pages, self.slots][..., None])
        values = values.view(*self.pages.shape, self.shape.geometry.kv_heads, -1)
        return values.where(self.inside[..., None, None], 0)  # Unused slots may hold NaN.

    def run(self, sequences: Sequences, layer: Layer) -> tuple[Tensor, Tensor]:
        geometry = self.shape.geometry
        keys = self.decode(layer.cache, layer.cache_scale)
        values = (
            keys[..., : geometry.v_dim]
            if layer.v_cache is None
            else self.decode(layer.v_cache, layer.v_scale)
        )
        q = layer.q.float().reshape(
            self.shape.batch, self.shape.q_len, geometry.kv_heads, -1, geometry.qk_dim
        )
        scores = torch.einsum("bqkgd,btkd->bqkgt", q, keys) * layer.sm_scale
        scores = scores.where(self.seen[:, :, None, None], -torch.inf)
        weights = scores.softmax(dim=-1).nan_to_num()  # An empty sequence gives zeros.
        out = torch.einsum("bqkgt,btkd->bqkgd", weights, values).reshape(-1, geometry.heads, geometry.v_dim)
        return out.to(layer.q.dtype), scores.logsumexp(dim=-1).reshape(-1, geometry.heads)
