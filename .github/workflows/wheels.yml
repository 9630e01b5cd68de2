# Builds each wheel on its own platform, and tests it there with no checkout on the path.
name: wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    name: ${{ matrix.tag }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, tag: manylinux_2_28_x86_64 }
          - { os: ubuntu-24.04-arm, tag: manylinux_2_28_aarch64 }
          - { os: macos-15, tag: macosx_11_0_arm64 }
          - { os: windows-2025, tag: win_amd64 }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build
        run: |
          python -m pip install scikit-build-core ziglang wheel
          python -m wheels ${{ matrix.tag }}
      - name: Install
        run: python -m pip install dist/*.whl pytest pytest-xdist hypothesis scipy torchvision
      - name: Test
        run: |
          rm -r interpol
          python .ci/installed.py
          python -m pytest -q -n auto -k native tests/primitives tests/ops tests/test_warping.py tests/test_resize.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.tag }}
          path: dist/*.whl
