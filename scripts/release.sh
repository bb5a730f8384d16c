#!/usr/bin/env bash
# Builds dist/mla_tune-*.whl and dist/mla-tune-*.tar.gz for manylinux_2_28, with the kernels for NVIDIA's and AMD's cards.
# Run it in the environment of environment.yml:
#   micromamba create -y -f environment.yml && micromamba run -n mla-tune scripts/release.sh
set -euo pipefail
cd "$(dirname "$0")/.."
: "${CONDA_PREFIX:?run this in the environment of environment.yml}"

build="build-release"
platform=manylinux_2_28_$(uname -m)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
rm -rf "$build/wheel"
python -m pip wheel . --verbose --no-deps --no-build-isolation --wheel-dir "$build/wheel" -Cbuild-dir="$build" \
  -Ccmake.define.MLA_SELF_CONTAINED=ON -Ccmake.define.MLA_CUDA=ON -Ccmake.define.MLA_HIP=ON \
  -Ccmake.define.MLA_CUDA_EXTRA_ARCHITECTURES='89;100;120'
# It fails if anything needs a library or a symbol that such a system lacks.
python -m auditwheel repair --plat "$platform" --only-plat --wheel-dir dist "$build"/wheel/*.whl

cmake --build "$build" --target mla_static
cpack --config "$build/CPackConfig.cmake" -B "$build/archive"
mv "$build"/archive/*.tar.gz dist/
ls -l dist
