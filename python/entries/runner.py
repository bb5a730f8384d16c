"""Usage: runner.py LIBMLA_ENTRY LIBMLA entry|provider|kernels. mla-tune starts it as a worker.

The harness, loaded from LIBMLA_ENTRY, makes the inputs, keeps the time and talks to the parent. It calls back
for what only Python can do.
"""

import ctypes
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import task  # noqa: F401  Before a folder of the user's can hide it.
import torch
from host import FoulError, UnfitPythonError

# As mla_status numbers them.
STATUSES = {"bad_input": 1, "unsupported": 2, "out_of_memory": 3, None: 4, "unfit": 5}
HOSTS = {
    "entry": ("entry_host", "EntryHost"),
    "provider": ("entry_host", "ProviderEntryHost"),
    "kernels": ("kernel_host", "KernelHost"),
}


def describe(host: Any, error: BaseException) -> tuple[str | None, str]:
    if isinstance(error, UnfitPythonError | FoulError):
        return "unfit" if isinstance(error, UnfitPythonError) else None, str(error)
    status, reason = host._describe(error)
    return "out_of_memory" if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) else status, reason


def main() -> None:
    harness_path, library, kind = sys.argv[1:]
    harness = ctypes.CDLL(harness_path)
    # The package that belongs to this program, whichever one the Python has.
    sys.path.insert(0, str(Path(__file__).parents[1]))
    os.environ["MLA_LIBRARY"] = library
    module, name = HOSTS[kind]
    host = getattr(importlib.import_module(module), name)()
    verbs = {verb.encode(): getattr(host, verb) for verb in dir(type(host)) if not verb.startswith("_")}
    for own in (
        "host",
        "kernel_calls",
        "kernel_operands",
        module,
    ):  # A user's file may have one of these names.
        sys.modules.pop(own, None)

    def answer(verb: bytes, number: int, text: bytes, message: int, message_size: int) -> int:
        try:
            return verbs[verb](number, text) or 0
        except BaseException as error:  # SystemExit too, which ctypes would swallow
            status, reason = describe(host, error)
            # A traceback ends with what matters most.
            encoded = reason.encode(errors="replace")[1 - message_size :] + b"\0"
            ctypes.memmove(message, encoded, len(encoded))
            return -STATUSES[status]

    arguments = (ctypes.c_char_p, ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
    serve = harness.mla_serve_python_kernels if kind == "kernels" else harness.mla_serve_python_entry
    serve(ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(answer))


if __name__ == "__main__":
    main()
