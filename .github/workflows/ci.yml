name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade tests run an earlier release
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  # Most people have one of these two. Ubuntu's restriction on namespaces is left as it is.
  without-namespaces:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y direnv git-crypt
      - if: runner.os == 'macOS'
        run: brew install direnv git-crypt
      - run: pip install -e ".[test]"
      - run: pytest --without-namespaces
