"""The HIP backend without a card: code objects, declarations, the emulator, and a double of the runtime."""

import ctypes.util
import json
import os
import re
import runpy
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from test_check import case

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MLA_BUILD", ROOT / "build")).resolve()
LDS_BYTES = {"gfx942": 64 << 10, "gfx950": 160 << 10}
DOUBLE = BUILD / "libhip_double.so"
COUNTS = runpy.run_path(str(ROOT / "scripts" / "amd_counts.py"))
LLVM = Path("/usr/lib/llvm-22/bin")
SMALL = "batch: 2\nkv_len: 100\npage_size: 1\nkernels: [splitk, bmm]\nkv_format: {}"
QUICK = ["--mode", "cold"]
BROKEN_FP8_MFMA, BROKEN_FP4_CONVERSION, BROKEN_HALF_TRANSPOSE, BROKEN_DIRECT_LOAD = 3, 4, 12, 14


def cache_setting(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


# With the toolchain installed, a missing code object is a failure and no reason to skip.
pytestmark = pytest.mark.skipif(
    not (LLVM / "lld").exists()
    or not (BUILD / "CMakeCache.txt").exists()
    or cache_setting("MLA_HIP") == "OFF"
    or cache_setting("MLA_SANITIZERS") != "",
    reason="this build has no HIP toolchain",
)


@pytest.fixture
def machine(monkeypatch):
    def describe(cards, **settings):
        for name in ("MLA_HIP_LIBRARY", "MLA_ROCBLAS_LIBRARY"):
            monkeypatch.setenv(name, str(DOUBLE))
        for name, value in {"cards": cards, **settings}.items():
            monkeypatch.setenv(f"DOUBLE_{name.upper()}", str(value))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    return describe


def llvm(tool, *words):
    return subprocess.run([LLVM / tool, *words], capture_output=True, text=True, check=True).stdout


def kernels_of(path):
    """Each kernel's metadata, with its instructions under "code"."""
    code = dict(re.findall(r"<(\w+)>:\n(.*?)(?=\n\n|\Z)", llvm("llvm-objdump", "-d", path), re.DOTALL))
    for entry in llvm("llvm-readelf", "--notes", path).split("- .agpr_count")[1:]:
        fields = dict(re.findall(r"^    \.(\w+): +(\S+)$", entry, re.MULTILINE))
        yield {**fields, "code": code[fields["name"]]}


@pytest.mark.parametrize("arch", LDS_BYTES)
def test_attention_uses_mfma_spills_nothing_and_fits_the_lds(arch):
    sources = [*ROOT.glob("kernels/hip/*/*.hip"), *ROOT.glob("harness/probes/*.hip")]
    kernels = {
        kernel["name"]: kernel
        for source in sources
        for kernel in kernels_of(BUILD / "hsaco" / f"{source.stem}.{arch}.hsaco")
    }
    attention = {name: kernel for name, kernel in kernels.items() if name.startswith("attend_")}
    assert {"attend_mla_bf16", "attend_mla_fp8_fast", "attend_gqa512_fp8"} < set(attention)
    assert {"attend_sparse_dsv32", "attend_sparse_dsv4"} < set(attention)
    for name, kernel in kernels.items():
        assert int(kernel["group_segment_fixed_size"]) <= LDS_BYTES[arch], name
        assert kernel["wavefront_size"] == "64", name
    for name, kernel in attention.items():
        spills = [
            kernel[key] for key in ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size")
        ]
        assert spills == ["0", "0", "0"], name
        assert "v_mfma_f32_16x16x" in kernel["code"], name
        assert "global_load_dwordx4" in kernel["code"], name
        # Either would end the overlap of loads with computing. The next test has the waits of rings.
        assert "flat_" not in kernel["code"], name
        assert "ring" in name or not re.search(r"s_waitcnt vmcnt\(0\).*\n\s+s_barrier", kernel["code"]), name
    assert "_fp8_fp8" in attention["attend_mla_fp8_fast"]["code"]
    assert ("v_cvt_scalef32_pk_bf16_fp4" in attention["attend_mla_mxfp4"]["code"]) == (arch == "gfx950")


def test_a_ring_loads_directly_and_waits_only_where_we_say():
    rings = COUNTS["disassemble"](BUILD / "hsaco" / "ring.gfx950.hsaco")
    assert len(rings) == 20
    for name, kernel in rings.items():
        loop = kernel.loading_loop()
        names = [line.split()[0] for line in loop]
        assert sum("mfma" in word for word in names) == len(kernel.find("v_mfma")), name
        loads = [word for word in names if word.startswith("global_")]
        assert loads, name
        assert all(word.startswith("global_load_lds") for word in loads), name
        assert ("ds_read_b64_tr_b16" in names) == name.endswith("bf16"), name
        assert ("ds_read_b64_tr_b8" in names) == ("fp8" in name), name
        assert ("v_mfma_f32_16x16x128_f8f6f4" in names) == name.endswith("fast"), name
        # From the first barrier on, through the loads and both products, nothing waits for global memory.
        first_load = names.index(loads[0])
        barrier = max(index for index, word in enumerate(names[:first_load]) if word == "s_barrier")
        last_mfma = max(index for index, word in enumerate(names[:barrier]) if "mfma" in word)
        assert not [line for line in loop[barrier:] + loop[:last_mfma] if "vmcnt" in line], name
        stages = int(re.search(r"x(\d)_", name)[1])
        assert kernel.find(rf"s_waitcnt vmcnt\({(stages - 2) * len(loads)}\)"), name


def test_the_docs_give_the_counts_of_this_build():
    def rows(lines):
        cells = [line.strip("| \n").split(" | ") for line in lines]
        return {
            tuple(row[:5]): [float(cell) for cell in row[5:]]
            for row in cells
            if len(row) == 8 and row[0].isdigit()
        }

    documented = rows((ROOT / "docs" / "amd.md").read_text().splitlines())
    counted = rows(COUNTS["table"](BUILD))
    assert len(counted) == 28
    assert set(documented) == set(counted)
    for form, counts in counted.items():  # Releases of the compiler differ a little.
        assert documented[form] == pytest.approx(counts, rel=0.1), form


@pytest.mark.parametrize("release", [6, 7])
def test_our_declarations_agree_with_amds_headers(release):
    headers = BUILD / "rocm-headers" / str(release)
    if not headers.exists():
        pytest.skip("scripts/test.sh fetches the headers")
    assert f"define HIP_VERSION_MAJOR {release}" in (headers / "hip" / "hip_version.h").read_text()
    command = ["c++", "-std=c++20", "-fsyntax-only", "-I.", "-Iinclude", "-isystem", headers]
    subprocess.run([*command, "tests/hip/header_check.cpp"], cwd=ROOT, check=True)


def test_the_program_needs_no_library_of_rocm_or_boost(tool):
    assert not re.search(
        "hip|roc|boost", " ".join(re.findall(r"\[(lib.*)\]", llvm("llvm-readelf", "-d", tool.program)))
    )


def expect_no_device(tool, words):
    (entry,) = [device for device in tool.json("devices") if device["backend"] == "hip"]
    assert not entry["available"]
    assert words in entry["reason"]
    assert "\n" not in entry["reason"]
    assert words in tool.run("--shapes", "quick", "--backend", "hip", code=3).stderr
    assert words in tool.run("devices", "--backend", "hip", code=3).stderr
    assert not tool.database.exists()


@pytest.mark.skipif(
    not ctypes.util.find_library("amdhip64") or Path("/dev/kfd").exists(), reason="it needs HIP and no card"
)
def test_the_real_runtime_finds_no_card(tool):
    expect_no_device(tool, "no AMD GPU was found")


def test_a_missing_or_foreign_runtime_is_named(tool, monkeypatch):
    monkeypatch.setenv("MLA_HIP_LIBRARY", "/absent/libamdhip64.so")
    expect_no_device(tool, "cannot load /absent/libamdhip64.so")
    monkeypatch.setenv("MLA_HIP_LIBRARY", "libm.so.6")
    expect_no_device(tool, "does not export hipRuntimeGetVersion")


@pytest.mark.parametrize(
    ("cards", "version", "words"),
    [
        ("", 70000000, "no AMD GPU was found"),
        ("gfx90a", 70000000, "is gfx90a; the kernels need gfx942 or gfx950"),
        ("gfx942", 50731921, "HIP 5.7 is too old"),
        ("gfx950", 60342134, "HIP 6.3 is too old for gfx950"),
    ],
)
def test_an_unusable_card_gives_its_reason(tool, machine, cards, version, words):
    machine(cards, version=version)
    expect_no_device(tool, words)
    if "too old" in words:  # The CPU must not stand in for a card that an upgrade would make usable.
        assert words in tool.run("kernels", code=3).stderr
    else:
        assert "double" not in tool.run("kernels").stdout.splitlines()[0]


def test_each_card_gets_its_own_kernels_and_fp8(tool, machine):
    machine("gfx1036 gfx942 gfx950")
    cards = tool.json("devices", "--backend", "hip")
    assert [(card["arch"], card["fp8_format"]) for card in cards] == [(942, "fp8_fnuz"), (950, "fp8")]
    for card, other in zip(cards, ("gfx950", "gfx942"), strict=True):
        assert set(card["self_test"].values()) == {"ok"}
        assert ("the wide fp8 MFMA" in card["self_test"]) == (card["arch"] == 950)
        assert card["cache_bytes"] == 256 << 20
        assert len(card["disabled_kernels"]) == 5
        assert all(other in name for name in card["disabled_kernels"])


@pytest.mark.parametrize(("arch", "kv_format"), [("gfx942", "fp8_fnuz"), ("gfx950", "fp8")])
def test_auto_tunes_on_the_card_and_its_table_reads_anywhere(tool, machine, arch, kv_format):
    machine(arch)
    tool.run("--shapes", tool.write(SMALL.format(kv_format)), *QUICK)
    trials = set(tool.query("SELECT backend, kernel, status FROM timings"))
    assert trials == {("hip", f"splitk_{arch}", "ok"), ("hip", "bmm_rocblas", "ok")}
    machine("")
    assert tool.json("route", "--batch", 2, "--kv-len", 100, "--q-len", 1)["match"] != "fallback"


def test_profile_marks_its_calls_for_rocprof(tool, machine, monkeypatch):
    machine("gfx942")
    source = """#include <stdio.h>
        int roctxProfilerResume(long thread) { return puts("resume"); }
        int roctxProfilerPause(long thread) { return puts("pause"); }"""
    library = tool.folder / "roctx.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    words = ["profile", "--batch", 1, "--kv-len", 16, "--run-only"]
    monkeypatch.setenv("MLA_ROCTX_LIBRARY", str(library))
    assert tool.run(*words).stderr.split() == ["resume", "pause"]
    library.unlink()
    assert "not marked for rocprofv3" in tool.run(*words).stderr


def test_a_failed_form_disables_only_what_needs_it(tool, machine):
    machine("gfx950", broken=BROKEN_FP8_MFMA)
    disabled = tool.json("devices", "--backend", "hip")[0]["disabled_kernels"]
    assert "the fp8 MFMA, which failed this card's self-test" in disabled["splitk_gfx950_fast"]
    assert "splitk_gfx950" not in disabled

    machine("gfx950", broken=BROKEN_FP4_CONVERSION)
    assert "fp4 to bf16 failed the self-test" in tool.run("devices").stdout
    tool.run("--shapes", tool.write(SMALL.format("[bf16, mxfp4]")), *QUICK)
    passed = set(tool.query("SELECT kv_format, kernel FROM timings WHERE status != 'unsupported'"))
    assert passed == {("bf16", "splitk_gfx950"), ("bf16", "bmm_rocblas"), ("mxfp4", "bmm_rocblas")}


@pytest.mark.parametrize(
    ("broken", "with_rings"), [(BROKEN_HALF_TRANSPOSE, {"fp8"}), (BROKEN_DIRECT_LOAD, set())]
)
def test_a_failed_form_of_a_ring_leaves_the_other_candidates(tool, machine, broken, with_rings):
    machine("gfx950", broken=broken)
    shapes = "batch: 1\nkv_len: 20\nkernels: [splitk]\nkv_format: [bf16, fp8]"
    tool.run("--shapes", tool.write(shapes), *QUICK)
    trials = tool.query("SELECT kv_format, params, status FROM timings")
    assert {(kv_format, status) for kv_format, _, status in trials} == {("bf16", "ok"), ("fp8", "ok")}
    assert {kv_format for kv_format, params, _ in trials if json.loads(params)["stages"] > 1} == with_rings


def test_a_missing_rocblas_costs_only_bmm(tool, machine, monkeypatch):
    machine("gfx942")
    monkeypatch.setenv("MLA_ROCBLAS_LIBRARY", "/absent/librocblas.so")
    disabled = tool.json("devices", "--backend", "hip")[0]["disabled_kernels"]
    assert "cannot load /absent/librocblas.so" in disabled["bmm_rocblas"]
    assert "splitk_gfx942" not in disabled


def test_the_emulator_checks_both_targets_and_times_nothing(tool):
    (result,) = tool.json("check", tool.write(case(), "case"), "--backend", "hip-emu")
    families = {candidate["kernel"] for candidate in result["candidates"]}
    assert families == {"bmm_rocblas"} | {
        f"{name}_{arch}" for name in ("splitk", "persistent") for arch in LDS_BYTES
    }
    assert "use it with check" in tool.run("--shapes", "quick", "--backend", "hip-emu", code=2).stderr
    assert not tool.database.exists()


def test_the_owners_script_gathers_everything_even_after_a_failure(tool, machine):
    programs = tool.folder / "programs"
    programs.mkdir()
    (programs / "mla-tune").symlink_to(tool.program)
    (programs / "mla-tests").symlink_to(shutil.which("false"))
    (programs / "mla-api-tests").symlink_to(shutil.which("echo"))

    def report():
        words = ["a report.tar.gz", "--shapes", tool.write(SMALL.format("bf16")), "--kernel", "bmm", *QUICK]
        environment = {**os.environ, "MLA_BUILD": str(programs)}
        command = [ROOT / "scripts" / "amd-report.sh", *words]
        return subprocess.run(command, cwd=tool.folder, env=environment, check=False).returncode

    machine("")
    assert report() == 3
    machine("gfx950")
    assert report() == 1
    with tarfile.open(tool.folder / "a report.tar.gz") as archive:
        files = {Path(item.name).name: archive.extractfile(item).read() for item in archive if item.isfile()}
    assert b"conformance.txt: exit 1" in files["summary.txt"]
    assert b"*/hip" in files["library.txt"]
    assert json.loads(files["self-test.json"])[0]["self_test"]
    assert b"bmm_rocblas" in files["table.json"]
    assert files["sweep.db"].startswith(b"SQLite")
