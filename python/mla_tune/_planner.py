"""The latest plan of an Attention, kept right across threads, streams and graphs."""

import threading

import torch
from torch import Tensor

from mla_tune import _streams
from mla_tune._batch import Batch
from mla_tune._handle import Handle, Workspace
from mla_tune._layer import Layer
from mla_tune._python_routes import PythonRoutes
from mla_tune.errors import InvalidArgumentError, MlaError
from mla_tune.routes import Route, Step, read_route


class Planner:
    """Hold `lock` around each call.

    `bounds` is an empty tensor that stands for a plan; its shape is [0, batch, q_len, kv_capacity].
    """

    def __init__(self, handle: Handle, limits: Step, python: PythonRoutes | None = None) -> None:
        self.lock = threading.Lock()
        self.step = limits  # of the latest plan, once there is one
        self._handle, self._limits, self._python = handle, limits, python
        self._workspace = Workspace.allocate(handle.worst_workspace(limits), handle.device)
        # A replay plans again at a time that we do not see, so graphs have a state of their own.
        self._graph_workspace = Workspace(torch.empty_like(self._workspace.state), self._workspace.scratch)
        self._prepared: tuple[Step, int | None] | None = None  # the latest step set up, and in which capture
        self._thread: threading.Thread | None = None  # that made the latest plan
        self._several_threads_plan = False
        self._stream: torch.cuda.Stream | None = None  # that used the workspace last

    def plan(self, step: Step, batch: Batch) -> None:
        for name, value, limit in zip(("batch", "q_len", "kv_capacity"), step, self._limits, strict=False):
            if value > limit:
                raise InvalidArgumentError(
                    f"{name} is {value}, and this Attention was made for at most {limit}"
                )
        _, capture, workspace = self._take_workspace()
        is_native = self._python is None or not self._python.plan(step, batch)
        if is_native:
            self._handle.plan(step, batch, workspace)
        thread = threading.current_thread()
        self._several_threads_plan |= self._thread not in (None, thread)
        self.step, self._prepared, self._thread = step, (step, capture) if is_native else None, thread

    def route(self) -> Route:
        native = read_route(self._handle.choose(self.step).route)
        return native if self._python is None else self._python.explained(native)

    def sign(self, bounds: Tensor) -> None:
        """Compiled code stores a plan's tensors outside the lock, perhaps over those of a later plan."""
        vars(bounds)["planned_by"] = self._thread

    def run(
        self, bounds: Tensor, batch: Batch, layer: Layer, out: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        step = self._step_of(bounds)
        stream, capture, workspace = self._take_workspace()
        if self._python is not None and step is self.step:
            result = self._python.run(step, batch, layer, out)
            if result is not None:
                output, lse = result
                return output, output.new_empty(output.shape[:2], dtype=torch.float32) if lse is None else lse
        self._prepare(step, batch, capture, workspace)
        return self._handle.run(step, batch, workspace, stream, layer, out)

    def choose_keys(
        self,
        bounds: Tensor,
        batch: Batch,
        q: Tensor,
        cache: Tensor,
        weights: Tensor,
        outputs: dict[str, Tensor],
    ) -> None:
        step = self._step_of(bounds)
        stream, capture, workspace = self._take_workspace()
        python = self._python if step is self.step else None
        if python is not None and python.choose_keys(step, batch, q, cache, weights, outputs):
            return
        self._prepare(step, batch, capture, workspace)
        self._handle.choose_keys(step, batch, workspace, stream, q, cache, weights, outputs)

    def _step_of(self, bounds: Tensor) -> Step:
        if self._several_threads_plan:
            thread = threading.current_thread()
            if self._thread is not thread or getattr(bounds, "planned_by", thread) is not thread:
                raise MlaError(
                    "several threads plan on this Attention, and the latest plan is another thread's; "
                    "give each its own Attention"
                )
        if self.step[:3] != bounds.shape[1:]:  # The compiler has moved this run past the next plan.
            return Step(*bounds.shape[1:])
        return self.step

    def _prepare(self, step: Step, batch: Batch, capture: int | None, workspace: Workspace) -> None:
        if self._prepared != (step, capture):  # Each graph holds its own plan, which no later one can spoil.
            self._handle.plan(step, batch, workspace)
            self._prepared = (step, capture)

    def _take_workspace(self) -> tuple[int | None, int | None, Workspace]:
        """With the stream and the capture. A stream waits, on the device, for the one that had it before."""
        device = self._handle.device
        stream, capture = _streams.stream_and_capture(device)
        if capture is not None:
            return stream, capture, self._graph_workspace
        previous = self._stream
        if stream is not None and (previous is None or previous.cuda_stream != stream):
            self._stream = torch.cuda.current_stream(device)
            self._workspace.record_stream(self._stream)
            if previous is not None:
                self._stream.wait_stream(previous)
        return stream, None, self._workspace
