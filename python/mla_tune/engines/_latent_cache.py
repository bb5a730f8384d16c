"""MLA in Transformers, whose models cache the latent but expand all of it for each head at every step.

That is put off until a call turns out not to be ours. Ours apply its weights to Q and the output instead.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mla_tune.engines import decline_if


@dataclass
class Deferred:
    """Stands for K or V on the way to the attention function. The models ask only for its shape."""

    shape: torch.Size
    latent: Tensor  # [batch, 1, length, kv_lora_rank]
    rope: Tensor  # [batch, 1, length, qk_rope_head_dim]
    expand: Callable[[], tuple[Tensor, Tensor]]


def is_mla(module: Any) -> bool:
    return hasattr(module, "kv_b_proj")


def why_expanded(module: Any) -> str | None:
    """Why an MLA layer cannot run on its latent."""
    if not (hasattr(module, "expand_kv") and type(module).__module__.startswith("transformers.models.")):
        return "this release of Transformers, or the model's own code, caches K and V for each head"
    if hasattr(module, "indexer"):  # Some releases cache what such a layer has expanded.
        return "the layer's attention is sparse"
    weights = module.kv_b_proj
    plain = (
        type(weights) is torch.nn.Linear
        and weights.bias is None
        and type(weights.weight) is torch.nn.Parameter
    )
    # Offloading and tensor parallelism work through hooks, which we would bypass.
    if not plain or "forward" in vars(weights) or weights._forward_hooks or weights._forward_pre_hooks:
        return "kv_b_proj is quantised, adapted, sharded or offloaded"
    return None


@functools.cache
def defer_expansion(kind: Any) -> None:
    expand = kind.expand_kv

    @functools.wraps(expand)
    def expand_kv(module: Any, latent: Tensor, rope: Tensor) -> Any:
        attached = getattr(module, "_mla_tune", None) and module.config._attn_implementation in (
            "sdpa",
            "eager",
        )
        if not attached or torch.compiler.is_compiling() or why_expanded(module):
            return expand(module, latent, rope)
        size, _, length, _ = latent.shape
        heads = module.kv_b_proj.out_features // (module.qk_nope_head_dim + module.v_head_dim)
        later = functools.partial(expand, module, latent, rope)
        return tuple(
            Deferred(torch.Size((size, heads, length, dim)), latent, rope, later)
            for dim in (module.qk_nope_head_dim + module.qk_rope_head_dim, module.v_head_dim)
        )

    kind.expand_kv = expand_kv


def absorb(module: Any, query: Tensor, key: Deferred) -> tuple[Tensor, Tensor, Tensor]:
    """Q [batch, heads, q_len, row], the cache [batch, 1, length, row], and the weights for the output."""
    weights = module.kv_b_proj.weight
    decline_if(weights.dtype != query.dtype or key.latent.dtype != query.dtype, "Q, K and V differ in dtype")
    nope = module.qk_nope_head_dim
    to_key, to_value = weights.unflatten(0, (query.shape[1], -1)).split([nope, module.v_head_dim], dim=1)
    q = torch.cat((torch.einsum("bhqd,hdl->bhql", query[..., :nope], to_key), query[..., nope:]), dim=-1)
    # Transformers keeps the two parts of a row apart.
    return q, torch.cat((key.latent, key.rope.to(query.dtype)), dim=-1), to_value
