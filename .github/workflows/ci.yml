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
