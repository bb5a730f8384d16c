"""Reads Python kernels from a user's file or from a provider. The tuner and `Attention` both come here."""

import ast
import hashlib
import importlib
import importlib.metadata
import importlib.util
import sys
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mla_tune import _abi, paged
from mla_tune.errors import InvalidArgumentError

LARGEST_VALUE = 2**31 - 1
CONTEST_FEATURES = "mla q_bf16 bf16 fp8 fp8_fnuz mxfp4"


@dataclass(frozen=True)
class PythonKernel:
    name: str
    code: Any  # a class of the paged form, or a function of the contest's
    grid: dict[str, list[Any]]
    code_hash: str

    @property
    def is_paged(self) -> bool:
        return isinstance(self.code, type)

    @property
    def features(self) -> str:
        return str(self.declared("features")) if self.is_paged else CONTEST_FEATURES

    @property
    def build(self) -> str:
        """Another PyTorch or Triton is measured afresh, but may still run what was measured."""
        versions = [found.version for found in importlib.metadata.distributions(name="triton")]
        return f"{self.code_hash}-{_digest(torch.__version__, *versions)[:8]}"

    def declared(self, attribute: str) -> Any:
        return getattr(self.code, attribute, getattr(paged.Kernel, attribute))

    def is_by_value(self, param: str) -> bool:
        """A candidate holds numbers, so other values go by their place in the list."""
        return all(isinstance(value, int) and 0 <= value <= LARGEST_VALUE for value in self.grid[param])

    def arguments(self, params: Mapping[str, int]) -> dict[str, Any]:
        return {
            name: type(self.grid[name][0])(value) if self.is_by_value(name) else self.grid[name][value]
            for name, value in params.items()
        }


def read_sources(path: Path) -> dict[str, str]:
    """The file and then those that it imports from its folder, by their paths in there."""
    sources: dict[str, str] = {}
    waiting = [path]
    for file in waiting:
        name = file.relative_to(path.parent).as_posix()
        if name not in sources:
            sources[name] = importlib.util.decode_source(file.read_bytes())
            waiting += _imported_files(ast.parse(sources[name], file), file, path.parent)
    return sources


def _imported_files(tree: ast.AST, file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level = getattr(node, "level", 0)
        for alias in node.names:
            place = file.parents[level - 1] if level else root
            for part in filter(None, f"{getattr(node, 'module', None) or ''}.{alias.name}".split(".")):
                place /= part
                for found in (place / "__init__.py", place.with_name(f"{part}.py")):
                    if found.is_file() and found.is_relative_to(root):
                        yield found


def load_file(path: Path) -> tuple[list[PythonKernel], dict[str, str]]:
    """Runs the file. Also gives its sources."""
    sources = read_sources(path)
    code_hash = _digest(*sources.values())
    name = f"mla_tune_plugin_{code_hash}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))
        try:
            exec(compile(sources[path.name], path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return _listed_kernels(sys.modules[name], path.name, code_hash), sources


def load_provider(name: str, device: torch.device) -> tuple[list[PythonKernel], str]:
    """Also gives the reason why they cannot run there, if there is one."""
    module = importlib.import_module(f"mla_tune.providers.{name}")
    version = reason = ""
    try:
        version = module.version(device)
    except NotImplementedError as error:
        reason = str(error)
    except Exception as error:  # A broken installation of one must not take the others along.
        reason = f"importing it failed: {type(error).__name__}: {error}"
    file = Path(str(module.__file__))
    texts = [each.read_text() for each in (file, *sorted(file.parent.glob("_*.py")))]
    return _listed_kernels(module, name, _digest(version, *texts)), reason


def _listed_kernels(module: types.ModuleType, where: str, code_hash: str) -> list[PythonKernel]:
    listed = vars(module).get("TUNE")
    if not isinstance(listed, dict) or not listed:
        raise InvalidArgumentError(
            f'{where} lists no kernels; add for example TUNE = {{"my_path": {{"splits": [4, 8]}}}}'
        )
    kernels = []
    for name, grid in listed.items():
        if not callable(vars(module).get(name)):
            raise InvalidArgumentError(f"{where}: TUNE names {name!r}, which is no function or class there")
        if not isinstance(grid, dict):
            raise InvalidArgumentError(
                f"{where}: TUNE[{name!r}] must be a dict of parameters and their values"
            )
        lists = {
            str(param): list(values) if isinstance(values, list | tuple | range) else [values]
            for param, values in grid.items()
        }
        if not all(lists.values()):
            raise InvalidArgumentError(f"{where}: a parameter of {name} has no values; give it one")
        kernel = PythonKernel(name, vars(module)[name], lists, code_hash)
        for word in kernel.declared("assumes"):
            _abi.value_of(f"{where}: what {name} assumes", word, list(paged.PROMISES))
        _abi.value_of(f"{where}: {name}.precision", kernel.declared("precision"), ("exact", "fast"))
        kernels.append(kernel)
    return kernels


def _digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]
