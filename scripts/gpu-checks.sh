#!/usr/bin/env bash
# Runs the checks that need a GPU, so that none can pass by skipping. It builds and installs nothing.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

usage() {
  cat << EOF
Usage: scripts/gpu-checks.sh [OPTION...] [CHECK...]
Checks: timer submit conformance api python transformers cases memcheck racecheck (default: all of the backend's)
  --backend NAME     the backend that must work (default: cuda). Others have conformance, api and cases
  --build FOLDER     the built programs (default: \$MLA_BUILD, or build)
  --cases FOLDER     the case files of the check "cases", which runs only with them
  --logs FOLDER      where each check's output goes (default: a new temporary folder)
  --python PROGRAM   a Python with tests/requirements.txt (default: python3)
  --timeout SECONDS  the deadline of each check (default: 480)
EOF
}

refuse() {
  echo "gpu-checks.sh: $*" >&2
  exit 2
}

backend=cuda build=${MLA_BUILD:-$root/build} cases="" logs="" python=python3 timeout=480 chosen=()
while (($# > 0)); do
  case $1 in
    -h | --help) usage && exit ;;
    --backend | --build | --cases | --logs | --python | --timeout)
      (($# > 1)) || refuse "$1 needs a value"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    -*) refuse "there is no option $1; see --help" ;;
    *) chosen+=("$1") ;;
  esac
  shift
done

checks=(conformance api)
[[ -z $cases ]] || checks+=(cases)
[[ $backend != cuda ]] || checks=(timer submit "${checks[@]}" python transformers memcheck racecheck)
((${#chosen[@]} > 0)) || chosen=("${checks[@]}")
for name in "${chosen[@]}"; do
  [[ $name != cases || -n $cases ]] || refuse "the check cases needs --cases FOLDER"
  [[ " ${checks[*]} " == *" $name "* ]] || refuse "there is no check $name for $backend; there are: ${checks[*]}"
done
[[ -d $build ]] || refuse "there is no build folder $build"
[[ -z $cases || -d $cases ]] || refuse "there is no folder of cases $cases"
[[ $timeout =~ ^[1-9][0-9]*$ ]] || refuse "--timeout takes a whole number of seconds, not $timeout"
build=$(realpath "$build")
logs=${logs:-$(mktemp -d)}
mkdir -p "$logs"

export MLA_TEST_BACKEND=$backend MLA_BUILD=$build MLA_LIBRARY=$build/libmla.so.2
export PYTHONPATH=$root/python${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
export LD_LIBRARY_PATH=$build${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# Many processes share the cores.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-4} OMP_WAIT_POLICY=passive

# in_shards COUNT COMMAND... shares a GoogleTest program's tests among COUNT processes. Their time goes mostly to
# the host, for the reference and for the sanitizer's analysis.
in_shards() {
  local count=$1 shard process processes=() status=0
  for ((shard = 0; shard < count; shard++)); do
    GTEST_TOTAL_SHARDS=$count GTEST_SHARD_INDEX=$shard limited "${@:2}" &> "$logs/$name.$shard" &
    processes+=($!)
  done
  for process in "${processes[@]}"; do wait "$process" || status=$?; done
  for ((shard = 0; shard < count; shard++)); do cat "$logs/$name.$shard" && rm "$logs/$name.$shard"; done
  return "$status"
}

# `timeout` leaves the terminal's process group, so Ctrl-C must be passed on to it.
limited() (
  timeout --kill-after=10 "$timeout" "$@" &
  trap 'kill $!' INT TERM
  wait $!
)

run_pytest() { limited "$python" -m pytest -q -rsfE --color=no -p no:cacheprovider "$@"; }

# sanitized TOOL SHARDS. Without bmm, since racecheck can stall or fail inside cuBLAS.
sanitized() {
  MLA_TEST_WITHOUT_BMM=1 in_shards "$2" compute-sanitizer --tool "$1" --error-exitcode 1 "$build/mla-tests" \
    --gtest_filter='*Edge*/cuda:*CtasServeSeveral*/cuda'
}

run_check() {
  case $name in
    timer) limited "$build/mla-cuda-timer-tests" ;;
    submit) run_pytest "$root"/tests/cli/test_{submit,python_entries,python_kernels}.py -k cuda ;;
    conformance) in_shards 3 "$build/mla-tests" --gtest_filter="*/$backend" ;;
    api) limited "$build/mla-api-tests" --gtest_filter="*/$backend" ;;
    python) run_pytest "$root/tests/python" -m gpu --ignore-glob="$root/tests/python/test_transformers*" --numprocesses 4 ;;
    transformers) run_pytest "$root"/tests/python/test_transformers*.py -m gpu --numprocesses 4 ;;
    cases) limited "$build/mla-tune" check --backend "$backend" "$cases"/*.safetensors ;;
    memcheck) sanitized memcheck 2 ;;
    racecheck) sanitized racecheck 9 ;;
  esac
}

# tally WORD PATTERN LOG adds pytest's own count of WORD to the count of GoogleTest's or mla-tune's lines.
tally() {
  local by_pytest
  by_pytest=$(tail -n 1 "$3" | grep -oP "\d+(?= $1.* in [\d.]+s)") || true
  echo $((by_pytest + $(grep -cE "$2" "$3")))
}

report() {
  local name=$1 log=$logs/$1.log start=$SECONDS status=0 verdict=FAIL cause="" passed skipped
  run_check &> "$log" || status=$?
  passed=$(tally passed '^(\[ +OK \]|ok  )' "$log")
  skipped=$(tally skipped '^\[ +SKIPPED \].* ms\)$' "$log")
  case $status,$passed in
    [05],0) cause="; no test ran" ;; # pytest ends with 5 when it selects none.
    0,*) verdict=ok ;;
    124,*) cause="; timed out" ;;
    *) cause="; exit status $status" ;;
  esac
  printf '%-4s  %-12s %4d s  %d passed, %d skipped%s\n' "$verdict" "$name" $((SECONDS - start)) "$passed" "$skipped" \
    "$cause"
  [[ $verdict == ok ]]
}

failed=0 running=()
for name in "${checks[@]}"; do
  [[ " ${chosen[*]} " == *" $name "* ]] || continue
  case $name in
    timer | submit) report "$name" || failed=1 ;; # These judge times, so they come first and run alone.
    *)
      report "$name" &
      running+=($!)
      ;;
  esac
done
for process in "${running[@]}"; do wait "$process" || failed=1; done
echo "Done in $SECONDS s. The logs are in $logs"
exit "$failed"
