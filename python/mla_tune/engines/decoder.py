"""Runs a serving engine's decode steps: one plan for the layers of a step, also inside CUDA graphs."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mla_tune import _streams
from mla_tune.attention import Attention
from mla_tune.engines import recorder
from mla_tune.engines.session import Session
from mla_tune.indexer import Indexer
from mla_tune.routes import Geometry

SAMPLE_SECONDS = 0.05  # at least, from one recorded step to the next
SAMPLE_SHARE = 0.002  # of the time, at most, that goes into them


@dataclass(eq=False)
class DecodeStep:
    """The sequences that decode or verify in a step. A graph's replay finds new values in its tensors."""

    size: int  # with the empty sequences that pad a graph
    q_len: int
    indices: dict[str, Any]  # by their names in Attention.plan


class Decoder:
    """For the layers that share a geometry and their pages.

    The first layer that sees a step plans it. During a capture that puts the plan into the graph, so a
    replay balances its own lengths and needs nothing of the host.
    """

    def __init__(
        self,
        session: Session,
        geometry: Geometry,
        device: torch.device,
        *,
        max_batch: int,
        max_q_len: int,
        kv_capacity: int,
    ) -> None:
        self._session, self._geometry, self._kv_capacity = session, geometry, kv_capacity
        self._limits = (max_batch, max_q_len)
        self._attention = (Indexer if geometry.op == "indexer" else Attention)(
            geometry,
            device=device,
            max_batch=max_batch,
            max_q_len=max_q_len,
            kv_capacity=kv_capacity,
            table=session.table,
            # The engines' own kernels assume as much.
            promises=("padding",) if geometry.cp_size > 1 else ("no_lse", "padding"),
        )
        self._planned: DecodeStep | None = None
        self._counted: DecodeStep | None = None
        self._routes: dict[tuple[int, int], str] = {}  # by size and q_len, as is the next
        self._captured: defaultdict[tuple[int, int], set[object]] = defaultdict(set)  # the layers in graphs
        self._fields = recorder.fields_of(geometry)
        self._sample_due = 0.0

    def holds(self, step: DecodeStep) -> bool:
        """Whether it was made for so large a step."""
        max_batch, max_q_len = self._limits
        return step.q_len <= max_q_len and step.size <= max_batch

    def announce(self, step: DecodeStep, read_lengths: Callable[[], list[int]]) -> None:
        """Call it before every step. A replay calls no layer, so it counts here, by what its graph holds."""
        shape = (step.size, step.q_len)
        if shape in self._captured:
            self._session.by_route[self._routes[shape]] += len(self._captured[shape])
            self._counted = step
        recording = self._session.recorder
        if (
            recording is not None
            and self._session.started
            and (begun := time.monotonic()) >= self._sample_due
        ):
            fields = self._fields | {"layers": self._session.layers[self._geometry] or 1}
            recording.add(fields, step.q_len, self._kv_capacity, read_lengths())
            self._sample_due = begun + max(SAMPLE_SECONDS, (time.monotonic() - begun) / SAMPLE_SHARE)

    def run(self, layer: object, step: DecodeStep, q: Tensor, cache: Tensor, **operands: Any) -> Any:
        """The operands and the results are those of Attention.run, or of Indexer.run."""
        attention, shape = self._attention, (step.size, step.q_len)
        if step is not self._planned:
            # No hints of length, so that eager steps and graphs take the same route: the one for any length.
            attention.plan(q_len=step.q_len, **step.indices)
            self._planned = step
            if shape not in self._routes:
                self._routes[shape] = self._session.note_route(self._geometry, attention.route)
        results = attention.run(q, cache, **operands)
        if _streams.is_capturing(attention.device):
            self._captured[shape].add(layer)
        elif step is not self._counted:
            self._session.by_route[self._routes[shape]] += 1
        return results

    def answer_flashmla(
        self, layer: object, step: DecodeStep, *, q: Tensor, **given: Any
    ) -> tuple[Tensor, None]:
        """In place of DeepSeek V4's call of flash_mla_with_kvcache. Nothing reads the heads that pad it."""
        heads, out = slice(self._geometry.heads), given["out"] if "out" in given else torch.empty_like(q)
        self.run(
            layer,
            step,
            q[:, 0, heads],
            given["k_cache"],
            sm_scale=given["softmax_scale"],
            sinks=given["attn_sink"][heads],
            indices=given["indices"],
            index_lens=given["topk_length"],
            cache2=given["extra_k_cache"],
            indices2=given["extra_indices_in_kvcache"],
            index_lens2=given["extra_topk_length"],
            out=out[:, 0, heads],
        )
        return out, None
