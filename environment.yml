# Everything that a build needs, without root. scripts/release.sh builds the packages in it too.
name: mla-tune
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The oldest compiler that is supported, and the glibc of manylinux_2_28.
  - gxx=11
  - gxx_linux-64=11
  - sysroot_linux-64=2.28
  - cmake>=3.22
  - ninja
  - pkg-config

  - benchmark
  - cli11=2
  - fmt=12
  - gtest
  - libboost-devel
  - libhwy=1.1 # scripts/weaken_libgcc.py knows what this build needs.
  - libopenblas=*=*pthreads*
  - libsqlite=3.50 # Later builds would bring ICU into the packages.
  - nlohmann_json=3
  - rapidjson
  - sqlitecpp=3
  - xxhash
  - yaml-cpp-static

  # The first release that knows sm_100 and sm_120. Unlike 13, it runs on drivers before 580.
  - cuda-version=12.8
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-cudart-static
  - cuda-profiler-api
  - libcublas-dev

  # For AMD's cards.
  - clang-22
  - lld=22

  # For the packages.
  - python=3.12
  - pip
  - patchelf
  - pip:
      - auditwheel>=6
      - lief>=0.17
      - scikit-build-core>=1.2
