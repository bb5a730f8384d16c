#!/usr/bin/env bash
# Installs what is missing, builds mla-tune, and runs it with these arguments. It builds GPU kernels only for the
# maker of a card that it finds, or for the backend that the arguments name.
set -euo pipefail
# shellcheck source=scripts/packages.sh
source "$(dirname "$0")/packages.sh"

install_packages "${build_packages[@]}"
if [[ $* == *hip-emu* ]]; then install_hip_toolchain; fi
left_out=()
[[ " $* " == *--backend[\ =]cuda\ * ]] || has_nvidia_card || left_out+=(CUDA)
[[ " $* " == *--backend[\ =]hip[\ -]* ]] || has_amd_card || left_out+=(HIP)
configure release build "${left_out[@]}"
compile build mla-tune
exec "$root/build/mla-tune" "$@"
