#!/usr/bin/env bash
# check.sh CHECK FOLDER: uses tkern as another project would, working in FOLDER.
# CMakeLists.txt beside this file sets the environment.
set -euxo pipefail

here=$(cd "$(dirname "$0")" && pwd)
rm -rf "$2" && mkdir -p "$2" && cd "$2"
include=(-I"$TKERN_SOURCE/include" -I"$HWY_INCLUDE")
highway=(-L"$HWY_LIB" "-Wl,-rpath,$HWY_LIB" -lhwy)

skip() {
  echo "skipped: $*"
  exit 77
}

build_project() {
  "$CMAKE" -S "$here/$1" -B build -Dhwy_DIR="$HWY_DIR" -DTKERN_SOURCE="$TKERN_SOURCE" "${@:2}"
  "$CMAKE" --build build
}

prints_first_result() { "$@" | grep -E '^[A-Z0-9_-]+ 1\.500$'; }

first_program() {
  "$CXX" -std=c++17 -O2 "$TKERN_SOURCE/examples/quick.cpp" "${include[@]}" "${highway[@]}"
  prints_first_result ./a.out
  if grep -qsw avx2 /proc/cpuinfo; then ./a.out | grep AVX; fi
}

installed() {
  "$CMAKE" --install "$TKERN_BUILD" --prefix "$PWD/staged" >/dev/null
  mv staged prefix # An installed tree can be moved.
  build_project installed -DCMAKE_PREFIX_PATH="$PWD/prefix"
  prints_first_result build/header_only
  prints_first_result build/precompiled
  build/c_example

  PKG_CONFIG_PATH=$(dirname "$(find prefix -name tkern-c.pc)") && export PKG_CONFIG_PATH
  read -ra flags < <(pkg-config --cflags --libs tkern-c)
  "${CC:-cc}" -std=c99 -pedantic-errors "$TKERN_SOURCE/bindings/c/example/decode.c" "${flags[@]}"
  LD_LIBRARY_PATH=$(pkg-config --variable=libdir tkern-c) ./a.out
}

subdirectory() {
  build_project subdirectory
  build/host
  # Nothing but the host's own three sources was compiled, and nothing of ours is installed with it.
  [[ $(find build -name '*.cc.o' | wc -l) -eq 3 ]]
  "$CMAKE" --install build --prefix "$PWD/prefix"
  [[ ! -e prefix ]]
}

fetched() {
  [[ -e $TKERN_SOURCE/.git ]] || skip "the source is not a git checkout"
  build_project fetched -DTKERN_COMMIT="$(git -C "$TKERN_SOURCE" rev-parse HEAD)"
  prints_first_result build/quick
}

fast_math() {
  for flag in -ffast-math -ffinite-math-only -Ofast; do
    if "$CXX" -std=c++17 "$flag" -E "$TKERN_SOURCE/examples/quick.cpp" "${include[@]}" >/dev/null 2>errors; then
      exit 1
    fi
    grep -e -fno-fast-math errors
  done
}

# Unoptimized, inline functions are not inlined, so this is where the linker could pick the wrong copy.
mixed_march() {
  [[ $(uname -m) == x86_64 ]] && command -v qemu-x86_64 || skip "needs x86-64 and qemu-x86_64"
  local compile=("$CXX" -std=c++17 -O0 -c "$here/hard_cases/mixed_march.cc" "${include[@]}")
  "${compile[@]}" -march=skylake-avx512 -DENTRY=for_new_cpus -o new.o
  "${compile[@]}" -march=x86-64 -DENTRY=main -o old.o
  "$CXX" new.o old.o "${highway[@]}" -o new_first
  "$CXX" old.o new.o "${highway[@]}" -o old_first
  for program in new_first old_first; do
    qemu-x86_64 -cpu Nehalem $program | grep -x SSE2
    qemu-x86_64 -cpu Haswell $program 2>/dev/null | grep -xE 'AVX2|SSE2' # qemu has AVX2 since 7.2
  done
}

# The same for every kernel when optimized: the linker may share only the entry points, and Highway's helpers
# in a namespace that is named after the file's instruction set.
shared_symbols() {
  nm --demangle --defined-only "$TKERN_BUILD/libtkern_precompiled.a" | grep ' W ' >weak
  grep -q run_precompiled weak
  if grep tkern weak | grep -vE ' W (void tkern::detail::cpu::run_precompiled<|.*hwy::tkern_)'; then exit 1; fi
}

"$1"
