name: CI

on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - ./run portability
          - ./run sanitize asan
          - ./run sanitize tsan
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y ccache ninja-build qemu-user g++-aarch64-linux-gnu googletest
      - run: ${{ matrix.command }}

  # The runners have no GPU, so the CUDA tests are compiled and then report themselves as skipped.
  cuda:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    env:
      CMAKE_ARGS: -DTKERN_WERROR=ON
      DEBIAN_FRONTEND: noninteractive
    steps:
      - run: apt-get update && apt-get install -y ca-certificates cmake git ninja-build libgtest-dev nlohmann-json3-dev
      - uses: actions/checkout@v4
      - run: TKERN_PRESET=cuda ./run build cuda_tests # fails if CMake finds no nvcc
      - run: TKERN_PRESET=cuda ./run test
