"""SGLang keeps a slot for each token. These turn a step's slots into lengths and a block table."""

import math
from typing import Any, NamedTuple

import torch
from sglang.kernels.ops.attention.dcp_kernels import create_mla_kv_page_table_for_dcp
from sglang.kernels.ops.attention.kv_indices import (
    create_flashmla_kv_indices_triton,
    get_num_kv_index_blocks_flashmla,
)
from sglang.srt.layers.dcp import get_dcp_lens
from torch import Tensor

from mla_tune.routes import Geometry


class Buffers(NamedTuple):
    kv_lens: Tensor
    block_table: Tensor
    global_lens: Tensor  # over all ranks, if they share the context
    new_slots: Tensor  # where the new tokens go, if the layers have a pool of their own


class Table:
    """Of whole sequences, in the main pool."""

    def __init__(self, runner: Any, most_new_tokens: int, geometry: Geometry) -> None:
        self._slots: Tensor = runner.req_to_token_pool.req_to_token  # of each request's tokens
        self._page_size: int = runner.page_size
        self._most_new_tokens, self._geometry = most_new_tokens, geometry
        self._lasting = self._buffers(0)
        self._outgrown: list[Buffers] = []

    @property
    def capacity(self) -> int:
        return self._slots.shape[1]

    def reserve_for_graphs(self, size: int) -> None:
        if size > len(self._lasting.kv_lens):
            self._outgrown.append(self._lasting)  # Earlier graphs may still read them.
            self._lasting = self._buffers(size)

    def describe(self, batch: Any, drafts: int) -> tuple[dict[str, Any], Tensor]:
        """The arguments of Attention.plan, and `new_slots`. SGLang's lengths leave out the `drafts`."""
        size, q_len = batch.batch_size, max(drafts, 1)
        whole = self._lasting if size <= len(self._lasting.kv_lens) else self._buffers(size)
        lengths, table, global_lens, new_slots = whole
        buffers = Buffers(lengths[:size], table[:size], global_lens[:size], new_slots[: size * q_len])
        torch.add(batch.seq_lens[:size], drafts, out=buffers.kv_lens)
        self._fill(batch, q_len, buffers)
        indices = {"kv_lens": buffers.kv_lens, "block_table": buffers.block_table}
        if self._geometry.cp_size > 1:
            indices["global_lens"] = buffers.global_lens
        return indices, buffers.new_slots

    def _buffers(self, size: int) -> Buffers:
        pages = -(-self.capacity // self._page_size)
        return Buffers(
            self._slots.new_zeros(size, dtype=torch.int32),
            self._slots.new_zeros((size, pages), dtype=torch.int32),
            self._slots.new_zeros(size, dtype=torch.int32),
            self._slots.new_zeros(size * self._most_new_tokens, dtype=torch.int64),
        )

    def _fill(self, batch: Any, _q_len: int, buffers: Buffers) -> None:
        lengths, table, *_ = buffers
        grid = (len(table), get_num_kv_index_blocks_flashmla(table.shape[1], self._page_size))
        create_flashmla_kv_indices_triton[grid](
            self._slots,
            batch.req_pool_indices,
            lengths,
            None,
            table,
            self._slots.stride(0),
            table.stride(0),
            self._page_size,
        )


class RankTable(Table):
    """Of this rank's tokens, where the ranks take a sequence's in turn."""

    PAGES_PER_PROGRAM = 128

    @property
    def capacity(self) -> int:
        return -(-super().capacity // int(self._geometry.cp_size))

    def _fill(self, batch: Any, _q_len: int, buffers: Buffers) -> None:
        lengths, table, global_lens, _ = buffers
        ranks, rank = self._geometry.cp_size, self._geometry.cp_rank
        lengths.copy_(get_dcp_lens(global_lens.copy_(lengths), ranks, rank))
        create_mla_kv_page_table_for_dcp[len(table), -(-table.shape[1] // self.PAGES_PER_PROGRAM)](
            self._slots,
            batch.req_pool_indices,
            lengths,
            table,
            None,
            self._slots.stride(0),
            table.stride(0),
            PHYSICAL_PAGE_SIZE=self._page_size,
            DCP_SIZE=ranks,
            DCP_RANK=rank,
            PAGES_PER_BLOCK=self.PAGES_PER_PROGRAM,
            HAS_V2P=False,
        )


class TailTable(Table):
    """For a pool that holds only a window or a chunk. Each sequence begins shortly before that."""

    def __init__(self, runner: Any, most_new_tokens: int, geometry: Geometry) -> None:
        self._pool = runner.token_to_kv_pool
        self._reach = geometry.chunk or geometry.window
        # Leaving out whole ones changes no mask.
        self._unit = math.lcm(geometry.chunk or 1, runner.page_size)
        super().__init__(runner, most_new_tokens, geometry)
        self._offsets = torch.arange(0, self.capacity, self._page_size, device=self._slots.device)

    @property
    def capacity(self) -> int:
        return min(int(self._reach) + self._most_new_tokens + self._unit, super().capacity)

    def _fill(self, batch: Any, q_len: int, buffers: Buffers) -> None:
        lengths, table, _, new_slots = buffers
        first = (lengths - (q_len + self._reach - 1)).clamp_(min=0) // self._unit * self._unit
        lengths -= first
        positions = (first[:, None] + self._offsets).clamp_(max=self._slots.shape[1] - 1)
        slots = self._slots[batch.req_pool_indices[: len(table), None], positions]
        table.copy_(self._pool.translate_loc_from_full_to_swa(slots) // self._page_size)
        given = batch.out_cache_loc[: len(new_slots)]  # A graph's padding has none, and writes to slot 0.
        new_slots.zero_()[: len(given)] = self._pool.translate_loc_from_full_to_swa(given)
