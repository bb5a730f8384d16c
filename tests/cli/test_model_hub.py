"""`--model OWNER/NAME`, with Hugging Face's client offline on a cache of our own."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from model_configs import SMALL

CLIENT = shutil.which("hf", path=Path(sys.executable).parent)
NEEDS_CLIENT = pytest.mark.skipif(CLIENT is None, reason="huggingface_hub is not installed")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub cache/hub/models--acme--tiny-1.5", "a" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "snapshots" / commit / "config.json").write_text(json.dumps(SMALL["gpt_oss"]))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")


@NEEDS_CLIENT
def test_a_name_gives_the_layers_of_its_config(tool):
    config = tool.write(json.dumps(SMALL["gpt_oss"]), "config.json")
    assert tool.json("shapes", "--model", "acme/tiny-1.5") == tool.json("shapes", "--model", config)


@NEEDS_CLIENT
def test_a_name_that_cannot_be_fetched_is_refused(tool):
    assert "could not fetch its config.json" in tool.run("shapes", "--model", "acme/other", code=2).stderr


def test_without_the_client_the_refusal_says_how_to_get_it(tool, monkeypatch):
    monkeypatch.setenv("PATH", str(tool.folder))
    assert "pip install huggingface_hub" in tool.run("shapes", "--model", "acme/tiny-1.5", code=2).stderr


@pytest.mark.parametrize("path", ["acme/tiny-1.5", "absent/config.json", "./absent", "a/b/c", "absent"])
def test_a_mistyped_path_is_not_taken_for_a_name(tool, path):
    (tool.folder / "acme").mkdir()
    refusal = tool.run("shapes", "--model", path, code=2).stderr
    assert path in refusal
    assert "hf download" not in refusal
