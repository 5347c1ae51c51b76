# This workflow has never run. It passes actionlint.
name: Test and release

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - if: runner.os != 'Windows'
        run: scripts/install-tools
      - run: cargo test --release --locked

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: echo "$CONDA/bin" >> "$GITHUB_PATH"
      - run: scripts/wheel
        env:
          # P100, GTX 10, V100, T4, A100 and RTX 30, RTX 40, H100 and RTX 50. A B200 compiles the H100's PTX.
          CUDA_COMPUTE_CAP: 60 61 70 75 80 89 90 120
      - name: Run the installed wheel in an empty folder
        run: |
          python -m pip install target/wheels/*.whl
          cd "$RUNNER_TEMP"
          harness run --model smollm2-135m
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.os }}
          path: target/wheels/*.whl

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, wheel]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ./*.whl
        env:
          GH_TOKEN: ${{ github.token }}
