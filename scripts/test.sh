#!/usr/bin/env bash
# Installs what is missing, builds, and runs tests. Those that need a GPU skip without one.
#   scripts/test.sh                     all tests
#   scripts/test.sh FOLDER [OPTION...]  those of tests/FOLDER. The options go to GoogleTest or pytest
# Python's tools, PyTorch among them, go into the virtual environment MLA_VENV (by default .venv).
set -euo pipefail
# shellcheck source=scripts/packages.sh
source "$(dirname "$0")/packages.sh"
cd "$root"
venv=${MLA_VENV:-$root/.venv}
export OMP_WAIT_POLICY=passive # Threads that spin would take the cores from whatever runs beside them.
trap wait EXIT

install_test_tools() {
  install_test_packages
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check -r tests/requirements.txt
  "$venv/bin/python" tests/hip/fetch_headers.py build/rocm-headers
}

# One folder a call, since each has a conftest of its own. In the background, the shell would have it ignore Ctrl-C.
run_pytest() {
  env --default-signal=INT PYTHONPATH=python MLA_LIBRARY=build/libmla.so "$venv/bin/pytest" -q -rsfE "$@"
}

run_ctest() {
  ctest --test-dir build --verbose --no-tests=error "$@" | sed -E 's/^[0-9]+: //' | grep -vE '^\[ +(RUN|OK) +\]|^$'
}

test_all() {
  install_test_tools &
  local beside=$! status=0
  build release build
  run_ctest
  wait "$beside"

  (run_pytest tests/python && tests/install/check.sh build) &> build/python-tests.log &
  beside=$!
  run_pytest tests/cli && run_pytest tests/scripts || status=$?
  wait "$beside" || status=$?
  cat build/python-tests.log
  return "$status"
}

# pytest_folder TARGET...
pytest_folder() {
  install_test_tools
  build release build "$@"
  run_pytest "tests/$folder" "${options[@]}"
}

test_folder() {
  case $folder in
    cli | python) pytest_folder mla-tune faulty_plugin ;;
    scripts) pytest_folder all ;;
    engines) scripts/test-engines.sh "${options[@]}" ;;
    api)
      build release build mla-api-tests
      if ((${#options[@]} > 0)); then build/mla-api-tests "${options[@]}"; else run_ctest -R '^api'; fi
      ;;
    cuda)
      build release build mla-cuda-{limits,timer}-tests
      for program in build/mla-cuda-{limits,timer}-tests; do "$program" --gtest_brief=1 "${options[@]}"; done
      ;;
    install)
      install_packages pkg-config
      build release build
      tests/install/check.sh build
      ;;
    *)
      build release build "mla-tests-$folder"
      "build/mla-tests-$folder" --gtest_brief=1 "${options[@]}"
      ;;
  esac
}

if (($# > 0)); then
  folder=$(basename -- "$1") options=("${@:2}")
  folders=$(find tests -name '*_test.cpp' -o -name 'test_*.py' -o -name check.sh | cut -d/ -f2 | sort -u | xargs)
  [[ " $folders " == *" $folder "* ]] || { echo "There are no tests of $1. These have some: $folders" >&2 && exit 2; }
fi
install_build_packages
if (($# > 0)); then test_folder; else test_all; fi
