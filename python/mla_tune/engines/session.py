"""What a serving engine's backend keeps in each worker: the table, the layers taken, and the reports."""

import atexit
import os
import threading
import time
from collections import Counter

import torch

from mla_tune import _layouts
from mla_tune.engines import decline_if, logger
from mla_tune.engines.counters import Counters, MetricsFile
from mla_tune.engines.handles import fused_handle
from mla_tune.engines.recorder import Recorder
from mla_tune.errors import MlaError
from mla_tune.routes import Geometry, as_table

LOG_SECONDS = 60.0
PUBLISH_SECONDS = 2.0
SAVE_SHARE = 0.003  # of the time, at most, that goes into saving the recording


def cache_format(cache_dtype: torch.dtype, model_dtype: torch.dtype) -> dict[str, str]:
    """A geometry's two types."""
    decline_if(
        model_dtype not in _layouts.HALF_DTYPES, f"the model runs in {model_dtype}, not in bf16 or fp16"
    )
    q_dtype = _layouts.dtype_name(model_dtype)
    known = {model_dtype: q_dtype, torch.float8_e4m3fn: "fp8", torch.float8_e4m3fnuz: "fp8_fnuz"}
    decline_if(cache_dtype not in known, f"a cache of {cache_dtype} under a model in {model_dtype}")
    return {"kv_format": known[cache_dtype], "q_dtype": q_dtype}


def _in_words(geometry: Geometry) -> str:
    heads = f"{geometry.heads}/{geometry.kv_heads}" if geometry.op == "gqa" else geometry.heads
    shown = {
        "window": geometry.window,
        "chunk": geometry.chunk,
        "top": geometry.topk,
        "compress": geometry.compress,
    }
    masks = "".join(f", {name} {size}" for name, size in shown.items() if size)
    kind = geometry.op if geometry.op == "indexer" else geometry.op.upper()
    dims = f"{geometry.qk_dim}/{geometry.v_dim}"
    cache = f"{geometry.kv_format} pages of {geometry.page_size}"
    return f"{kind}, {heads} heads of {dims}, {cache}{masks}"


class Session(Counters):
    """Reads MLA_TABLE and MLA_RECORD. Until `start`, the engine is warming up, and its steps are not real."""

    def __init__(self) -> None:
        super().__init__()
        table, recording = os.environ.get("MLA_TABLE") or None, os.environ.get("MLA_RECORD")
        self.table = as_table(table)
        self.recorder = Recorder(recording) if recording else None
        self.layers: Counter[Geometry] = Counter()  # that were taken
        self.left: Counter[str] = Counter()  # layers, by reason
        self.started = False
        self._table_name = f"the table {table}" if table else "the built-in table"
        self._supported: set[Geometry] = set()
        self._metrics: MetricsFile | None = None
        self._save_due = 0.0
        self._publishing = threading.Lock()

    def check(self, geometry: Geometry, device: torch.device) -> None:
        """Raises UnsupportedError if such a layer must stay with the engine."""
        if geometry in self._supported:
            return
        fused_handle(geometry, device, self.table)
        self._supported.add(geometry)

    def note_taken(self, geometry: Geometry) -> None:
        self.layers[geometry] += 1

    @property
    def taken(self) -> Counter[str]:
        """The layers, by their geometry in words."""
        return Counter(map(_in_words, self.layers.elements()))

    def start(self, engine: str, steps_left: str, metrics_folder: str | None, *, logs: bool) -> None:
        """`logs` is for one worker of those that do the same work."""
        if self.started:
            return
        self.by_route.clear()
        self.passed.clear()
        self.started = True
        if logs:
            (logger.info if self.taken else logger.warning)("%s", self._start_line(engine, steps_left))
        if metrics_folder and os.path.isdir(metrics_folder):  # A worker on another machine has none.
            self._metrics = MetricsFile(metrics_folder)
        atexit.register(self.publish)
        threading.Thread(target=self._report, args=(logs,), name="mla-tune", daemon=True).start()

    def publish(self, *, only_if_due: bool = False) -> None:
        with self._publishing:
            if self._metrics is not None:
                self._metrics.write(self)
            try:
                if self.recorder is not None and not (only_if_due and time.monotonic() < self._save_due):
                    begun = time.thread_time()
                    self.recorder.save()
                    self._save_due = time.monotonic() + (time.thread_time() - begun) / SAVE_SHARE
            except (OSError, MlaError) as error:  # A full disk must not stop the engine.
                logger.error("mla-tune stops recording: %s", error)
                self.recorder = None

    def _start_line(self, engine: str, steps_left: str) -> str:
        taken = "".join(f" [{count} x {geometry}]" for geometry, count in self.taken.items())
        left = "".join(f"; {count} layer{'s' * (count > 1)}: {reason}" for reason, count in self.left.items())
        recording = f". Recording to {self.recorder.path}" if self.recorder else ""
        layers = self.taken.total() + self.left.total()
        return (
            f"mla-tune decodes {self.taken.total()} of {layers} attention layers"
            f"{taken} with {self._table_name}. Left to {engine}: {steps_left}{left}{recording}"
        )

    def _report(self, logs: bool) -> None:
        """In a thread, so that no step waits for a file and an idle engine's figures are final."""
        logged, due = self.summary(), 0.0
        while True:
            time.sleep(PUBLISH_SECONDS)
            self.publish(only_if_due=True)  # Saving holds the interpreter, which the steps need.
            if logs and time.monotonic() >= due and (summary := self.summary()) != logged:
                logger.info("%s", summary)
                logged, due = summary, time.monotonic() + LOG_SECONDS
