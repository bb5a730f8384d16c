import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mla_tune import InvalidArgumentError, Table, _abi

ROOT = Path(__file__).parents[2]


def test_the_example_runs_from_an_exported_table(device: str, table: Path) -> None:
    command = [sys.executable, str(ROOT / "examples/python/decode.py"), str(table), "--device", device]
    assert "(measured: " in subprocess.check_output(command, text=True, timeout=120)


def test_tables_and_the_command_need_no_torch(table: Path) -> None:
    script = f"""
import sys
sys.modules["torch"] = None
import mla_tune, mla_tune.__main__
print(mla_tune.Table({str(table)!r}).find(mla_tune.Geometry(heads=16), batch=3).match, flush=True)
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
    structs: dict[str, type[ctypes.Structure]] = {
        "mla_geometry": _abi.Geometry,
        "mla_step": _abi.Step,
        "mla_sequences": _abi.Sequences,
        "mla_rows": _abi.Rows,
        "mla_pages": _abi.Pages,
        "mla_tensors": _abi.Tensors,
        "mla_workspace": _abi.Workspace,
        "mla_workspace_size": _abi.WorkspaceSize,
        "mla_route": _abi.Route,
        "mla_attention_options": _abi.Options,
        "mla_step_plan": _abi.Plan,
        "mla_slots": _abi.Slots,
        "mla_quantise_args": _abi.QuantiseArgs,
        "mla_append_args": _abi.AppendArgs,
    }
    flags = ("STRICT", "BATCH_INVARIANT", "PADDED_ROWS")
    constants = ("API_VERSION", "MAX_Q_LEN", "QUANTISE_SCRATCH_BYTES", *flags)
    facts = [f"MLA_{name} == {getattr(_abi, name)}" for name in constants]
    for name, struct in structs.items():
        facts.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        facts += [
            f"offsetof({name}, {field}) == {getattr(struct, field).offset}" for field, *_ in struct._fields_
        ]
    source = "#include <mla/dispatch.h>\n#include <mla/quantise.h>\n"
    source += "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{ROOT / 'include'}", "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
