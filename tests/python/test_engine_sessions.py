"""What the backends for vLLM and SGLang share. tests/engines runs the engines themselves."""

import itertools
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import torch

from mla_tune import Geometry, MlaError, UnsupportedError, _streams
from mla_tune.engines import recorder
from mla_tune.engines.decoder import Decoder, DecodeStep
from mla_tune.engines.recorder import Recorder
from mla_tune.engines.session import Session

MLA = recorder.fields_of(Geometry(heads=16))


@pytest.fixture(autouse=True)
def no_settings(monkeypatch: Any) -> None:
    for name in ("MLA_TABLE", "MLA_RECORD", "MLA_REQUIRE"):
        monkeypatch.delenv(name, raising=False)


def workloads(path: Path) -> list[Any]:
    return json.loads(path.read_text())["workloads"]


def test_a_release_that_lacks_what_we_need_still_starts() -> None:
    script = """
import sys
sys.modules["torch"] = sys.modules["vllm"] = None
import mla_tune.engines.vllm
mla_tune.engines.vllm.register()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], check=True, timeout=60, capture_output=True, text=True
    )
    assert "mla-tune stays off" in done.stderr


def test_a_layer_without_a_kernel_is_refused_with_the_reason() -> None:
    with pytest.raises(UnsupportedError, match="qk_dim is 48"):
        Session().check(Geometry.gqa(heads=4, kv_heads=2, head_dim=48), torch.device("cpu"))


def test_a_replay_counts_the_layers_that_its_graph_holds(monkeypatch: Any) -> None:
    session, layers = Session(), (object(), object(), object())
    decoder = Decoder(
        session, Geometry(heads=16), torch.device("cpu"), max_batch=4, max_q_len=1, kv_capacity=64
    )
    cache = torch.zeros(1, 64, 576, dtype=torch.bfloat16)

    def step(size: int, *, announced: bool, run: bool) -> int:
        lengths, table = torch.ones(size, dtype=torch.int32), torch.zeros(size, 1, dtype=torch.int32)
        current, before = DecodeStep(size, 1, {"kv_lens": lengths, "block_table": table}), session.calls
        if announced:
            decoder.announce(current, lengths.tolist)
        for layer in layers if run else ():
            decoder.run(layer, current, torch.zeros(size, 16, 576, dtype=torch.bfloat16), cache, sm_scale=1.0)
        return session.calls - before

    with monkeypatch.context() as capture:
        capture.setattr(_streams, "is_capturing", lambda device: True)
        capture.setattr(_streams, "capture_of", lambda device: 1)
        assert step(2, announced=False, run=True) == 0
    assert step(2, announced=True, run=False) == 3
    assert step(2, announced=True, run=True) == 3
    assert step(3, announced=True, run=True) == 3
    assert step(3, announced=True, run=False) == 0


def test_a_recording_keeps_one_step_of_each_band(tmp_path: Path) -> None:
    recording = Recorder(tmp_path / "steps.json")
    for length in range(1025, 4097):
        recording.add(MLA, 1, 8192, [length, 7, 0, 0])
    recording.add(MLA, 1, 8192, [5000, 7])
    recording.add(MLA, 4, 8192, [2, 9000])
    recording.add(MLA, 1, 8192, [0])
    recording.save()
    common, long, drafts = (workload["lengths"]["each"] for workload in workloads(recording.path))
    assert 1025 < common[0] < 4096
    assert (common[1:], long, drafts) == ([7], [5000, 7], [4, 8192])


def test_recorders_that_share_a_file_keep_each_others_steps(tmp_path: Path) -> None:
    path = tmp_path / "steps.json"

    def record(heads: int) -> None:
        recording = Recorder(path)
        for batch in (1, 2, 4, 8, 16, 32):
            recording.add(MLA | {"heads": heads}, 1, 8192, [100] * batch)
            recording.save()
            assert workloads(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record, (8, 16, 32, 64)))
    assert len(workloads(path)) == 24


def test_a_recording_is_bounded(tmp_path: Path) -> None:
    recording = Recorder(tmp_path / "steps.json")
    for heads in range(1, 400):
        recording.add(MLA | {"heads": heads}, 1, 8192, [100])
    recording.save()
    assert len(workloads(recording.path)) == recorder.MOST_WORKLOADS


def test_a_recording_of_large_batches_keeps_the_newest_steps_and_can_be_read(tmp_path: Path) -> None:
    recording = Recorder(tmp_path / "steps.json")
    for heads in range(1, 41):
        recording.add(MLA | {"heads": heads}, 1, 2**24, [10_000_000] * 4000)
    recording.save()
    assert [workload["heads"] for workload in workloads(recording.path)] == list(range(21, 41))
    command = [sys.executable, "-m", "mla_tune", "shapes", recording.path]
    listed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "20 problems" in listed.stderr


@pytest.mark.parametrize("text", ["batch: 4\nkv_len: 1k\n", '{"name": "mine", "workloads": []}', "[1]"])
def test_another_file_is_never_overwritten(tmp_path: Path, text: str) -> None:
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(MlaError, match="not a recording"):
        Recorder(path)


def test_a_recording_that_cannot_be_saved_does_not_stop_the_engine(
    tmp_path: Path, monkeypatch: Any, caplog: Any
) -> None:
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.setenv("MLA_RECORD", str(folder / "steps.json"))
    session = Session()
    session.recorder.add(MLA, 1, 8192, [100])
    folder.rmdir()
    session.publish()
    assert "stops recording" in caplog.text
    with pytest.raises(MlaError, match="folder cannot be written"):
        Session()


def test_a_slow_save_puts_off_the_next_but_not_the_last(tmp_path: Path, monkeypatch: Any) -> None:
    monkeypatch.setenv("MLA_RECORD", str(path := tmp_path / "steps.json"))
    monkeypatch.setattr(time, "thread_time", itertools.count().__next__)  # Each save takes a second.
    session, counts = Session(), []
    for length, only_if_due in ((100, True), (1000, True), (8000, False)):
        session.recorder.add(MLA, 1, 8192, [length])
        session.publish(only_if_due=only_if_due)
        counts.append(len(json.loads(path.read_text())["workloads"]))
    assert counts == [1, 1, 3]


def test_the_tuner_reads_a_recording(tmp_path: Path) -> None:
    recording = Recorder(tmp_path / "steps.json")
    windowed = Geometry.gqa(heads=8, kv_heads=2, head_dim=128, kv_format="fp8", window=24, soft_cap=4.5)
    recording.add(MLA, 1, 8192, [300, 20])
    recording.add(recorder.fields_of(windowed), 4, 8192, [77])
    recording.save()
    command = [sys.executable, "-m", "mla_tune", "shapes", recording.path]
    listed = subprocess.run(command, check=True, timeout=60, stdout=subprocess.PIPE, text=True).stdout
    assert "300" in listed
    assert "window" in listed
