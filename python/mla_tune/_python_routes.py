"""Runs a table's routes to Python kernels, which libmla cannot."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mla_tune import _layouts, _plugins, _streams, paged, providers
from mla_tune._batch import Batch
from mla_tune._handle import Handle
from mla_tune._layer import Layer
from mla_tune._lists import slots_of
from mla_tune._plugins import PythonKernel
from mla_tune.errors import MlaError
from mla_tune.routes import Route, Step

_loaded: dict[tuple[str, str], PythonKernel] = {}  # by name and hash


def keep_plugin(path: Path) -> None:
    _loaded.update({(kernel.name, kernel.code_hash): kernel for kernel in _plugins.load_file(path)[0]})


_provider = functools.cache(_plugins.load_provider)


def _find(name: str, code_hash: str, device: torch.device) -> PythonKernel:
    if (name, code_hash) in _loaded:
        return _loaded[name, code_hash]
    for provider in filter(name.startswith, providers.NAMES):
        kernels, reason = _provider(provider, device)
        for kernel in kernels:
            if kernel.name == name and (reason or kernel.code_hash != code_hash):
                raise NotImplementedError(reason or "another version of it was timed; tune with this one")
            if kernel.name == name:
                return kernel
    raise NotImplementedError("give load_plugin its file, as it was when it was timed")


@dataclasses.dataclass
class _Instance:
    kernel: Any
    assumes: tuple[str, ...]
    in_graph: bool = False
    refusal: str = ""  # of a run

    @property
    def plans_on_host(self) -> bool:
        return "replan" in self.assumes


class PythonRoutes:
    """The latest plan, where its route is a Python kernel's. Otherwise libmla runs its own best."""

    def __init__(self, handle: Handle, promises: frozenset[str]) -> None:
        self._handle, self._promises = handle, promises
        self._instances: dict[object, _Instance | str] = {}  # or why there is none
        self._instance: _Instance | None = None
        self._sequences: paged.Sequences | None = None
        self._planned_in: int | None = None  # the capture
        self._route: Route | None = None
        self._refusal = ""

    def explained(self, native: Route) -> Route:
        if self._route is None:
            return native
        if self._instance is not None:
            return self._route
        reason = f"the table's {self._route.kernel} is left out: {self._refusal}"
        return dataclasses.replace(native, reason=reason)

    def plan(self, step: Step, batch: Batch) -> bool:
        """Whether a Python kernel takes the step."""
        self._instance = self._route = None
        route, build = self._handle.first_choice(step)
        code_hash, is_python, _ = build.partition("-")
        if not is_python:
            return False
        self._route = route
        self._handle.check_batch(step, batch)
        instance = self._instance_for(route, code_hash, step)
        if isinstance(instance, str):
            return self._leave(instance)
        if instance.refusal or batch.qo_indptr is not None:
            return self._leave(instance.refusal or "it takes no qo_indptr")
        if instance.plans_on_host and (_streams.is_capturing(self._handle.device) or not batch.is_plain()):
            return self._leave("it plans on the host, so give it an int32 block_table outside a capture")
        self._instance = instance
        try:
            self._plan(instance, step, batch)
        except NotImplementedError as error:
            if instance.in_graph and instance.plans_on_host:
                raise MlaError(f"a graph holds {route.kernel}, which declines this step: {error}") from error
            return self._leave(str(error))
        return True

    def run(
        self, step: Step, batch: Batch, layer: Layer, out: Tensor | None
    ) -> tuple[Tensor, Tensor | None] | None:
        """None where the step is libmla's."""
        if self._instance is None:
            return None
        self._handle.describe(step, batch, layer, out)
        result = self._run(self._instance, step, batch, self._paged_layer(layer, out))
        if result is None:
            return None
        output, lse = result if isinstance(result, tuple) else (result, None)
        if out is not None and output.data_ptr() != out.data_ptr():
            out.copy_(output)
        return output if out is None else out, lse

    def choose_keys(
        self, step: Step, batch: Batch, q: Tensor, cache: Tensor, weights: Tensor, outputs: dict[str, Tensor]
    ) -> bool:
        """Whether a Python kernel took the step."""
        if self._instance is None:
            return False
        self._handle.describe_choice(step, batch, q, cache, weights, outputs)
        stored = _layouts.in_usual_form(_layouts.Cache(cache), self._handle.geometry)
        positions = self._run(
            self._instance, step, batch, paged.Layer(q, *stored, 1.0, False, weights=weights)
        )
        if positions is None:
            return False
        assert self._sequences is not None
        table, page_size = self._sequences.block_table, self._handle.geometry.page_size
        for name, out in outputs.items():
            out.copy_(slots_of(positions, table, page_size) if name == "slots" else positions)
        return True

    def _run(self, instance: _Instance, step: Step, batch: Batch, layer: paged.Layer) -> Any:
        """None if the kernel declines."""
        capture = _streams.capture_of(self._handle.device)
        instance.in_graph |= capture is not None
        # Lengths may have changed since the plan, unless the caller has promised otherwise.
        holds = "replan" in self._promises and (instance.plans_on_host or capture == self._planned_in)
        try:
            if not holds:
                self._plan(instance, step, batch)
            return instance.kernel.run(self._sequences, layer)
        except NotImplementedError as error:
            instance.refusal = str(error) or "it declined"
            self._leave(instance.refusal)
            return None

    def _leave(self, refusal: str) -> bool:
        self._instance, self._refusal = None, refusal
        return False

    def _instance_for(self, route: Route, code_hash: str, step: Step) -> _Instance | str:
        key = (route.kernel, code_hash, *route.params.items(), step.batch, step.q_len)
        if key not in self._instances:
            try:
                self._instances[key] = self._create(route, code_hash, step)
            except NotImplementedError as error:
                self._instances[key] = str(error)
        return self._instances[key]

    def _create(self, route: Route, code_hash: str, step: Step) -> _Instance:
        geometry, device = self._handle.geometry, self._handle.device
        kernel = _find(str(route.kernel), code_hash, device)
        if not kernel.is_paged:
            raise NotImplementedError("it reads a contest's data, so only an exported submission runs it")
        assumes = tuple(kernel.declared("assumes"))
        if lacking := sorted(set(assumes) - self._promises):
            raise NotImplementedError(f"it needs the promises {lacking}")
        shape = paged.Shape(geometry, device, step.batch, step.q_len)
        return _Instance(kernel.code(shape, **kernel.arguments(route.params)), assumes)

    def _plan(self, instance: _Instance, step: Step, batch: Batch) -> None:
        self._sequences = batch.as_sequences(step, self._handle.geometry)
        self._planned_in = _streams.capture_of(self._handle.device)
        if hasattr(instance.kernel, "plan"):
            instance.kernel.plan(self._sequences)

    def _paged_layer(self, layer: Layer, out: Tensor | None) -> paged.Layer:
        q = layer.q if layer.q_rope is None else torch.cat((layer.q, layer.q_rope), dim=-1)
        geometry = self._handle.geometry
        more: dict[str, Any] = {"sinks": layer.sinks, "q_scale": layer.q_scale, "blocks": layer.blocks}
        if geometry.is_sparse:
            more |= layer.lists_in_usual_form(geometry)
        stored = _layouts.in_usual_form(layer.stored, geometry)
        return paged.Layer(q, *stored, layer.sm_scale, "no_lse" not in self._promises, out, **more)
