#!/usr/bin/env python3
"""Counts the bytes and instructions that each MLA kernel for gfx950 spends on a token, for docs/amd.md.

    scripts/amd_counts.py [BUILD]

It reads the machine code and runs nothing. A wave's count is that of the shortest way round the loop over
tiles, and so has no mask, soft cap or rescaling that a branch can skip.
"""

import re
import shutil
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

# By the ending of a kernel's name: the bytes of a token with its scales, and the tokens of a tile.
CACHES = {"bf16": (1152, 32), "fp8": (576, 64), "fp8_fast": (576, 64), "mxfp4": (306, 64)}
LOADING_WAVES = 4


@dataclass
class Kernel:
    code: list[str]
    labels: dict[str, int]

    def find(self, pattern: str) -> list[int]:
        return [index for index, line in enumerate(self.code) if re.match(pattern, line)]

    def successors(self, index: int) -> list[int]:
        name, *operands = self.code[index].split()
        taken = [self.labels[operands[0]]] if name.startswith(("s_branch", "s_cbranch")) else []
        return taken if name in ("s_branch", "s_endpgm") else [*taken, index + 1]

    def loop(self, passing: str) -> list[str]:
        """The shortest way from the first MFMA back to it, through an instruction that matches `passing`."""
        start = self.find("v_mfma")[0]
        wanted = set(self.find(passing))
        earlier: dict[tuple[int, bool], tuple[int, bool]] = {}
        queue = deque([(start, False)])
        while (start, True) not in earlier:
            index, has_passed = state = queue.popleft()
            for successor in self.successors(index):
                reached = (successor, has_passed or index in wanted)
                if reached not in earlier:
                    earlier[reached] = state
                    queue.append(reached)
        way = [earlier[start, True]]
        while way[-1] != (start, False):
            way.append(earlier[way[-1]])
        return [self.code[index] for index, _ in reversed(way)]

    def loading_loop(self) -> list[str]:
        return self.loop(r"global_load(_lds)?_dwordx4")


def disassemble(path: Path) -> dict[str, Kernel]:
    objdump = shutil.which("llvm-objdump-22") or "llvm-objdump"
    command = [objdump, "-d", "--symbolize-operands", str(path)]
    kernels: dict[str, Kernel] = {}
    kernel = Kernel([], {})
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        if label := re.search(r"<(L\d+)>:$", line):
            kernel.labels[label[1]] = len(kernel.code)
        elif name := re.search(r"<(\w+)>:$", line):
            kernel = kernels[name[1]] = Kernel([], {})
        elif line.startswith("\t"):
            kernel.code.append(line.split("//")[0].strip())
    return kernels


def tile_instructions(kernel: Kernel, rows: int) -> list[str]:
    """Those of all waves of a workgroup. Of eight waves, four load nothing."""
    other_waves = LOADING_WAVES if rows in (32, 128) else 0
    return LOADING_WAVES * kernel.loading_loop() + other_waves * kernel.loop("s_barrier")


def table(build: Path) -> list[str]:
    kernels = disassemble(build / "hsaco/latent.gfx950.hsaco") | disassemble(
        build / "hsaco/ring.gfx950.hsaco"
    )
    lines = [
        "| Query rows | Cache | `rows` | `stages` | Bytes | Instructions | MFMA | LDS |",
        "|---" * 8 + "|",
    ]
    for query_rows, forms in ((16, ["16x1", "16x2", "16x4"]), (128, ["16x1", "32x4", "64x2", "128x4"])):
        for cache, (token_bytes, tile_tokens) in CACHES.items():
            for form in forms:
                rows, stages = map(int, form.split("x"))
                name = f"attend_mla_{cache}" if stages == 1 else f"attend_ring{form}_{cache}"
                if name not in kernels:
                    continue
                groups = query_rows // rows
                code = tile_instructions(kernels[name], rows)
                counts = [sum(line.startswith(kind) for line in code) for kind in ("", "v_mfma", "ds_")]
                cells = [query_rows, cache.replace("_", ", "), rows, stages, groups * token_bytes]
                cells += [f"{groups * count / tile_tokens:.1f}" for count in counts]
                lines.append("| " + " | ".join(map(str, cells)) + " |")
    return lines


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
    if not (folder / "hsaco/ring.gfx950.hsaco").exists():
        sys.exit(f"{__doc__}\n{folder} has no code for gfx950.")
    print("\n".join(table(folder)))
