#!/usr/bin/env bash
# The regression gate. It exits 1 if the working tree's kernels are slower, missing or wrong, and 4 if the
# machine was too noisy to tell, unless --accept-inconclusive is given.
#
#   scripts/gate.sh REVISION [OPTION...]   builds that revision too, and times the two builds paired
#   scripts/gate.sh BASELINE [OPTION...]   times this build alone, against a baseline file or a database
#
# The options go to `mla-tune compare`. SHAPES (shapes/ci.yaml), TABLE and BACKEND (auto) say what is timed. TABLE
# must be given with a baseline; paired builds by default time what libmla would run. The verdicts are left in
# GATE_FOLDER (build/gate) as verdicts.md and verdicts.xml. PROGRAM names an mla-tune that is already built.
# The script also replaces new.db there, or the base-COMMIT trees that it made, and refuses if that would lose an input.
set -euo pipefail
# shellcheck source=scripts/packages.sh
source "$(dirname "$0")/packages.sh"

refuse() {
  echo "gate.sh: $*" >&2
  exit 2
}

# The file that shows a tree to be this script's. It repeats the tree's name, so a renamed copy is the user's.
mark_of() { echo "$1/.gate-${1##*/}"; }

# is_within FILE PATH: whether FILE is PATH or lies under it, by any spelling or link.
is_within() {
  [[ $1 -ef $2 || $(realpath -- "$1") == "$(realpath -m -- "$2")"/* ]]
}

if [[ ${1:-} == --help ]]; then exec sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; fi
if (($# == 0)) || [[ $1 == -* ]]; then refuse "give a git revision, such as origin/main, or a baseline file"; fi
base=$1
shift
out=${GATE_FOLDER:-$root/build/gate}
program=${PROGRAM:-$root/build/mla-tune}
timed=(--shapes "${SHAPES:-$root/shapes/ci.yaml}" --backend "${BACKEND:-auto}" ${TABLE:+--table "$TABLE"})
replaced=("$out"/verdicts.{md,xml})
if [[ -f $base ]]; then
  [[ -n ${TABLE:-} ]] || refuse "set TABLE to the routing table that $base was timed with"
  replaced+=("$out"/new.db{,-wal,-shm})
else
  commit=$(git -C "$root" rev-parse --quiet --verify "$base^{commit}") ||
    refuse "$base is neither a file nor a revision; in a shallow clone, fetch it first"
  # Kept by commit, so that the next change against the same base builds only itself.
  tree=$out/base-$commit
  if [[ ! -x $tree/build/mla-tune ]]; then
    for old in "$out"/base-*; do
      if [[ ! -L $old && -f $(mark_of "$old") ]]; then
        replaced+=("$old")
      elif [[ $old == "$tree" ]]; then
        refuse "$base would be built in $tree, which this script did not make; move it, or set another GATE_FOLDER"
      fi
    done
  fi
fi

inputs=("$base" "$program" "${TABLE:-}" "${SHAPES:-}")
previous=
for word in "$@"; do
  [[ $previous == --out || $word == --out=* ]] || inputs+=("${word#--*=}")
  previous=$word
done
for input in "${inputs[@]}"; do
  for path in "${replaced[@]}"; do
    if [[ -f $input ]] && is_within "$input" "$path"; then
      refuse "$input is an input, and would be lost when $path is removed; move it, or set another GATE_FOLDER"
    fi
  done
done

mkdir -p "$out"
for path in "${replaced[@]}"; do
  if [[ $path == "$out"/base-* ]]; then rm -rf -- "$path"; else rm -f -- "$path"; fi
done
verdicts=(--out "$out/verdicts.md" --out "$out/verdicts.xml")

if [[ -z ${PROGRAM:-} ]]; then
  install_packages "${build_packages[@]}"
  build release build mla-tune
fi

if [[ -f $base ]]; then
  # A wrong kernel makes tuning exit 1. The comparison says whether that is new.
  code=0
  "$program" "${timed[@]}" --db "$out/new.db" >&2 || code=$?
  ((code <= 1)) || exit "$code"
  exec "$program" compare "$base" "$out/new.db" "${verdicts[@]}" "$@"
fi

if [[ ! -x $tree/build/mla-tune ]]; then
  mkdir "$tree"
  touch "$(mark_of "$tree")"
  git -C "$root" archive "$commit" | tar -x -C "$tree"
  (root=$tree && build release build mla-tune)
fi
exec "$program" compare --paired "$tree/build/mla-tune" "$program" "${timed[@]}" "${verdicts[@]}" "$@"
