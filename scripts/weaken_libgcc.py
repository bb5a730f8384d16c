"""Lets a shared library load beside any libgcc_s: weaken_libgcc.py LIBRARY

conda's Highway takes one conversion from GCC 12's, to print vectors of fp16. We print none.
"""

import importlib
import sys

lief = importlib.import_module("lief")
library = lief.ELF.parse(sys.argv[1])
library.get_dynamic_symbol("__extendhfdf2").binding = lief.ELF.Symbol.BINDING.WEAK
if not library.remove_version_requirement("libgcc_s.so.1"):
    sys.exit(f"{sys.argv[1]} needs no version of libgcc_s")
library.write(sys.argv[1])
