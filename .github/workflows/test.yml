# Tests on the real systems, and builds the packages. It publishes nothing.
name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  rust:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15, macos-15-intel, ubuntu-24.04-arm]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v5
      - run: cargo test --no-fail-fast --package ndalloc --features allocator-api2,internal,ndarray,track
      - run: cargo build --release --package ndalloc-c

  packages:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: ffi/python/package
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist

  wheels:
    needs: packages
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15, macos-15-intel, ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: python -m pip install --upgrade pip
      - run: python -m pip install --no-index --no-deps --only-binary ndalloc --find-links dist ndalloc
      - run: python -m pip install --group test ndalloc
      - run: python -m pytest -q

  musl-wheel:
    needs: packages
    runs-on: ubuntu-24.04
    container: python:3.13-alpine
    defaults:
      run:
        shell: sh
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: python -m pip install pytest dist/*musllinux*.whl
      - run: python -m pytest -q ffi/python/tests/test_install.py ffi/python/tests/test_handler.py
