"""The token lists of a sparse layer, and its caches."""

from typing import NamedTuple

import torch
from torch import Tensor

from mla_tune import _abi, _layouts
from mla_tune._layouts import check
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry


def slots_of(positions: Tensor, block_table: Tensor, page_size: int) -> Tensor:
    """Of each new token's chosen keys. -1 stays."""
    by_sequence = positions.reshape(len(block_table), -1)
    entries = (by_sequence // page_size).clamp(0, block_table.shape[1] - 1)
    slots = block_table.gather(1, entries.long()) * page_size + by_sequence % page_size
    return torch.where(by_sequence < 0, by_sequence, slots).view(positions.shape)


def describe_blocks(
    blocks: Tensor | None, geometry: Geometry, tokens: int, device: torch.device, tensors: _abi.mla_tensors
) -> None:
    if blocks is None or not geometry.index_block:
        raise InvalidArgumentError("give blocks to a geometry with index_block, and to no other")
    check("blocks", blocks, device, (torch.int32,), (tokens, geometry.index_lists, "width"))
    lists = _abi.filled(_abi.mla_lists, [("width", blocks.shape[2])])
    lists.indices, lists.token_stride_bytes, tensors.list_stride_bytes = _layouts.address_and_strides(blocks)
    tensors.lists = lists


class _Described(NamedTuple):
    pages: tuple[int, ...]  # as in mla_pages
    scale_address: int | None
    slots: int


def describe_cache(
    name: str,
    cache: Tensor,
    scale: Tensor | None,
    geometry: Geometry,
    page_size: int | str,
    device: torch.device,
) -> _Described:
    kv_format = geometry.kv_format
    cache = _layouts.without_kv_head(cache)
    layout = _layouts.pages_layout(name, cache, kv_format, page_size, geometry.qk_dim, device)
    scales = _layouts.scale_layout(f"{name}_scale", scale, kv_format, cache, geometry.qk_dim)
    slots = cache.shape[0] * cache.shape[1]
    return _Described(layout if slots else (), scales[0] if scales else None, slots)


def describe_lists(
    suffix: str, indices: Tensor | None, lens: Tensor | None, tokens: int, slots: int, device: torch.device
) -> _abi.mla_lists:
    name = f"indices{suffix}"
    if indices is None:
        raise InvalidArgumentError(f"the geometry is sparse, so it needs {name}")
    if isinstance(indices, Tensor) and indices.dim() == 3:
        indices = indices.squeeze(1)
    check(name, indices, device, (torch.int32,), (tokens, "width"))
    lists = _abi.filled(_abi.mla_lists, [("width", indices.shape[1]), ("slot_count", slots)])
    lists.indices, lists.token_stride_bytes = _layouts.address_and_strides(indices)
    if lens is not None:
        check(f"index_lens{suffix}", lens, device, (torch.int32,), (tokens,))
        lists.lens = lens.data_ptr()
    return lists
