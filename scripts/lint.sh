#!/usr/bin/env bash
# Checks the form of all code. It needs what scripts/test.sh has set up.
set -euo pipefail
# shellcheck source=scripts/packages.sh
source "$(dirname "$0")/packages.sh"
cd "$root"
venv=${MLA_VENV:-$root/.venv}

# Releases format differently, so that one is pinned. From release 21, clang-tidy skips system headers, which
# makes it several times faster.
release=22
is_offered "clang-tidy-$release" || release=19
install_packages clang-format-14 "clang-$release" "clang-tidy-$release" "libomp-$release-dev" shellcheck git

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

files '*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh' '*.hip' | xargs -0 clang-format-14 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
"$venv/bin/ruff" check .
"$venv/bin/ruff" format --check .
"$venv/bin/mypy"

# These folders are compiled in batches, where one file's function could silently take over another's calls.
batched=(spec dispatch workloads harness store tuning leaderboard regression reports serving cli)
for layer in "${batched[@]}"; do
  repeated=$(git grep --untracked -oP '^[A-Za-z\[][^(=]* \K[a-z_0-9]+(?=\()' -- "$layer/*.cpp" ':!*main.cpp' |
    sort -u | cut -d: -f2 | sort | uniq -d)
  [[ -z $repeated ]] || { echo "Several files of $layer/ define: $repeated" >&2 && exit 1; }
done

# Every C++ file of this build. CUDA files are compiled with warnings as errors instead.
# Clang cannot read GCC's precompiled headers.
cmake -S . -B build/tidy -G Ninja -DMLA_UNITY=OFF -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON > /dev/null
"$venv/bin/python" scripts/tidy.py "$release" build/tidy "${batched[@]}"
files 'examples/*.c' | xargs -0 -I {} "clang-tidy-$release" --quiet {} -- -Iinclude
echo "The linters found nothing."
