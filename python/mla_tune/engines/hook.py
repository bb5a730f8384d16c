"""For an engine that shows us one call at a time: take it or pass it on, say why once, and share a plan."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from mla_tune import _layouts, _streams
from mla_tune._batch import Batch
from mla_tune._handle import Handle, Workspace
from mla_tune._layer import Layer
from mla_tune.engines import decline_if, logger, raise_if_required
from mla_tune.engines.counters import Counters
from mla_tune.engines.handles import fused_handle
from mla_tune.errors import UnsupportedError
from mla_tune.routes import Geometry, Step, TableSource, as_table, read_route

Result = TypeVar("Result")


def dtype_name(dtype: torch.dtype) -> str:
    decline_if(dtype not in _layouts.HALF_DTYPES, f"the model runs in {dtype}, not in bf16 or fp16")
    return _layouts.dtype_name(dtype)


@dataclass
class _Plan:
    sources: Sequence[object]  # held, so that no other object takes their identity
    sizes: object
    place: tuple[int | None, int | None]  # the stream, and the capture
    step: Step
    batch: Batch
    workspace: Workspace
    route: str
    layers: set[int] = field(default_factory=set)


class _Plans(threading.local):
    """Threads that share a model are at different steps."""

    def __init__(self) -> None:
        self.latest: dict[Handle, _Plan] = {}


class Hook(Counters):
    """Counts what it did. Calls inside a CUDA graph count when it is captured, not when it is replayed."""

    def __init__(self, table: TableSource) -> None:
        super().__init__()
        self._table = as_table(table)
        self._handles: dict[tuple[Geometry, torch.device], Handle | str] = {}
        self._plans = _Plans()

    def serve(self, ours: Callable[[], Result], stock: Callable[[], Result]) -> Result:
        if self.error is not None:
            self.passed["an earlier error"] += 1
            return stock()
        try:
            return ours()
        except UnsupportedError as reason:
            self.note_passed(str(reason))
        except Exception as error:
            raise_if_required(error)
            self.error = error
            logger.exception("mla-tune failed, and leaves all attention to the stock path from now on")
        return stock()

    def attend(
        self,
        geometry: Geometry,
        module: object,
        layer: Layer,
        sources: Sequence[object],
        sizes: object,
        describe_step: Callable[[], tuple[Step, Batch]],
        out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Layers share a plan while `sources` are the same objects and `sizes` are equal.

        Engines also change lengths in place, so a module's second call starts a new step too.
        """
        handle = self._handle_for(geometry, layer.q.device)
        place = _streams.stream_and_capture(handle.device)
        plan = self._plans.latest.get(handle)
        if (
            plan is None
            or id(module) in plan.layers
            or (plan.sizes, plan.place) != (sizes, place)
            or any(old is not new for old, new in zip(plan.sources, sources, strict=True))
        ):
            step, batch = describe_step()
            workspace, route = self._plan(handle, step, batch)
            plan = self._plans.latest[handle] = _Plan(sources, sizes, place, step, batch, workspace, route)
        plan.layers.add(id(module))
        result = handle.run(plan.step, plan.batch, plan.workspace, place[0], layer, out)
        self.by_route[plan.route] += 1
        return result

    def _plan(self, handle: Handle, step: Step, batch: Batch) -> tuple[Workspace, str]:
        chosen = handle.choose(step)
        route = self.note_route(handle.geometry, read_route(chosen.route))
        workspace = Workspace.allocate(chosen.workspace, handle.device)
        handle.plan(step, batch, workspace)
        return workspace, route

    def _handle_for(self, geometry: Geometry, device: torch.device) -> Handle:
        if (geometry, device) not in self._handles:
            decline_if(_streams.is_capturing(device), "a graph was captured without a call to warm up")
            try:
                self._handles[geometry, device] = fused_handle(geometry, device, self._table)
            except UnsupportedError as refusal:
                self._handles[geometry, device] = str(refusal)
        handle = self._handles[geometry, device]
        if isinstance(handle, str):
            raise UnsupportedError(handle)
        return handle
