"""mla_attention and its calls, on tensors."""

import ctypes
import warnings
import weakref

import torch
from torch import Tensor

from mla_tune import _abi, _layouts, _streams
from mla_tune._batch import Batch
from mla_tune._calls import Call, KnownCalls, places
from mla_tune._layer import Layer
from mla_tune._layouts import address_and_strides, check
from mla_tune._lists import describe_blocks
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry, Route, Step, Table, read_route

_MODES = (None, *_abi.names_of("MLA_MODE_")[1:])  # None is MLA_MODE_ANY.


_BATCH = " ".join(Batch._fields)
_RUN_PLACES = places(  # of a Batch, the output and a Layer's tensors
    _BATCH,
    """out.data q.data k.data k_scale.data v.data v_scale.data q_rope.data sinks q_scale lists.indices
    lists.indices lists.lens k2.data k2_scale lists2.indices lists2.lens""",
)
_CHOICE_PLACES = places(_BATCH, "q.data k.data weights positions slots")


class Workspace:
    def __init__(self, state: Tensor, scratch: Tensor) -> None:
        self.state, self.scratch = state, scratch
        self.struct = _abi.mla_workspace(state.data_ptr(), state.numel(), scratch.data_ptr(), scratch.numel())

    @classmethod
    def allocate(cls, size: _abi.mla_workspace_size, device: torch.device) -> "Workspace":
        sizes = (size.state_bytes, size.scratch_bytes)
        return cls(*(torch.empty(count, dtype=torch.uint8, device=device) for count in sizes))

    def record_stream(self, stream: torch.cuda.Stream) -> None:
        """PyTorch reuses freed memory without waiting for any stream but the one that allocated it."""
        for part in (self.state, self.scratch):
            part.record_stream(stream)


def _token_count(step: Step, batch: Batch) -> int | str:
    return step.batch * step.q_len if batch.qo_indptr is None else "tokens"


class Handle:
    def __init__(
        self,
        geometry: Geometry,
        device: torch.device,
        table: Table | None,
        flags: int = 0,
        mode: str | None = None,
    ) -> None:
        self.geometry = geometry
        self.device = device
        self._is_sparse, self._heads, self._v_dim = geometry.is_sparse, geometry.heads, geometry.v_dim
        options = _abi.mla_attention_options(
            struct_size=ctypes.sizeof(_abi.mla_attention_options),
            backend=_layouts.backend_of(device),
            device_index=device.index or 0,
            table=None if table is None else table._pointer,
            flags=flags,
            mode=_abi.value_of("mode", mode, _MODES),
        )
        struct = geometry._struct()
        self._dtypes = (_layouts.QUERY_DTYPES[struct.q_dtype],)
        self.out_dtype = _layouts.output_dtype(geometry)
        self.checks_values = device.type == "cpu" and not self._is_sparse  # of a Batch, in every call
        self._known = KnownCalls[None](_CHOICE_PLACES if geometry.op == "indexer" else _RUN_PLACES)
        self._pointer = ctypes.c_void_p()
        self._latest: tuple[Step, _abi.mla_step_plan] | None = None
        _abi.mla_attention_create(struct, options, self._pointer)
        weakref.finalize(self, _abi.mla_attention_destroy, self._pointer)

    def warn_of_foreign_table(self, stacklevel: int) -> None:
        reason = read_route(self.choose(Step(1, 1, 1)).route).reason
        if reason.startswith("the table was measured on another device ("):
            warnings.warn(f"{reason}, so untuned kernels will run", RuntimeWarning, stacklevel + 1)

    def worst_workspace(self, limits: Step) -> _abi.mla_workspace_size:
        size = _abi.mla_workspace_size()
        _abi.mla_worst_workspace(self._pointer, limits.struct(), size)
        return size

    def choose(self, step: Step) -> _abi.mla_step_plan:
        latest = self._latest
        if latest is None or latest[0] != step:
            latest = (step, _abi.mla_step_plan())
            _abi.mla_choose(self._pointer, step.struct(), latest[1])
            self._latest = latest
        return latest[1]

    def first_choice(self, step: Step) -> tuple[Route, str]:
        """The table's route and its kernel's build, also where libmla cannot run it."""
        route, build = _abi.mla_route(), ctypes.c_char_p()
        _abi.mla_first_choice(self._pointer, step.struct(), route, build)
        return read_route(route), (build.value or b"").decode()

    def check_batch(self, step: Step, batch: Batch) -> _abi.mla_sequences:
        if self._is_sparse:
            return _abi.mla_sequences()
        sequences = batch.struct(step.batch, self.device)
        if self.checks_values:
            batch.check_lengths(step, self.geometry)
        return sequences

    def plan(self, step: Step, batch: Batch, workspace: Workspace) -> None:
        sequences = self.check_batch(step, batch)
        stream = _streams.stream_of(self.device)
        plan = _abi.mla_step_plan()
        _abi.mla_plan(self._pointer, step.struct(), sequences, workspace.struct, stream, plan)
        self._latest = (step, plan)

    def describe(self, step: Step, batch: Batch, layer: Layer, out: Tensor | None) -> Call:
        """Checks a run's operands. The call lacks the softmax's scale and the addresses of new outputs."""
        sizes, operands = step[:2], (*batch, out, *layer[1:])
        if known := self._known.find(sizes, operands):
            call = known[0]
        else:
            call = self._describe_anew(step, batch, layer, out)
            self._known.keep(sizes, operands, call, None)
        if self.checks_values:
            self._check_values(step, batch, layer.q, layer.cache)
        return call

    def _check_values(self, step: Step, batch: Batch, q: Tensor, cache: Tensor) -> None:
        """The lengths may have changed since the plan."""
        batch.check_lengths(step, self.geometry)
        batch.check_addresses(self.geometry, step.q_len, len(cache), len(q))

    def _describe_anew(self, step: Step, batch: Batch, layer: Layer, out: Tensor | None) -> Call:
        geometry, call = self.geometry, Call()
        if not self._is_sparse:
            call.sequences = batch.struct(step.batch, self.device)
        tensors = call.tensors
        self._describe_query(layer, _token_count(step, batch), tensors)
        if layer.blocks is not None or geometry.index_block:
            describe_blocks(layer.blocks, geometry, len(layer.q), self.device, tensors)
        if self._is_sparse:
            layer.describe_sparse(geometry, self.device, tensors)
        else:
            layer.refuse_from("indices", "the geometry is dense; set its topk")
            layer.stored.describe(geometry, self.device, tensors)
        if layer.sinks is not None:
            check("sinks", layer.sinks, self.device, (torch.float32,), (geometry.heads,))
            tensors.sinks = layer.sinks.data_ptr()
        tensors.rows, row_bytes = len(layer.q), geometry.v_dim * self.out_dtype.itemsize
        if out is None:
            tensors.out = (None, geometry.heads * row_bytes, row_bytes)
        else:
            check("out", out, self.device, (self.out_dtype,), (*layer.q.shape[:2], geometry.v_dim))
            tensors.out = address_and_strides(out)
        return call

    def run(
        self,
        step: Step,
        batch: Batch,
        workspace: Workspace,
        stream: int | None,
        layer: Layer,
        out: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        call, q = self.describe(step, batch, layer, out), layer.q
        tokens = call.tensors.rows
        out = q.new_empty(tokens, self._heads, self._v_dim, dtype=self.out_dtype) if out is None else out
        lse = q.new_empty(tokens, self._heads, dtype=torch.float32)
        if not self._is_sparse and layer.cache.shape[0] == 0:
            # Every sequence is empty, and the cache has no address.
            out.zero_()
            lse.fill_(-torch.inf)
        elif tokens > 0:
            self.launch(step, call, workspace, stream, layer.sm_scale, out, lse)
        return out, lse

    def launch(
        self,
        step: Step,
        call: Call,
        workspace: Workspace,
        stream: int | None,
        sm_scale: float,
        out: Tensor,
        lse: Tensor,
    ) -> None:
        tensors = call.tensors
        tensors.sm_scale, tensors.out.data, tensors.lse = sm_scale, out.data_ptr(), lse.data_ptr()
        _abi.mla_run(self.choose(step), call.sequences, tensors, workspace.struct, stream)

    def describe_choice(
        self, step: Step, batch: Batch, q: Tensor, cache: Tensor, weights: Tensor, outputs: dict[str, Tensor]
    ) -> Call:
        """Checks an indexer's operands. `outputs` has positions, slots or both."""
        sizes, operands = (
            step[:2],
            (*batch, q, cache, weights, outputs.get("positions"), outputs.get("slots")),
        )
        if known := self._known.find(sizes, operands):
            call = known[0]
        else:
            call = self._describe_choice_anew(step, batch, q, cache, {"weights": weights, **outputs})
            self._known.keep(sizes, operands, call, None)
        if self.checks_values:
            self._check_values(step, batch, q, cache)
        return call

    def _describe_choice_anew(
        self, step: Step, batch: Batch, q: Tensor, cache: Tensor, rows: dict[str, Tensor]
    ) -> Call:
        geometry, call = self.geometry, Call()
        call.sequences = batch.struct(step.batch, self.device)
        check("q", q, self.device, self._dtypes, (_token_count(step, batch), geometry.heads, geometry.qk_dim))
        cache = _layouts.without_kv_head(cache)
        pages = _layouts.pages_layout(
            "cache", cache, geometry.kv_format, geometry.page_size, geometry.qk_dim, self.device
        )
        if len(cache) * geometry.page_size >= 2**31:
            raise InvalidArgumentError("cache has more slots than int32 can name")
        call.tensors.q, call.tensors.k = address_and_strides(q), pages
        for name, tensor in rows.items():
            dtype, width = (
                (torch.float32, geometry.heads) if name == "weights" else (torch.int32, geometry.topk)
            )
            check(name, tensor, self.device, (dtype,), (len(q), width))
            if not tensor.is_contiguous():
                raise InvalidArgumentError(f"{name} has strides {tensor.stride()}; make it contiguous")
            setattr(call.tensors, name, tensor.data_ptr())
        return call

    def choose_keys(
        self,
        step: Step,
        batch: Batch,
        workspace: Workspace,
        stream: int | None,
        q: Tensor,
        cache: Tensor,
        weights: Tensor,
        outputs: dict[str, Tensor],
    ) -> None:
        call, pages = self.describe_choice(step, batch, q, cache, weights, outputs), cache.shape[0]
        if batch.qo_indptr is not None or pages == 0:  # Rows past the last sequence's are not written.
            for tensor in outputs.values():
                tensor.fill_(-1)
        if q.shape[0] > 0 and pages > 0:
            _abi.mla_run(self.choose(step), call.sequences, call.tensors, workspace.struct, stream)

    def _describe_query(self, layer: Layer, tokens: int | str, tensors: _abi.mla_tensors) -> None:
        geometry = self.geometry
        if layer.q_rope is not None and geometry.op == "gqa":
            raise InvalidArgumentError("op gqa takes a joined q; leave q_rope out")
        width = geometry.qk_dim if layer.q_rope is None else geometry.v_dim
        check("q", layer.q, self.device, self._dtypes, (tokens, geometry.heads, width))
        tensors.q = address_and_strides(layer.q)
        if layer.q_scale is not None:
            tensors.q_scale = _layouts.tensor_scale_address("q_scale", layer.q_scale, self.device)
        if layer.q_rope is not None:
            shape = (*layer.q.shape[:2], geometry.qk_dim - width)
            check("q_rope", layer.q_rope, self.device, self._dtypes, shape)
            tensors.q_rope = address_and_strides(layer.q_rope)
