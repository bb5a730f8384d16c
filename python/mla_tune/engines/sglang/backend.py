"""Our backend. It derives from the stock one, which still prepares every step and so can take any call."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.dcp import cp_lse_ag_out_rs_mha, get_dcp_lens
from sglang.srt.layers.dcp.layout import is_mla_dcp_lse_base_on_e
from sglang.srt.mem_cache.memory_pool import KVWriteLoc, window_write_locs
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.engines.session import Session
from mla_tune.engines.sglang.tables import RankTable, Table, TailTable
from mla_tune.routes import Geometry

_MOST_PADDING = 64  # sequences, which SGLang adds to make a batch a multiple of its ranks
_KNOWN_OPTIONS = ("q_rope", "k_rope", "sinks", "topk_indices")


@dataclasses.dataclass
class _Kind:
    """The layers that share a geometry and a table."""

    geometry: Geometry
    table: Table | None  # Sparse layers bring lists instead.
    decoder: Decoder
    has_run: bool = False  # Only a call shows whether a layer has sinks.


class Steps:
    """Describes each decode or verify step, and runs our layers on it."""

    def __init__(self, session: Session, runner: Any, layers: dict[Any, Geometry], draft_tokens: int) -> None:
        self._session, self._runner, self._draft_tokens = session, runner, draft_tokens
        self._slots: Tensor = runner.req_to_token_pool.req_to_token
        self._tables: dict[object, Table] = {}
        self._kinds: dict[tuple[Geometry, Table | None], _Kind] = {}
        self._layers = {
            layer: self._kind(shape, self._table_of(layer, shape)) for layer, shape in layers.items()
        }
        self._steps: dict[Table | None, DecodeStep] = {}  # empty where the step is not ours
        self._new_slots: dict[Table | None, Tensor] = {}
        self._unit_scale = torch.ones(1, dtype=torch.float32, device=self._slots.device)

    def _table_of(self, layer: Any, geometry: Geometry) -> Table | None:
        if geometry.is_sparse:
            return None
        _, is_in_window_pool = getattr(self._runner.token_to_kv_pool, "layers_mapping", {}).get(
            layer.layer_id, (0, False)
        )
        key = (geometry.window, geometry.chunk) if is_in_window_pool else None
        if key not in self._tables:
            kind = RankTable if geometry.cp_size > 1 else TailTable if is_in_window_pool else Table
            self._tables[key] = kind(self._runner, max(self._draft_tokens, 1), geometry)
        return self._tables[key]

    def _kind(self, geometry: Geometry, table: Table | None) -> _Kind:
        if (geometry, table) not in self._kinds:
            decoder = Decoder(
                self._session,
                geometry,
                self._slots.device,
                max_batch=len(self._slots) + _MOST_PADDING,
                max_q_len=max(self._draft_tokens, 1),
                kv_capacity=self._slots.shape[1],
            )
            self._kinds[geometry, table] = _Kind(geometry, table, decoder)
        return self._kinds[geometry, table]

    def reserve_for_graphs(self, size: int) -> None:
        for table in self._tables.values():
            table.reserve_for_graphs(size)

    def prepare(self, batch: Any, in_capture: bool) -> None:
        mode, size = batch.forward_mode, batch.batch_size
        drafts = self._draft_tokens if mode.is_target_verify() else 0  # which SGLang's lengths leave out
        if not (mode.is_decode() or drafts):
            self._steps = {}
            if not (in_capture or mode.is_idle()):
                reason = "drafts that are not a short chain" if mode.is_target_verify() else "prefill"
                self._session.passed[reason] += len(self._layers)
            return
        self._steps = {None: DecodeStep(size, max(drafts, 1), {"batch": size})}
        for table in self._tables.values():
            indices, self._new_slots[table] = table.describe(batch, drafts)
            self._steps[table] = DecodeStep(size, max(drafts, 1), indices)

        def read_lengths() -> list[int]:
            known = batch.seq_lens if batch.seq_lens_cpu is None else batch.seq_lens_cpu
            real = known[:size][known[:size] > 1] + drafts  # Padding has 0 or 1.
            return list(
                get_dcp_lens(real, get_parallel().attn_dcp_size, get_parallel().attn_dcp_rank).tolist()
            )

        for kind in () if in_capture else self._kinds.values():
            if kind.has_run:
                kind.decoder.announce(self._steps[kind.table], read_lengths)

    def takes(self, layer: Any, q: Tensor, options: dict[str, Any]) -> bool:
        """Sinks, biases and the like show only in a call's options."""
        if not self._steps or layer not in self._layers:
            return False
        kind, step = self._layers[layer], self._steps[None]
        unknown = [
            name for name, value in options.items() if value is not None and name not in _KNOWN_OPTIONS
        ]
        lists = options.get("topk_indices")
        wants_lists = kind.geometry.is_sparse and kind.geometry.kv_format != "fp8_dsv4"  # V4 keeps its own.
        dtype = torch.float8_e4m3fn if kind.geometry.op == "indexer" else self._runner.dtype
        if unknown:
            self._session.note_passed(f"the model passes {', '.join(unknown)}")
        elif len(q) != step.size * step.q_len or q.dtype != dtype:
            self._session.note_passed("a query that is padded or rounded")
        elif (0 if lists is None else len(lists)) != (len(q) if wants_lists else 0):
            self._session.note_passed("lists that are not one for each token")
        else:
            if options.get("sinks") is not None and not kind.geometry.sinks:  # A warm-up finds them.
                fields: dict[str, Any] = vars(kind.geometry) | {"sinks": True}
                self._layers[layer] = self._kind(Geometry(**fields), kind.table)
                self._session.layers.update({kind.geometry: -1, self._layers[layer].geometry: 1})
            self._layers[layer].has_run = True
            return True
        return False

    def new_slots(self, layer: Any, batch: Any) -> KVWriteLoc:
        table = self._layers[layer].table
        own = self._new_slots[table] if isinstance(table, TailTable) else None
        return KVWriteLoc.for_batch(batch, window_locs=window_write_locs(self._runner.runner_ids, own))

    def flashmla_for(self, layer: Any) -> Callable[..., Any]:
        return functools.partial(self._layers[layer].decoder.answer_flashmla, layer, self._steps[None])

    def choose_slots(self, indexer: Any, q: Tensor, weights: Tensor, keys: Tensor) -> Any:
        kind = self._layers[indexer]
        pages = keys.view(len(keys), kind.geometry.page_size, -1)
        return kind.decoder.run(
            indexer, self._steps[kind.table], q, pages, weights=weights.flatten(1).float(), slots=True
        )

    def attend(self, layer: Any, q: Tensor, options: dict[str, Any], stored: Any) -> Any:
        """With several ranks an MLA model merges them, by a log-sum-exp in the stock kernel's base."""
        geometry, rows = self._layers[layer].geometry, q.reshape(len(q), layer.tp_q_head_num, -1)
        if geometry.cp_size <= 1:
            return self._run(layer, rows, options, stored)[0].flatten(1)
        if geometry.op == "mla":
            out, lse = self._run(layer, rows, options, stored)
            is_natural = is_mla_dcp_lse_base_on_e(self._runner.decode_attention_backend_str)
            return out.flatten(1), lse if is_natural else lse / math.log(2)
        ranks = get_parallel().dcp_group
        out, lse = self._run(layer, ranks.all_gather(rows.contiguous(), dim=1), options, stored)
        return cp_lse_ag_out_rs_mha(out.float(), lse, ranks).flatten(1).to(q.dtype)

    def _run(self, layer: Any, q: Tensor, options: dict[str, Any], stored: Any) -> Any:
        kind = self._layers[layer]
        geometry = kind.geometry

        def paged(slots: Tensor) -> Tensor:
            whole = len(slots) // geometry.page_size * geometry.page_size
            return slots[:whole].view(-1, geometry.page_size, *slots.shape[1:])

        scale = self._unit_scale if geometry.kv_format in ("fp8", "fp8_fnuz") else None
        if geometry.op == "gqa":
            operands = {"v_cache": paged(stored.value()), "v_scale": scale, "blocks": options.get("blocks")}
        else:
            rope = options.get("q_rope")
            rope = None if rope is None else rope.reshape(*q.shape[:2], -1)
            operands = {"q_rope": rope, "indices": options.get("topk_indices")}
        return kind.decoder.run(
            layer,
            self._steps[kind.table],
            q,
            paged(stored.key()),
            sm_scale=layer.scaling,
            cache_scale=scale,
            sinks=options["sinks"].float() if geometry.sinks else None,
            **operands,
        )


def decodes(batch: Any) -> bool:
    return bool(batch.forward_mode.is_decode() or batch.forward_mode.is_target_verify())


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

    # A hybrid model's backend calls these two, and never `forward`.
    def forward_decode(self, *operands: Any, **options: Any) -> Any:
        return self._take_or_pass(super().forward_decode, *operands, **options)

    def forward_extend(self, *operands: Any, **options: Any) -> Any:
        return self._take_or_pass(super().forward_extend, *operands, **options)

    def _take_or_pass(
        self,
        stock: Callable[..., Any],
        q: Tensor,
        k: Any,
        v: Any,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        **options: Any,
    ) -> Any:
        if not (decodes(forward_batch) and self.mla_tune.takes(layer, q, options)):
            return stock(q, k, v, layer, forward_batch, save_kv_cache, **options)
        if save_kv_cache and k is not None:
            cache, slots = self.kv_layers.layer(layer.layer_id), self.mla_tune.new_slots(layer, forward_batch)
            if options.get("k_rope") is not None:
                cache.store_mla(layer, slots, k, options["k_rope"])
            elif get_parallel().dcp_enabled and not self.use_mla:  # It leaves out other ranks' tokens.
                self._set_kv_buffer(forward_batch, layer, slots, k, v)
            else:
                cache.store(layer, slots, k, v)
        return self.mla_tune.attend(layer, q, options, self.kv_layers.read(layer.layer_id))


@functools.cache
def _derived(stock: type) -> type:
    return type(f"Tuned{stock.__name__}", (Backend, stock), {"__module__": __name__})


def stand_before(
    stock: Any, session: Session, runner: Any, layers: dict[Any, Geometry], draft_tokens: int
) -> Any:
    """The two share their attributes, since the stock backend's helpers hold on to it."""
    stock.mla_tune = Steps(session, runner, layers, draft_tokens)
    ours: Any = object.__new__(_derived(stock.__class__))
    ours.__dict__ = vars(stock)
    return ours
