"""Our backend. It derives from the stock one, which still prepares every step and so can take any call."""

import functools
from typing import Any

import torch
from sglang.kernels.ops.attention.kv_indices import (
    create_flashmla_kv_indices_triton,
    get_num_kv_index_blocks_flashmla,
)
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from torch import Tensor

from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.engines.session import Session
from mla_tune.routes import Geometry

_MOST_PADDING = 64  # sequences, which SGLang adds to make a batch a multiple of its ranks


class Steps:
    """Describes each decode or verify step as a block table, and runs our layers on it."""

    def __init__(self, session: Session, runner: Any, layers: dict[Any, Geometry], draft_tokens: int) -> None:
        self.step: DecodeStep | None = None
        self._session, self._layers, self._draft_tokens = session, layers, draft_tokens
        self._slots: Tensor = runner.req_to_token_pool.req_to_token  # of each request's tokens
        self._page_size: int = runner.page_size
        self._dtype: torch.dtype = runner.dtype
        requests, capacity = self._slots.shape
        self._decoders = {
            geometry: Decoder(
                session,
                geometry,
                self._slots.device,
                max_batch=requests + _MOST_PADDING,
                max_q_len=max(draft_tokens, 1),
                kv_capacity=capacity,
            )
            for geometry in set(layers.values())
        }
        self._unit_scale = torch.ones(1, dtype=torch.float32, device=self._slots.device)
        self._lasting = self._buffers(0)
        self._outgrown: list[tuple[Tensor, Tensor]] = []

    def reserve_for_graphs(self, size: int) -> None:
        if size > len(self._lasting[0]):
            self._outgrown.append(self._lasting)  # Earlier graphs may still read them.
            self._lasting = self._buffers(size)

    def _buffers(self, size: int) -> tuple[Tensor, Tensor]:
        pages = -(-self._slots.shape[1] // self._page_size)
        return self._slots.new_zeros(size, dtype=torch.int32), self._slots.new_zeros(
            (size, pages), dtype=torch.int32
        )

    def prepare(self, batch: Any, in_capture: bool) -> None:
        mode, size = batch.forward_mode, batch.batch_size
        drafts = self._draft_tokens if mode.is_target_verify() else 0  # which SGLang's lengths leave out
        if not (mode.is_decode() or drafts):
            self.step = None
            if not (in_capture or mode.is_idle()):
                reason = "drafts that are not a short chain" if mode.is_target_verify() else "prefill"
                self._session.passed[reason] += len(self._layers)
            return
        buffers = self._lasting if size <= len(self._lasting[0]) else self._buffers(size)
        lengths, table = (buffer[:size] for buffer in buffers)
        torch.add(batch.seq_lens[:size], drafts, out=lengths)
        grid = (size, get_num_kv_index_blocks_flashmla(table.shape[1], self._page_size))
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
        self.step = DecodeStep(size, max(drafts, 1), {"kv_lens": lengths, "block_table": table})

        def read_lengths() -> list[int]:
            known = batch.seq_lens if batch.seq_lens_cpu is None else batch.seq_lens_cpu
            return [length + drafts for length in known[:size].tolist() if length > 1]  # Padding has 0 or 1.

        if not in_capture:
            for decoder in self._decoders.values():
                decoder.announce(self.step, read_lengths)

    def takes(self, layer: Any, q: Tensor, options: dict[str, Any]) -> bool:
        """Sinks, biases and the like show only in a call's options."""
        if self.step is None or layer not in self._layers:
            return False
        unknown = [
            name for name, value in options.items() if value is not None and name not in ("q_rope", "k_rope")
        ]
        if unknown:
            self._session.note_passed(f"the model passes {', '.join(unknown)}")
        elif len(q) != self.step.size * self.step.q_len or q.dtype != self._dtype:
            self._session.note_passed("a query that is padded or rounded")
        else:
            return True
        return False

    def attend(self, layer: Any, q: Tensor, q_rope: Tensor | None, stored: Any) -> Tensor:
        assert self.step is not None
        geometry = self._layers[layer]

        def by_head(rows: Tensor) -> Tensor:
            return rows.reshape(len(q), geometry.heads, -1)

        def paged(slots: Tensor) -> Tensor:
            whole = len(slots) // self._page_size * self._page_size
            return slots[:whole].view(-1, self._page_size, *slots.shape[1:])

        scale = self._unit_scale if geometry.kv_format.startswith("fp8") else None
        if geometry.op == "gqa":
            operands = {"v_cache": paged(stored.value()), "v_scale": scale}
        else:
            operands = {"q_rope": None if q_rope is None else by_head(q_rope)}
        out = self._decoders[geometry].run(
            layer,
            self.step,
            by_head(q),
            paged(stored.key()),
            sm_scale=layer.scaling,
            cache_scale=scale,
            **operands,
        )
        return out.flatten(1)


class Backend(AttentionBackend):  # type: ignore[misc]
    mla_tune: Steps
    # Otherwise SGLang may replay our preparation from a graph, where it could neither count nor record.
    requires_eager_metadata = True

    def init_cuda_graph_state(self, max_bs: int, *arguments: Any, **options: Any) -> None:
        super().init_cuda_graph_state(max_bs, *arguments, **options)
        self.mla_tune.reserve_for_graphs(max_bs)

    def init_forward_metadata(self, forward_batch: Any) -> None:
        self._prepared = False
        super().init_forward_metadata(forward_batch)
        if not self._prepared:  # Some backends call the next method from this one.
            self.mla_tune.prepare(forward_batch, in_capture=False)

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        """Runs before a graph's capture, and before each replay."""
        super().init_forward_metadata_out_graph(forward_batch, in_capture=in_capture)
        self.mla_tune.prepare(forward_batch, in_capture)
        self._prepared = True

    def forward(
        self,
        q: Tensor,
        k: Any,
        v: Any,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        **options: Any,
    ) -> Any:
        mode = forward_batch.forward_mode
        if not ((mode.is_decode() or mode.is_target_verify()) and self.mla_tune.takes(layer, q, options)):
            return super().forward(q, k, v, layer, forward_batch, save_kv_cache, **options)
        if save_kv_cache and k is not None:
            cache, slots = self.kv_layers.layer(layer.layer_id), KVWriteLoc.for_batch(forward_batch)
            if options.get("k_rope") is None:
                cache.store(layer, slots, k, v)
            else:
                cache.store_mla(layer, slots, k, options["k_rope"])
        return self.mla_tune.attend(layer, q, options.get("q_rope"), self.kv_layers.read(layer.layer_id))


@functools.cache
def _derived(stock: type) -> type:
    return type(f"Tuned{stock.__name__}", (Backend, stock), {"__module__": __name__})


def stand_before(
    stock: Any, session: Session, runner: Any, layers: dict[Any, Geometry], draft_tokens: int
) -> None:
    stock.mla_tune = Steps(session, runner, layers, draft_tokens)
    stock.__class__ = _derived(stock.__class__)
