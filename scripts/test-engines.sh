#!/usr/bin/env bash
# Runs small random models through live engines, on the GPU where there is one.
#   scripts/test-engines.sh                          every release below
#   scripts/test-engines.sh vllm==0.36.0 [OPTION...]  one release, which may be another. The options go to pytest
# Each gets a virtual environment of up to 9 GB under MLA_ENGINES (by default .venv/engines).
# MLA_LIBRARY names a libmla.so to test; without it, the library and the command are built.
set -euo pipefail
# shellcheck source=scripts/packages.sh
source "$(dirname "$0")/packages.sh"
[[ -z ${MLA_LIBRARY:-} ]] || MLA_LIBRARY=$(realpath -e -- "$MLA_LIBRARY")
engines=$(realpath -m -- "${MLA_ENGINES:-$root/.venv/engines}")
cd "$root"

releases=(vllm==0.35.0 vllm==0.36.0 sglang==1.0.1)
if (($# > 0)); then
  releases=("$1")
  [[ $1 =~ ^(vllm|sglang)==[0-9][0-9a-z.]*$ ]] || { echo "Name a release as vllm==0.36.0 or sglang==1.0.1, not $1" >&2 && exit 2; }
  shift
fi

if [[ -z ${MLA_LIBRARY:-} ]]; then
  install_build_packages
  build release build mla mla-tune
  MLA_LIBRARY=$root/build/libmla.so
fi
export MLA_LIBRARY PYTHONPATH=$root/python

# uv, since pip takes many minutes over so many packages.
[[ -x $engines/uv/bin/uv ]] || python3 -m pip install --quiet --disable-pip-version-check --target "$engines/uv" uv
left_out=()
[[ -e /dev/nvidiactl ]] || left_out=(--excludes tests/engines/not-needed-on-cpu.txt)
status=0
for release in "${releases[@]}"; do
  venv=$engines/${release/==/-}
  [[ -x $venv/bin/python ]] || python3 -m venv --without-pip "$venv"
  "$engines/uv/bin/uv" pip install --quiet --python "$venv/bin/python" "${left_out[@]}" "$release" pytest
  PATH=$venv/bin:$PATH "$venv/bin/python" -m pytest -q -rsfE tests/engines/test_"${release%%==*}"*.py "$@" || status=$?
done
exit "$status"
