"""Which backends scripts/run.sh builds, with stand-ins for cmake, dpkg and the makers' tools."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# Like the real one it keeps options in its cache, also when it fails. The program that it builds prints them.
CMAKE = """
if [[ $1 == --build ]]; then
  printf '#!/bin/sh\\ncat %s\\n' "$2/CMakeCache.txt" > "$2/mla-tune"
  exec chmod +x "$2/mla-tune"
fi
cache=$2/build/CMakeCache.txt
mkdir -p "$2/build"
[[ -f $cache ]] || printf 'MLA_CUDA:STRING=AUTO\\nMLA_HIP:STRING=AUTO\\n' > "$cache"
for word; do
  if [[ $word =~ ^-D(MLA_[A-Z]+)=(.*) ]]; then
    sed -i "/^${BASH_REMATCH[1]}:/s/=.*/=${BASH_REMATCH[2]}/" "$cache"
  fi
done
[[ -z $CMAKE_FAILS ]] && touch "$2/build/build.ninja"
"""
NVIDIA = {"nvidia-smi": "echo 'GPU 0: NVIDIA H200 (UUID: GPU-0)'"}
AMD = {"rocminfo": "echo '  Name:  gfx942'"}
NO_CARD = {
    "nvidia-smi": "echo 'No devices were found'; exit 6",
    "rocminfo": "echo '  Name:  AMD EPYC'",
}

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="a real card cannot be hidden")


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        (folder / "bin").mkdir()
        quiet = {"dpkg-query": "echo installed", "apt-cache": "true"}
        self.install(NO_CARD | quiet | {"cmake": CMAKE})

    def install(self, tools):
        for name, body in tools.items():
            (self.folder / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
            (self.folder / "bin" / name).chmod(0o755)

    def call(self, *words, **variables):
        path = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        return subprocess.run(
            words, cwd=self.folder, env=os.environ | path | variables, capture_output=True, text=True
        )

    def built_by(self, *words):
        done = self.call(*words)
        assert done.returncode == 0, done.stderr
        options = dict(line.removeprefix("MLA_").split(":STRING=") for line in done.stdout.splitlines())
        return {backend for backend, value in options.items() if value != "OFF"}

    def run(self, *words):
        return self.built_by("scripts/run.sh", *words)

    def build_for_tests(self):
        (self.folder / "tests/api").mkdir(parents=True, exist_ok=True)
        (self.folder / "tests/api/one_test.cpp").touch()
        (self.folder / "build/mla-api-tests").unlink(missing_ok=True)
        (self.folder / "build/mla-api-tests").symlink_to("mla-tune")
        return self.built_by("scripts/test.sh", "api", "--gtest_brief=1")


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("tools", "words", "backends"),
    [
        ({}, [], set()),
        (NVIDIA, [], {"CUDA"}),
        (AMD, [], {"HIP"}),
        (NVIDIA | AMD, [], {"CUDA", "HIP"}),
        ({}, ["--backend", "cuda"], {"CUDA"}),
        ({}, ["check", "--backend=hip-emu", "case"], {"HIP"}),
        ({}, ["--label", "cuda"], set()),
    ],
)
def test_it_builds_for_the_card_or_the_backend_that_is_named(checkout, tools, words, backends):
    checkout.install(tools)
    assert checkout.run(*words) == backends


def test_a_card_that_comes_later_is_built_for(checkout):
    assert checkout.run() == set()
    checkout.install(NVIDIA)
    assert checkout.run() == {"CUDA"}


def test_the_tests_build_everything_and_a_later_run_keeps_that(checkout):
    assert checkout.run() == set()
    assert checkout.build_for_tests() == {"CUDA", "HIP"}
    assert checkout.run() == {"CUDA", "HIP"}


def test_a_failed_first_run_does_not_narrow_the_tests(checkout):
    assert checkout.call("scripts/run.sh", CMAKE_FAILS="1").returncode != 0
    assert checkout.build_for_tests() == {"CUDA", "HIP"}


def test_a_folder_that_was_configured_by_hand_stays_so(checkout):
    checkout.call("cmake", "-S", ".", "-DMLA_CUDA=OFF")
    checkout.install(NVIDIA)
    assert checkout.run() == checkout.build_for_tests() == {"HIP"}
