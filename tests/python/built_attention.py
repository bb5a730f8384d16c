"""Builds a small sparse model of Transformers, and reads its layers off the modules."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from observed_attention import model_of


class SparseLayer(NamedTuple):
    heads: int
    qk_dim: int
    v_dim: int
    window: int
    topk: int
    compress: int
    sinks: bool
    sm_scale: float


def sparse_layers(config: Any) -> dict[SparseLayer, Counter[str]]:
    """For each kind of layer: how many there are, how many keep a cache, and how many have an indexer."""
    kinds: dict[SparseLayer, Counter[str]] = defaultdict(Counter)
    topk = 0
    for block in model_of(config).layers:
        module = getattr(block, "self_attn", None)
        if module is None or not (hasattr(module, "kv_b_proj") or hasattr(module, "kv_proj")):
            continue
        compressor = getattr(module, "compressor", None)
        indexer = getattr(compressor or module, "indexer", None)
        if not getattr(module, "skip_topk", False):  # Else it takes the lists of the layer before.
            topk = indexer.index_topk if indexer else 0
        if hasattr(module, "kv_proj"):
            qk_dim = v_dim = module.kv_proj.out_features
        else:  # An engine gives a layer without RoPE the same row, with zeros in those columns.
            v_dim = module.kv_b_proj.in_features
            qk_dim = v_dim + config.qk_rope_head_dim
        layer = SparseLayer(
            heads=module.num_heads,
            qk_dim=qk_dim,
            v_dim=v_dim,
            window=getattr(module, "sliding_window", 0),
            topk=topk,
            compress=compressor.compress_rate if compressor else 0,
            sinks=hasattr(module, "sinks"),
            sm_scale=round(module.scaling, 5),
        )
        shares_cache = getattr(module, "is_kv_shared_layer", False)
        kinds[layer].update(layers=1, cached_layers=int(not shares_cache), indexers=int(indexer is not None))
    return kinds
