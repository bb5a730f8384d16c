"""For callers that give no hints, to whom a table of short lengths has no route to offer."""

import functools
import subprocess
import sys
from pathlib import Path


@functools.cache
def any_length_table(device: str, parent: Path) -> Path:
    """For up to eight sequences of the default geometry."""
    folder = parent / f"any_length_{device}"
    folder.mkdir()
    (folder / "shapes.yaml").write_text("{batch: [1, 2], kv_len: [256, 16k]}")
    for arguments in (
        ["--shapes", folder / "shapes.yaml", "--backend", device, "--kernel", "persistent"],
        ["export", "--format", "json", "--out", folder / "table.json"],
    ):
        command = [sys.executable, "-m", "mla_tune", *arguments, "--db", folder / "tuned.db"]
        subprocess.run(command, check=True, timeout=300)
    return folder / "table.json"
