import ctypes
import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mla_tune import Attention, Geometry, InvalidArgumentError, MlaError, Table, _abi
from mla_tune._headers import read_headers

ROOT = Path(__file__).parents[2]


def test_the_example_runs_from_an_exported_table(device: str, table: Path) -> None:
    command = [sys.executable, str(ROOT / "examples/python/decode.py"), str(table), "--device", device]
    assert "(measured: " in subprocess.check_output(command, text=True, timeout=120)


def test_tables_and_the_command_need_no_torch(table: Path) -> None:
    script = f"""
import sys
sys.modules["torch"] = None
import mla_tune, mla_tune.__main__
route = mla_tune.Table({str(table)!r}).find(mla_tune.Geometry(heads=16), batch=2, max_kv_len=256)
print(route.match, flush=True)
mla_tune.__main__.main()
"""
    output = subprocess.check_output([sys.executable, "-c", script, "--version"], text=True, timeout=60)
    assert output.startswith("nearest\nmla-tune ")


def test_a_truncated_table_is_refused(table: Path, tmp_path: Path) -> None:
    (tmp_path / "half.json").write_bytes(table.read_bytes()[:500])
    with pytest.raises(InvalidArgumentError, match=r"half\.json: cut short"):
        Table(tmp_path / "half.json")


@pytest.mark.skipif(shutil.which("cc") is None, reason="there is no C compiler")
def test_the_structs_are_those_of_the_headers() -> None:
    constants, types, _ = _abi.DECLARED
    facts = [f"{name} == {value}" for name, value in constants.items()]
    for name, kind in types.items():
        facts.append(f"sizeof({name}) == {ctypes.sizeof(kind)}")
        for member, *_ in getattr(kind, "_fields_", ()):
            facts.append(f"offsetof({name}, {member}) == {getattr(kind, member).offset}")
    assert {"MLA_MAX_KV_LEN == 1073741824", "offsetof(mla_step, q_len) == 4"} <= set(facts)
    source = "#include <mla/dispatch.h>\n#include <mla/quantise.h>\n"
    source += "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{ROOT / 'include'}", "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize("member", ["int32_t a, b", "long a", "int32_t a : 3", "void (*call)(void)"])
def test_a_member_of_another_form_is_not_misread(member: str) -> None:
    with pytest.raises(MlaError, match="cannot read the declaration"):
        read_headers(f"typedef struct mla_new {{ {member}; }} mla_new;")


def test_a_missing_library_is_named_on_first_use(tmp_path: Path) -> None:
    command = [sys.executable, "-c", "import mla_tune; print('imported'); mla_tune.Table"]
    environment = os.environ | {"MLA_LIBRARY": str(tmp_path / "gone.so")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.stdout == "imported\n"
    assert f"MlaError: cannot load libmla: {tmp_path / 'gone.so'}" in result.stderr


def test_a_geometry_is_an_immutable_value() -> None:
    geometry = Geometry(heads=16, kv_format="int4_fp8")
    assert (geometry.op, geometry.qk_dim, geometry.q_dtype, geometry.soft_cap) == ("mla", 576, "fp16", 0)
    assert {geometry} == {pickle.loads(pickle.dumps(geometry))}
    assert dataclasses.replace(geometry, chunk=64) != geometry
    with pytest.raises(dataclasses.FrozenInstanceError):
        geometry.window = 8
    for arguments, options in ((["mla"], {"heads": 16}), ([], {}), ([], {"heads": 16, "chunks": 64})):
        with pytest.raises(TypeError):
            Geometry(*arguments, **options)


@pytest.mark.parametrize(
    ("field", "error", "message"),
    [
        ({"chunk": 64, "topk": 8}, InvalidArgumentError, "chunk does not apply"),
        ({"chunk": 2**32}, InvalidArgumentError, "chunk is 4294967296, which is out of range"),
        ({"kv_format": "int3"}, InvalidArgumentError, "kv_format is 'int3'; use one of 'bf16'"),
    ],
)
def test_a_geometry_that_cannot_run_is_refused_by_its_field(
    device: str, field: dict[str, object], error: type[MlaError], message: str
) -> None:
    with pytest.raises(error, match=message):
        Attention(Geometry(heads=16, **field), device=device, max_batch=1, kv_capacity=64)
