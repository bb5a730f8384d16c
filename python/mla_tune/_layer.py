"""What one run reads."""

from typing import NamedTuple

import torch
from torch import Tensor

from mla_tune import _abi, _layouts
from mla_tune._layouts import Cache
from mla_tune._lists import describe_cache, describe_lists
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry


class Layer(NamedTuple):
    """One layer's inputs. They lie flat, since each tuple that a call builds costs host time."""

    sm_scale: float
    q: Tensor
    cache: Tensor
    cache_scale: Tensor | None = None
    v_cache: Tensor | None = None
    v_scale: Tensor | None = None
    q_rope: Tensor | None = None
    sinks: Tensor | None = None
    q_scale: Tensor | None = None
    blocks: Tensor | None = None
    indices: Tensor | None = None
    index_lens: Tensor | None = None
    cache2: Tensor | None = None
    cache2_scale: Tensor | None = None
    indices2: Tensor | None = None
    index_lens2: Tensor | None = None

    @property
    def stored(self) -> Cache:
        return Cache(self.cache, self.cache_scale, self.v_cache, self.v_scale)

    def lists_in_usual_form(self, geometry: Geometry) -> dict[str, Tensor | None]:
        """As a Python kernel gets them."""
        first, second = (
            None if lists is None else lists.flatten(1) for lists in (self.indices, self.indices2)
        )
        cache2 = None if self.cache2 is None else _layouts.in_usual_form(Cache(self.cache2), geometry).cache
        return self._from("indices") | {"indices": first, "cache2": cache2, "indices2": second}

    def _from(self, first: str) -> dict[str, Tensor | None]:
        return {name: getattr(self, name) for name in self._fields[self._fields.index(first) :]}

    def refuse_from(self, first: str, reason: str) -> None:
        for name, tensor in self._from(first).items():
            if tensor is not None:
                raise InvalidArgumentError(f"{name} is given, but {reason}")

    def describe_sparse(self, geometry: Geometry, device: torch.device, tensors: _abi.mla_tensors) -> None:
        tokens = len(self.q)
        if self.v_cache is not None or self.v_scale is not None:
            raise InvalidArgumentError("in MLA, V is part of the cache; leave v_cache and v_scale out")
        first = describe_cache("cache", self.cache, self.cache_scale, geometry, geometry.page_size, device)
        tensors.k, tensors.k_scale.data = first.pages, first.scale_address
        tensors.lists = describe_lists("", self.indices, self.index_lens, tokens, first.slots, device)
        if not geometry.compress:
            self.refuse_from("cache2", "the geometry has one cache; set its compress")
            return
        if self.cache2 is None:
            raise InvalidArgumentError("a geometry with compress needs cache2")
        second = describe_cache("cache2", self.cache2, self.cache2_scale, geometry, "page_size", device)
        tensors.k2, tensors.k2_scale = second.pages, second.scale_address
        tensors.page_size2 = self.cache2.shape[1]
        tensors.lists2 = describe_lists("2", self.indices2, self.index_lens2, tokens, second.slots, device)
