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

has_nvidia_card() {
  [[ $(nvidia-smi -L 2> /dev/null) == *"GPU "[0-9]* || -e /dev/nvidiactl ]] # Containers may lack the tool.
}

has_amd_card() {
  [[ $(PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin rocminfo 2> /dev/null) == *gfx9* ]]
}

# configure PRESET FOLDER [BACKEND...] leaves those backends out, and notes them in FOLDER/left-out so that a later
# call can bring them back. A folder without that note was configured in full or by hand, and stays as it is.
configure() {
  local preset=$1 note=$root/$2/left-out backend options=() before=()
  if [[ -f $root/$2/build.ninja || -f $root/$2/Makefile ]]; then
    [[ -f $note && $(< "$note") != "${*:3}" ]] || return 0
  fi
  if [[ -f $note ]]; then read -ra before < "$note"; fi
  for backend in "${before[@]}"; do
    if grep -qsx "MLA_$backend:STRING=OFF" "$root/$2/CMakeCache.txt"; then options+=("-DMLA_$backend=AUTO"); fi
  done
  for backend in "${@:3}"; do options+=("-DMLA_$backend=OFF"); done
  # A configuration that fails still leaves its options in the cache, so until it ends the note has both lists.
  mkdir -p "$root/$2"
  if (($# > 2)); then echo "${before[*]} ${*:3}" > "$note"; fi
  cmake -S "$root" --preset "$preset" "${options[@]}"
  if (($# > 2)); then echo "${*:3}" > "$note"; else rm -f "$note"; fi
} >&2

# compile FOLDER [TARGET...]
compile() {
  local folder=$root/$1
  shift
  cmake --build "$folder" --parallel "$(nproc)" --target "${@:-all}"
} >&2

# build PRESET FOLDER [TARGET...], with every backend that has a compiler here.
build() {
  configure "$1" "$2"
  compile "${@:2}"
}
