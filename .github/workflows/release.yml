name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-file: environment.yml
      - run: scripts/release.sh
        shell: bash -el {0}
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  # The oldest system that the packages are for.
  check:
    needs: build
    runs-on: ubuntu-24.04
    container: almalinux:8
    steps:
      - run: dnf install -y findutils python3.11 && alternatives --set python3 /usr/bin/python3.11
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - run: tests/install/check-wheel.sh dist/*.whl

  publish:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
