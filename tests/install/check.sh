#!/usr/bin/env bash
# Usage: tests/install/check.sh BUILD_FOLDER
# Uses the archive of a finished build as a new user would, outside the checkout.
set -euo pipefail

build=$(realpath "${1:?usage: check.sh BUILD_FOLDER}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "check.sh: $*" >&2
  exit 1
}

cpack --config "$build/CPackConfig.cmake" -B packed >/dev/null
prefix=$work/unpacked
mkdir "$prefix"
tar -xzf packed/mla-tune-*.tar.gz -C "$prefix" --strip-components=1
library=$(find "$prefix" -name libmla.so.2)
libdir=$(dirname "$library")

echo "== What the library exports and needs"
exported=$(nm --dynamic --defined-only --format=just-symbols "$library")
if grep -vE '^(mla_|MLA_2$)' <<<"$exported"; then fail "libmla.so exports more than mla_*"; fi
contents=$(nm --demangle "$libdir/libmla.a")
if grep -E 'sqlite3_|YAML::|CLI::' <<<"$contents"; then fail "libmla holds a part of the tuner"; fi
for binary in "$library" "$prefix/bin/mla-tune"; do
  needed=$(env -u LD_LIBRARY_PATH ldd "$binary")
  if grep -E 'libhwy|libfmt' <<<"$needed" | grep -vF "$prefix"; then fail "$binary misses a bundled library"; fi
done

echo "== Tune and export"
"$prefix/bin/mla-tune" --shapes quick.yaml --backend cpu --db tuned.db >/dev/null
"$prefix/bin/mla-tune" export --db tuned.db --format json --out table.json

echo "== Submit a source"
echo "{batch: 1, kv_len: 64}" >small.yaml
MLA_CACHE=$work/cache "$prefix/bin/mla-tune" submit "$prefix/share/mla-tune/examples/entries/plugin.cpp" \
  --shapes small.yaml --backend cpu --db board.db >/dev/null
[[ -f $libdir/mla-tune/libmla-entry.so ]] || fail "the library for Python entries is missing"

echo "== The C example, by CMake package"
example=$prefix/share/mla-tune/examples/c
cmake -S "$example" -B by-cmake -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build by-cmake >/dev/null
by-cmake/decode table.json

echo "== The C example, by pkg-config"
export PKG_CONFIG_PATH=$libdir/pkgconfig
for package in mla mla-static; do
  read -ra flags <<<"$(pkg-config --cflags --libs "$package")"
  "${CC:-cc}" -std=c11 -Wall -Wextra -Wpedantic -Werror "$example/decode.c" "${flags[@]}" -lm -o "with-$package"
done
LD_LIBRARY_PATH=$libdir ./with-mla table.json

echo "== The C++ wrapper, as C++17"
read -ra flags <<<"$(pkg-config --cflags mla)"
"${CXX:-c++}" -std=c++17 -Wall -Wextra -Wpedantic -Werror -fsyntax-only "${flags[@]}" -x c++ - <<<'#include <mla/mla.hpp>'

echo "== Both static builds, without the shared library"
rm "$libdir"/libmla.so*
by-cmake/decode-static table.json
./with-mla-static table.json
