import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

H100_TABLE = Path(__file__).parents[2] / "results" / "h100.json"
NEEDS_GPU = pytest.mark.gpu


def pytest_runtest_setup(item: pytest.Item) -> None:
    usable = {"cpu"}
    if torch.cuda.is_available():
        usable.add("hip" if torch.version.hip else "cuda")
    if (required := os.environ.get("MLA_TEST_BACKEND") or "cpu") not in usable:
        pytest.fail(f"MLA_TEST_BACKEND is {required}, but PyTorch sees no such device", pytrace=False)
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def table(device: str, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """quick.yaml, tuned and exported by the package's own command."""
    folder = tmp_path_factory.mktemp("tuned")
    for arguments in (
        ["--shapes", "quick.yaml", "--backend", device],
        ["export", "--format", "json", "--out", str(folder / "table.json")],
    ):
        command = [sys.executable, "-m", "mla_tune", *arguments, "--db", str(folder / "tuned.db")]
        subprocess.run(command, check=True, timeout=300)
    return folder / "table.json"
