"""The tables of the manual."""

import re

from conftest import ROOT


def tables_under(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    tables = [block.splitlines()[2:] for block in section.split("\n\n") if block.startswith("| ")]
    return [[[cell.strip() for cell in line.split("|")[1:-1]] for line in table] for table in tables]


def documented_kernels():
    """The device and the features of each."""
    kernels, groups = tables_under("kernels.md", "Kernels")
    meanings = {name.strip("*"): re.findall(r"\w+", words) for name, words in groups}
    return {
        name: (device, {one for word in re.findall(r"\w+", features) for one in meanings.get(word, [word])})
        for names, device, features, _ in kernels
        for name in re.findall(r"`(\w+)`", names)
    }
