# Untested: see docs/development.md.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"] # the oldest and the newest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Let bubblewrap have its user namespaces, which Ubuntu's AppArmor denies
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - run: scripts/demo
      - name: See that Seatbelt stops a write
        run: .venv/bin/stride doctor
        env:
          STRIDE_HOME: ${{ runner.temp }}/stride
      - name: Run the tests that do not assume Linux
        run: scripts/test -q -m "not real" tests/test_docs.py tests/journal tests/models
