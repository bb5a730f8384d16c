import importlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import provider_doubles as doubles
from mla_tune import Geometry, MlaError, providers
from mla_tune.paged import PROMISES, Shape
from mla_tune.providers import _operands, _packages, aiter, fa3, flashinfer, flashmla, sdpa
from provider_cases import Case, candidates, check_edges, check_replay, edge_lengths

MODULES = {name: importlib.import_module(f"mla_tune.providers.{name}") for name in providers.NAMES}
CPU = torch.device("cpu")


def mla(heads=2, **fields):
    return Geometry(heads=heads, **fields)


def gqa(heads=4, kv_heads=2, head_dim=64, **fields):
    return Geometry.gqa(heads=heads, kv_heads=kv_heads, head_dim=head_dim, **fields)


def llama(**fields):
    return gqa(32, 8, 128, **fields)


def instances(module, geometry, q_len, device="cpu"):
    return [kernel for kernel, _ in candidates(module, geometry, device, len(edge_lengths(geometry)), q_len)]


def check_on_cpu(module, geometry, q_len, names):
    """Each kernel with its last settings: on one table, on new values in it, and on a wider one."""
    kernels = {type(kernel).__name__: kernel for kernel in instances(module, geometry, q_len)}
    assert list(kernels) == names.split()
    for kernel in kernels.values():
        check_edges(kernel, "cpu")
        Case(geometry, "cpu", [3, 0, 70, 9, 1], q_len, kernel).run_and_check(kernel)
        Case(geometry, "cpu", [0, 2, 1, 5, 66], q_len, kernel, capacity=1024).run_and_check(kernel)


@pytest.fixture
def on_hopper(monkeypatch):
    monkeypatch.setattr(_packages, "nvidia_generation", lambda device: 9)
    monkeypatch.setattr(flashinfer, "WORKSPACE_BYTES", 64)


@pytest.mark.parametrize("name", providers.NAMES)
def test_kernels_keep_the_conventions(name):
    for kernel_name, knobs in MODULES[name].TUNE.items():
        kernel = getattr(MODULES[name], kernel_name)
        assert kernel_name.startswith(name)
        assert (kernel.precision == "fast") == kernel_name.endswith("_fast")
        assert set(kernel.assumes) <= set(PROMISES)
        assert all(isinstance(value, int) and value >= 0 for values in knobs.values() for value in values)


@pytest.mark.parametrize("name", [name for name in providers.NAMES if name != "sdpa"])
def test_a_cpu_is_refused_with_the_reason(name, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(NotImplementedError, match=r"needs .*GPU"):
        MODULES[name].version(CPU)


@pytest.mark.usefixtures("on_hopper")
@pytest.mark.parametrize("module", [flashinfer, flashmla, fa3])
def test_a_missing_package_says_how_to_get_it(module, monkeypatch):
    monkeypatch.setattr(_packages, "is_installed", lambda package: False)
    with pytest.raises(NotImplementedError, match="not installed; pip install"):
        module.version(CPU)


def test_a_package_that_does_not_import_says_why(tmp_path, monkeypatch):
    (tmp_path / "broken_peer.py").write_text("import its_extension")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(NotImplementedError, match=r"broken_peer does not import: .*its_extension"):
        _packages.load("absent_peer", "broken_peer", remedy="")


@pytest.mark.parametrize(
    ("geometry", "q_len", "names"),
    [
        (mla(), 1, "sdpa_bmm sdpa"),
        (mla(kv_format="fp16", page_size=1), 8, "sdpa_bmm sdpa"),
        (mla(kv_format="fp8"), 2, "sdpa_bmm"),
        (gqa(window=50, page_size=16), 3, "sdpa_bmm sdpa"),
        (gqa(kv_format="fp8_fnuz", soft_cap=2.0, window=400), 2, "sdpa_bmm"),
    ],
)
def test_pytorch(geometry, q_len, names):
    check_on_cpu(sdpa, geometry, q_len, names)


def test_pytorch_reads_strided_views_and_fp8_as_bytes():
    case = Case(gqa(kv_format="fp8"), "cpu", [70, 3], 2, sdpa.sdpa_bmm)
    both = torch.stack(
        [side.view(torch.uint8).transpose(1, 2) for side in (case.layer.cache, case.layer.v_cache)], 1
    )
    keys, values = both.transpose(2, 3).unbind(1)
    q = case.layer.q.transpose(0, 1).contiguous().transpose(0, 1)
    case.check(
        sdpa.sdpa_bmm(case.shape).run(case.sequences, case.layer._replace(q=q, cache=keys, v_cache=values))
    )


@pytest.mark.usefixtures("on_hopper")
@pytest.mark.parametrize(
    ("geometry", "q_len", "names"),
    [
        (mla(page_size=16), 2, "flashinfer_mla"),
        (mla(8, kv_format="fp8"), 1, "flashinfer_mla flashinfer_mla_fast"),
        (gqa(window=50), 3, "flashinfer_gqa flashinfer_xqa"),
        (gqa(kv_format="fp8"), 1, "flashinfer_gqa flashinfer_xqa_fast"),
        (gqa(sinks=True), 1, "flashinfer_xqa"),
        (gqa(soft_cap=2.0, page_size=5), 1, "flashinfer_gqa"),
    ],
)
def test_flashinfer_arguments(geometry, q_len, names, monkeypatch):
    monkeypatch.setitem(sys.modules, "flashinfer", doubles.flashinfer())
    check_on_cpu(flashinfer, geometry, q_len, names)


@pytest.mark.usefixtures("on_hopper")
def test_flashinfer_plans_for_every_layers_softmax_scale(monkeypatch):
    monkeypatch.setitem(sys.modules, "flashinfer", doubles.flashinfer())
    kernel = flashinfer.flashinfer_mla(Shape(mla(), CPU, 2, 1))
    for lengths in ([5, 70], [66, 2]):
        case = Case(mla(), "cpu", lengths, 1, kernel)
        case.plan(kernel)
        for sm_scale in (0.05, 0.1):
            case.layer = case.layer._replace(sm_scale=sm_scale)
            case.check(kernel.run(case.sequences, case.layer))


@pytest.mark.parametrize("schedules_in_first_call", [True, False])
def test_flashmla_arguments(schedules_in_first_call, monkeypatch):
    monkeypatch.setitem(sys.modules, "flash_mla", doubles.flash_mla(schedules_in_first_call))
    check_on_cpu(flashmla, mla(), 3, "flashmla_dense")
    assert not instances(flashmla, mla(page_size=16), 1)


@pytest.mark.parametrize(
    ("geometry", "q_len", "names"),
    [
        (mla(), 2, "fa3_mla"),
        (mla(9), 8, "fa3_mla_wide"),
        (gqa(window=50, soft_cap=2.0), 3, "fa3_gqa"),
        (gqa(kv_format="fp8", page_size=16), 1, "fa3_gqa_fast"),
        (
            Geometry(op="gqa", heads=4, kv_heads=2, qk_dim=192, v_dim=128, sinks=True, window=50),
            2,
            "fa3_sinks",
        ),
        (gqa(kv_format="fp8", sinks=True), 1, "fa3_sinks_fast"),
    ],
)
def test_fa3_arguments(geometry, q_len, names, monkeypatch):
    monkeypatch.setitem(sys.modules, "flash_attn_interface", doubles.flash_attn_interface())
    check_on_cpu(fa3, geometry, q_len, names)


@pytest.mark.parametrize(
    ("architecture", "geometry", "q_len", "names"),
    [
        ("gfx942", mla(16, page_size=16), 2, "aiter_mla"),
        ("gfx942", mla(16, kv_format="fp8_fnuz"), 1, "aiter_mla_fast"),
        ("gfx950", mla(64, kv_format="fp8"), 1, "aiter_mla_fast"),
        ("gfx942", mla(16, kv_format="fp8"), 1, ""),
        ("gfx950", mla(16), 5, ""),
    ],
)
def test_aiter_arguments(architecture, geometry, q_len, names, monkeypatch):
    fp8_dtype = {"gfx942": torch.float8_e4m3fnuz, "gfx950": torch.float8_e4m3fn}[architecture]
    monkeypatch.setattr(_packages, "amd_architecture", lambda device: architecture)
    monkeypatch.setitem(sys.modules, "aiter", doubles.aiter(fp8_dtype))
    check_on_cpu(aiter, geometry, q_len, names)


def test_a_capture_gets_the_scale_of_the_latest_eager_call(monkeypatch):
    read, scale = _operands.HostScales(), torch.tensor(0.5)
    assert [read(scale), read(scale.fill_(0.25))] == [0.5, 0.25]
    monkeypatch.setattr(_operands, "is_capturing", lambda device: True)
    assert read(scale.fill_(2.0)) == 0.25
    with pytest.raises(MlaError, match="eagerly first"):
        read(torch.tensor(0.25))


@pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="vLLM is not installed")
def test_vllm_triton_in_the_interpreter():
    # Triton reads its switch on import. The interpreter has no bf16.
    program = """from test_providers import *
geometry = gqa(2, 1, kv_format="fp16", window=50, soft_cap=2.0)
check_edges(instances(MODULES["vllm_triton"], geometry, 2)[0], "cpu")"""
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=300)


@pytest.mark.gpu
@pytest.mark.parametrize("name", providers.NAMES)
@pytest.mark.parametrize(
    ("geometry", "q_len"),
    [
        (mla(16), 1),
        (mla(64), 2),
        (mla(8, kv_format="fp8"), 4),
        (mla(16, kv_format="fp8"), 1),
        (llama(page_size=16), 2),
        (llama(kv_format="fp8"), 1),
        (llama(window=100, soft_cap=2.0), 1),
        (gqa(16, 2, 64, sinks=True, window=128, page_size=16), 1),
    ],
)
def test_installed_packages(name, geometry, q_len):
    try:
        assert MODULES[name].version(torch.device("cuda"))
    except NotImplementedError as reason:
        pytest.skip(str(reason))
    kernels = instances(MODULES[name], geometry, q_len, "cuda")
    if not kernels:
        pytest.skip("it has no kernel for this geometry")
    for kernel in kernels:
        check_edges(kernel, "cuda", capacity=128 << 10)
        check_replay(kernel)
