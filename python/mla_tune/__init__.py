"""Tuned MLA and GQA decode attention on PyTorch tensors."""

import importlib
from typing import TYPE_CHECKING

from mla_tune.errors import InvalidArgumentError, MlaError, NoRouteError, UnsupportedError

if TYPE_CHECKING:
    from mla_tune.attention import Attention
    from mla_tune.flash_mla import flash_mla_with_kvcache, get_mla_metadata
    from mla_tune.indexer import Indexer
    from mla_tune.quantisers import append_kv, pack_into, quantise, quantise_into
    from mla_tune.ranks import merge_ranks
    from mla_tune.routes import Geometry, Route, Table, load_plugin

__all__ = [
    "Attention",
    "Geometry",
    "Indexer",
    "InvalidArgumentError",
    "MlaError",
    "NoRouteError",
    "Route",
    "Table",
    "UnsupportedError",
    "append_kv",
    "flash_mla_with_kvcache",
    "get_mla_metadata",
    "load_plugin",
    "merge_ranks",
    "pack_into",
    "quantise",
    "quantise_into",
]

# These load on first use, so that tables work without PyTorch, and the `mla-tune` command without libmla too.
_MODULES = {
    "attention": ("Attention",),
    "flash_mla": ("flash_mla_with_kvcache", "get_mla_metadata"),
    "indexer": ("Indexer",),
    "quantisers": ("append_kv", "pack_into", "quantise", "quantise_into"),
    "ranks": ("merge_ranks",),
    "routes": ("Geometry", "Route", "Table", "load_plugin"),
}

if not TYPE_CHECKING:  # where it would hide misspelt names

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"mla_tune.{module}"), name)
                return value
        raise AttributeError(f"module 'mla_tune' has no attribute {name!r}")
