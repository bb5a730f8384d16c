"""Finds the native files: in the wheel, or where MLA_LIBRARY points."""

import os
from pathlib import Path

import mla_tune
from mla_tune.errors import MlaError


def library_path() -> Path:
    if given := os.environ.get("MLA_LIBRARY"):
        return Path(given).absolute()
    for folder in mla_tune.__path__:  # An editable install has two.
        if (library := Path(folder, "native/lib/libmla.so.2")).exists():
            return library
    raise MlaError(
        "this copy of mla_tune has no libmla; install it with pip, or set MLA_LIBRARY to a libmla.so"
    )


def program_path() -> Path:
    folder = library_path().parent
    for program in (folder / "mla-tune", folder.parent / "bin/mla-tune"):  # built, or installed
        if program.is_file():
            return program
    raise MlaError(f"there is no mla-tune program beside the library in {folder}")
