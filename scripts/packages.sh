# Sourced by the other scripts: installs Debian or Ubuntu packages that are missing, and builds.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# shellcheck disable=SC2034  # for the scripts that source this one
build_packages=(g++ cmake ninja-build libcli11-dev libyaml-cpp-dev libsqlite3-dev nlohmann-json3-dev libfmt-dev
  libxxhash-dev libhwy-dev libopenblas-dev libbenchmark-dev libgtest-dev rapidjson-dev libboost-dev libsqlitecpp-dev)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_offered() {
  command -v apt-cache > /dev/null || return 1
  apt-cache show "$1" || { as_root apt-get update -qq && apt-cache show "$1"; }
} &> /dev/null

# Everything goes to standard error, since standard output belongs to the command that is run afterwards.
install_packages() {
  if ! command -v dpkg-query > /dev/null; then
    echo "This is not Debian or Ubuntu. If the build fails, install the equivalents of: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing: ${missing[*]}"
  as_root apt-get update -qq || echo "Some package lists did not update; trying with the rest."
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" > /dev/null
} >&2

# The compiler for AMD's cards, where the distribution has it, and what their emulator needs. An installed ROCm
# has a compiler of its own.
install_hip_toolchain() {
  if [[ -x ${ROCM_PATH:-/opt/rocm}/llvm/bin/clang++ ]]; then
    install_packages libboost-context-dev
  elif is_offered lld-22; then
    install_packages clang-22 lld-22 libboost-context-dev
  else
    echo "There is no ROCm, and no clang 22 to install, so the HIP backend is left out." >&2
  fi
}

install_build_packages() {
  install_packages "${build_packages[@]}"
  install_hip_toolchain
}

# The build needs none of these, so it can go on meanwhile.
install_test_packages() {
  local packages=(pkg-config python3 python3-venv)
  if is_offered lld-22; then packages+=(llvm-22 libamdhip64-dev); fi
  # A test starts a Slurm of its own. Where the machine has one already, its packages are left alone.
  command -v sbatch > /dev/null || packages+=(munge slurmctld slurmd slurm-client)
  # The report is run in a browser, and the gbench export is read by Google Benchmark's own tool.
  if is_offered chromium; then packages+=(chromium); fi
  if is_offered libbenchmark-tools; then packages+=(libbenchmark-tools python3-scipy); fi
  install_packages "${packages[@]}"
}

# build PRESET FOLDER [TARGET...]
build() {
  local preset=$1 folder=$root/$2
  shift 2
  [[ -f $folder/build.ninja || -f $folder/Makefile ]] || cmake -S "$root" --preset "$preset"
  cmake --build "$folder" --parallel "$(nproc)" --target "${@:-all}"
} >&2
