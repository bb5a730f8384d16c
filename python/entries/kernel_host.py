"""The worker of a Python plugin, or of the providers. The harness sweeps their kernels as it does any."""

import ctypes
import gc
import json
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
from host import FoulError, Host
from kernel_calls import Call, ContestCall, PagedCall
from kernel_operands import Operands

from mla_tune import _abi, _plugins, providers
from mla_tune._batch import Batch
from mla_tune._layouts import output_dtype
from mla_tune._lists import slots_of
from mla_tune._plugins import PythonKernel
from mla_tune.errors import InvalidArgumentError
from mla_tune.routes import Geometry, Step


def kernel_json(kernel: PythonKernel, unavailable: str) -> dict[str, Any]:
    def param(name: str, values: list[Any]) -> dict[str, Any]:
        if kernel.is_by_value(name):
            most = 1 if isinstance(values[0], bool) else _plugins.LARGEST_VALUE
            return {"values": list(map(int, values)), "max": most, "help": ", ".join(map(repr, values))}
        meanings = ", ".join(f"{index} is {value!r}" for index, value in enumerate(values))
        return {"values": list(range(len(values))), "max": len(values) - 1, "help": meanings}

    return {
        "name": kernel.name,
        "hash": kernel.build,
        "unavailable": unavailable,
        "features": kernel.features,
        "precision": kernel.declared("precision"),
        "sized_by_capacity": bool(kernel.declared("sized_by_capacity")) or not kernel.is_paged,
        "params": [{"name": name} | param(name, values) for name, values in kernel.grid.items()],
    }


class KernelHost(Host):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: dict[str, PythonKernel] = {}
        self.request: dict[str, Any] = {}
        self.call: Call | None = None
        self.ready: dict[int, Any] = {}  # a call's operands, by the address of their copy of the cache
        self.is_capturing = False
        self.is_spoilt = False  # by a capture that has not ended well
        self.outputs = (
            0,
            0,
        )  # the harness's addresses for the output and the log-sum-exp, or positions and slots
        self.returned: Any = None

    def list_kernels(self, _number: int, _text: bytes) -> int:
        """Gives the address of their JSON."""
        sys.dont_write_bytecode = True  # An edit within the second would run the old code.
        listed: dict[str, Any] = {"kernels": []}
        if self.path:
            sys.argv = [self.path]
            kernels, files = _plugins.load_file(Path(self.path).absolute())
            found = [(kernels, "")]
            paged = [kernel.name for kernel in kernels if kernel.is_paged]
            listed["sources"] = {kernels[0].build: {"files": files, "paged": paged}}
        else:
            found = [_plugins.load_provider(name, self.device) for name in providers.NAMES]
        for kernels, reason in found:
            self.kernels |= {kernel.name: kernel for kernel in kernels}
            listed["kernels"] += [kernel_json(kernel, reason) for kernel in kernels]
        gc.freeze()
        self.listed = ctypes.create_string_buffer(json.dumps(listed).encode())
        return ctypes.addressof(self.listed)

    def begin_request(self, _number: int, text: bytes) -> None:
        if self.is_spoilt:
            raise FoulError("an earlier call spoilt a graph's capture")
        self.request = json.loads(text)
        self.call = self.returned = self.graph = None
        self.ready = {}
        self._use_stream()

    def plan(self, address: int, _text: bytes) -> None:
        if self.call is None:
            geometry, step, sequences = (ctypes.c_void_p * 3).from_address(address)
            self.call = self._make_call(
                _abi.mla_geometry.from_address(geometry),
                _abi.mla_step.from_address(step),
                _abi.mla_sequences.from_address(sequences),
            )
        self.call.plan()

    def run(self, address: int, _text: bytes) -> None:
        call: Any = self.call
        tensors = _abi.mla_tensors.from_address(address)
        if tensors.k.data not in self.ready:
            self.ready[tensors.k.data] = call.operands(self.operands.layer(tensors, call.pages))
            self.outputs = (
                (tensors.positions, tensors.slots) if tensors.positions else (tensors.out.data, tensors.lse)
            )
        self.returned = call.run(self.ready[tensors.k.data])

    def begin_capture(self, number: int, text: bytes) -> None:
        """A wait for the device would spoil the capture, and cost the process. This way it only raises."""
        super().begin_capture(number, text)
        self.is_capturing = self.is_spoilt = True
        torch.cuda.set_sync_debug_mode("error")

    def end_capture(self, number: int, text: bytes) -> None:
        self.is_capturing = False
        torch.cuda.set_sync_debug_mode("default")
        super().end_capture(number, text)
        self.is_spoilt = False

    def abandon_capture(self, number: int, text: bytes) -> None:
        self.end_capture(number, text)

    def deliver(self, _number: int, _text: bytes) -> int:
        """Copies the latest result to where the harness reads it. Says whether it has a log-sum-exp."""
        call: Any = self.call
        name, geometry = self.request["kernel"], call.geometry
        if geometry.op == "indexer":
            self._deliver_choice(name, call)
            return 0
        rows = (call.step.batch * call.step.q_len, geometry.heads)
        out = self._view(self.outputs[0], output_dtype(geometry), *rows, geometry.v_dim)
        lse = self._view(self.outputs[1], torch.float32, *rows)
        output, given = self.returned if isinstance(self.returned, tuple) else (self.returned, None)
        self._check_result(name, output, out.dtype, out.shape)
        out.copy_(output)
        if call.wants_lse:
            if given is None:
                raise FoulError(f'{name} returned no log-sum-exp; return it too, or assume "no_lse"')
            self._check_result(f"for the log-sum-exp, {name}", given, lse.dtype, lse.shape)
        lse.copy_(given) if call.wants_lse else lse.zero_()
        call.excuse(out, lse)
        return int(call.wants_lse)

    def _deliver_choice(self, name: str, call: Call) -> None:
        shape = (call.step.batch * call.step.q_len, call.geometry.topk)
        positions, slots = (self._view(address, torch.int32, *shape) for address in self.outputs)
        self._check_result(name, self.returned, torch.int32, shape)
        positions.copy_(self.returned)
        slots.copy_(slots_of(positions, call.sequences.block_table, call.geometry.page_size))

    def _make_call(self, geometry_struct: Any, step_struct: Any, sequences: Any) -> Call:
        geometry = Geometry._of_struct(geometry_struct)
        step = Step(*(getattr(step_struct, name) for name in Step._fields))
        kernel = self.kernels[self.request["kernel"]]
        arguments = kernel.arguments(self.request["params"])
        self.operands = Operands(self._view, geometry, step)
        batch = Batch.of_lists(self.device) if geometry.is_sparse else self.operands.batch(sequences)
        if batch.qo_indptr is not None and bool((batch.qo_indptr.diff() != step.q_len).any()):
            raise NotImplementedError("needs as many new tokens in every sequence")
        is_checked = self.request["do"] in ("check", "edge")
        kind = PagedCall if kernel.is_paged else ContestCall
        return kind(kernel, arguments, geometry, step, batch, is_checked)

    def _describe(self, error: BaseException) -> tuple[str | None, str]:
        # Triton raises this where a configuration is too large for the device.
        if isinstance(error, NotImplementedError) or type(error).__name__ == "OutOfResources":
            return "unsupported", str(error) or "declines the shape"
        if self.is_capturing and isinstance(error, RuntimeError):  # The same call has just worked outside.
            return "unsupported", f"a graph cannot hold it, but --mode cold can time it: {error}"
        if isinstance(error, InvalidArgumentError) and not self.kernels:
            return "bad_input", str(error)
        described = traceback.TracebackException.from_exception(error)
        own = (str(Path(__file__).parent), _plugins.__file__)
        described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(own)]
        return None, "".join(described.format()).strip()
