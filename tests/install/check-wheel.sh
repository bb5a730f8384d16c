#!/usr/bin/env bash
# Usage: tests/install/check-wheel.sh WHEEL
# Installs a wheel of scripts/release.sh into a new environment, and uses it with no compiler on the path.
set -euo pipefail

wheel=$(realpath "${1:?usage: check-wheel.sh WHEEL}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python3 -m venv venv
venv/bin/pip install --quiet --no-index --disable-pip-version-check "$wheel"

echo "== It takes only the C runtime from the system"
while read -r file; do
  if env -u LD_LIBRARY_PATH ldd "$file" | grep -vE "=> $work/|^\s*(linux-vdso|/lib64/ld-|lib(c|m|dl|rt|pthread|z|gcc_s|stdc\+\+)\.so)"; then
    echo "check-wheel.sh: $file needs those from outside" >&2 && exit 1
  fi
done < <(find "$work"/venv/lib/*/site-packages/mla_tune/native -type f \( -name '*.so*' -o -name mla-tune \))

echo "== Tune, export and look up"
bare() { env -i HOME="$work" PATH="$work/venv/bin" "$@"; }
bare mla-tune --shapes quick --backend cpu
bare mla-tune --batch 1 --kv-len 64 --backend cpu --kernel bmm --db bmm.db > /dev/null
bare mla-tune export --format json --out table.json
bare python -c '
import mla_tune
print(mla_tune.Table("table.json").find(mla_tune.Geometry(heads=16, kv_format="fp8"), batch=4, max_kv_len=1024))'

echo "== It has both makers' kernels"
kernels=$(bare mla-tune kernels --backend cpu --json)
for name in persistent_sm90 persistent_sm80 persistent_gfx942 persistent_gfx950; do grep -o "\"$name\"" <<< "$kernels"; done
