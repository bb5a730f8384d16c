# A GitHub Actions workflow that keeps slower or wrong kernels from being merged. Copy it to .github/workflows/.
name: gate
on: pull_request
permissions:
  contents: read

jobs:
  # A hosted runner is shared, and never the same machine twice, so both builds are timed there, paired.
  cpu:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # The commit under test is a merge, whose first parent is the base.
      - run: scripts/gate.sh HEAD^ --threshold 7
      - if: always()
        run: '[ ! -f build/gate/verdicts.md ] || cat build/gate/verdicts.md >> "$GITHUB_STEP_SUMMARY"'

  # A GPU of your own is quiet enough for a stored baseline; docs/regression.md shows how to record it.
  # Code from forks must not reach your machine.
  gpu:
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, h200]
    steps:
      - uses: actions/checkout@v4
      - run: scripts/gate.sh results/h200-ci.baseline
        env:
          TABLE: results/h200.json
          BACKEND: cuda
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: verdicts
          path: build/gate/verdicts.*
