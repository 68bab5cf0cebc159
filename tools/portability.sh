#!/usr/bin/env bash
# portability.sh FOLDER [PROGRAM]: builds and runs PROGRAM, by default the first program, in each supported way.
# `./run portability` calls it. Highway's releases and a recent Clang come from conda-forge.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$1
program=${2:-$root/examples/quick.cpp}
strict=(-Wall -Wextra -Wconversion -Werror -fno-exceptions -fno-rtti -I"$root/include")
conda=$(command -v micromamba || command -v conda) || { echo "needs micromamba or conda" >&2 && exit 1; }
mkdir -p "$work"
passed=0 failed=0 skipped=0

# Installs into .deps/$1 unless that is there.
fetch() {
  [[ -d $root/.deps/$1 ]] ||
    "$conda" create --quiet --yes --prefix "$root/.deps/$1" --override-channels --channel conda-forge "${@:2}"
}

check() {
  local name=$1
  shift
  if "$@" >"$work/log" 2>&1; then
    echo "ok       $name $(tail -n 1 "$work/log")" && passed=$((passed + 1))
  else
    echo "FAILED   $name" && cat "$work/log" && failed=$((failed + 1))
  fi
}

# check_if PROGRAMS NAME COMMAND...
check_if() {
  for needed in $1; do
    command -v "$needed" >/dev/null && continue
    echo "skipped  $2 needs $needed" && skipped=$((skipped + 1))
    return
  done
  check "${@:2}"
}

# build_and_run COMPILER STANDARD HIGHWAY [EMULATOR...]
build_and_run() {
  local highway=$root/.deps/$3
  "$1" -std="$2" -O2 "${strict[@]}" -isystem "$highway/include" "$program" -o "$work/program" \
    -L"$highway/lib" -Wl,-rpath,"$highway/lib" -lhwy && "${@:4}" "$work/program"
}

each_header_alone() {
  for header in "$root"/include/tkern/{.,core,spec,layers}/*.h; do
    g++ -std=c++17 -fsyntax-only "${strict[@]}" -DTKERN_PRECOMPILED -include "$header" -xc++ /dev/null || return
  done
}

fetch clang-22 clang-22
PATH=$PATH:$root/.deps/clang-22/bin
for version in 1.2 1.3 1.4; do
  fetch "hwy-$version" "libhwy=$version"
  check "g++, C++17, Highway $version:" build_and_run g++ c++17 "hwy-$version"
done
check_if qemu-x86_64 "the same on a CPU without AVX:" qemu-x86_64 -cpu Nehalem "$work/program"
check "g++, C++20, Highway 1.4:" build_and_run g++ c++20 hwy-1.4
check "clang 22, C++20, Highway 1.4:" build_and_run clang++-22 c++20 hwy-1.4
check_if clang++ "the system's clang, C++17, Highway 1.2:" build_and_run clang++ c++17 hwy-1.2
CONDA_SUBDIR=linux-aarch64 CONDA_OVERRIDE_GLIBC=2.28 fetch hwy-aarch64 libhwy
check_if "aarch64-linux-gnu-g++ qemu-aarch64" "g++ for AArch64, under qemu:" \
  build_and_run aarch64-linux-gnu-g++ c++17 hwy-aarch64 qemu-aarch64 -L /usr/aarch64-linux-gnu
check "each header on its own" each_header_alone

echo "$passed passed, $failed failed, $skipped skipped"
((failed == 0))
