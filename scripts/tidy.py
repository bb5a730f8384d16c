"""Runs clang-tidy on the C++ files of a build: tidy.py LLVM_RELEASE BUILD_FOLDER BATCHED_FOLDER...

Nearly all of a file's time goes to the same headers, so files with the same flags are read as one text.
That would hide a missing include, as the build does in its batched folders, so their files are also parsed
singly, on top of a precompiled header.
"""

import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASE, BUILD, BATCHED = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:]
CLANG = [f"clang++-{RELEASE}", "-std=c++20", "-fopenmp", "-w"]
# Its function makes the templates that most files would otherwise make again.
PRECOMPILED = """
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
inline std::string common_templates(const std::string& text) {
  auto json = nlohmann::ordered_json::parse(text);
  json[text] = {{"a", json.at(text).get<int>()}, {"b", text}, {"c", 1.0}};
  return fmt::format("{} {} {}", json.dump(), 1, 1.0);
}
"""
# A macro's definition makes readability-duplicate-include start afresh.
BETWEEN_FILES = "\n#define MLA_NEXT_FILE\n#undef MLA_NEXT_FILE\n"


def flags_by_file() -> dict[Path, tuple[str, ...]]:
    found = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file, words = Path(entry["file"]).resolve(), shlex.split(entry["command"])
        if file.suffix == ".cpp" and not file.is_relative_to(BUILD):
            found[file] = tuple(words[1 : words.index("-o")])
    return found


def group_of(file: Path) -> str:
    if "\n#define" in file.read_text():  # Its macros would reach the files after it.
        return str(file)
    folder = file.relative_to(ROOT).parts[0]
    return folder if folder in BATCHED else str(file.parent)


def complaints(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{done.stdout}{done.stderr}{command[0]} failed\n" if done.returncode else ""


def tidy(file: Path, *flags: str) -> str:
    lenient = ("-Wno-unknown-warning-option", "-Wno-error")
    return complaints(f"clang-tidy-{RELEASE}", "--quiet", file, "--", *flags, *lenient)


def tidy_batch(files: list[Path], flags: tuple[str, ...]) -> str:
    if len(files) > 1:
        # Joined and not included, since some checks look only at the main file.
        joined = BUILD / "-".join(files[0].relative_to(ROOT).parts)
        joined.write_text(BETWEEN_FILES.join(file.read_text() for file in files))
        if not tidy(joined, *flags, f"-iquote{files[0].parent}"):
            return ""
        print(f"{joined} has findings or clashing names, so its files are read singly.", flush=True)
    return "".join(tidy(file, *flags) for file in files)


def parse_singly(file: Path, flags: tuple[str, ...]) -> str:
    preprocessor = [flag for flag in flags if flag.startswith(("-D", "-I", "-isystem", "/"))]
    return complaints(*CLANG, *preprocessor, "-include-pch", BUILD / "common.pch", "-fsyntax-only", file)


def main() -> None:
    (BUILD / "common.hpp").write_text(PRECOMPILED)
    precompile = ["-fpch-instantiate-templates", str(BUILD / "common.hpp"), "-o", str(BUILD / "common.pch")]
    subprocess.run([*CLANG, *precompile], check=True)

    batches = defaultdict(list)
    for file, flags in sorted(flags_by_file().items()):
        batches[group_of(file), flags].append(file)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(tidy_batch, files, flags) for (_, flags), files in batches.items()]
        for (group, flags), files in batches.items():
            if group in BATCHED and len(files) > 1:
                jobs += [pool.submit(parse_singly, file, flags) for file in files]
    sys.exit("".join(job.result() for job in jobs) or 0)


if __name__ == "__main__":
    main()
