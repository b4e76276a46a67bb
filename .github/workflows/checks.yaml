# The checks that need neither root nor the public data sets. .ci/run has them all.
name: checks
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  make:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-slow, test-install]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.12
            3.11
      # With CI=true, a test whose data is absent would fail instead of being skipped.
      - run: CI=false make ${{ matrix.target }}
