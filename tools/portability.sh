#!/usr/bin/env bash
# Runs the CPU suite in each supported way. `./run portability` calls it.
set -euo pipefail

usage() {
  cat <<'END'
Usage: ./run portability [CHECK...]    By default, all but those of CUDA.

  headers      each header on its own
  highway-1.2  g++, C++17, Highway 1.2
  highway-1.3  g++, C++20, Highway 1.3
  clang        Clang 22, C++20, Highway 1.4
  avx512       the AVX-512 kernels, with their instructions emulated on AVX2
  old-x86      the usual build on a CPU without AVX; needs qemu-x86_64
  aarch64      g++ for AArch64, Highway 1.3; needs Debian's g++-aarch64-linux-gnu, googletest and qemu-user
  cuda         each CUDA header on its own, and the manual's program from the headers for sm_80; needs nvcc
  cuda-12.0    every CUDA kernel for sm_90a, on the oldest toolkit

Warnings are errors, and the kernels are compiled without exceptions or RTTI. Highway, Clang and CUDA 12.0
come from conda-forge. GTEST_FILTER shortens a run.
END
}

root=$(cd "$(dirname "$0")/.." && pwd)
work=$root/build/portability
source "$root/tools/programs.sh"
strict=(-Wall -Wextra -Wconversion -Werror -fno-exceptions -fno-rtti)
kernel_options="-O2;-fno-exceptions;-fno-rtti"
emulator=()

need() { for program; do have "$program" || fail "needs $program"; done; }

# Sets $highway to the prefix of that release.
use_highway() {
  highway=$root/.deps/hwy-$1
  install_packages "hwy-$1" "libhwy=${1%-aarch64}"
}

# run_suite FOLDER CMAKE_ARGUMENT...: the cases and the released programs, on $highway and under $emulator.
# Highway's prefix also has the C++ runtime that it was built with, so the linker looks there first.
run_suite() {
  local build=$work/$1
  CMAKE_ARGS="-DTKERN_WERROR=ON -DTKERN_CUDA=OFF -DTKERN_KERNEL_OPTIONS=$kernel_options ${*:2}" \
    LDFLAGS="-L$highway/lib -Wl,-rpath,$highway/lib ${LDFLAGS:-}" TKERN_BUILD_DIR=$build hwy_ROOT=$highway \
    "$root/run" build cpu_tests released_0_1_operations_cc released_0_1_pages_cc
  cd "$root/tests/released/0.1"
  for program in released_0_1_operations_cc released_0_1_pages_cc cpu_tests; do
    "${emulator[@]}" "$build/bin/$program" --gtest_brief=1
  done
}

# The precompiled kernels cover every format; this covers the path without them.
run_first_program() {
  "$CXX" "$1" -O2 "${strict[@]}" -I"$root/include" -isystem "$highway/include" "$root/examples/quick.cpp" \
    -L"$highway/lib" -Wl,-rpath,"$highway/lib" -lhwy -o "$work/quick"
  "${emulator[@]}" "$work/quick" | grep ' 1\.500$'
}

check_headers() {
  use_highway 1.4
  install_packages eigen eigen
  cd "$root/include"
  local compile=(g++ -std=c++17 -fsyntax-only "${strict[@]}" -I. -fopenmp -xc++ /dev/null)
  for header in tkern/{.,core,spec,layers,layers/detail}/*.h; do
    "${compile[@]}" -DTKERN_PRECOMPILED -include "$header"
  done
  for header in tkern/{.,adapters,layers}/*.h; do
    "${compile[@]}" -march=native -DTKERN_STATIC_DISPATCH -isystem "$highway/include" \
      -isystem "$root/.deps/eigen/include/eigen3" -include "$header"
  done
  for header in "$root"/bindings/c/include/tkern/{.,c}/*.h; do
    gcc -std=c99 -pedantic -fsyntax-only "${strict[@]:0:4}" -I"$root/bindings/c/include" -xc "$header"
  done
}

# Only compiles, so it needs no GPU.
check_cuda() {
  need nvcc
  local compile=(nvcc -std=c++17 -arch=sm_80 -Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror -I"$root/include")
  for header in "$root"/include/tkern/cuda/*.{cuh,h}; do
    "${compile[@]}" -c -x cu -include "$header" /dev/null -o "$work/header.o"
  done
  sed -n '/^```cuda$/,/^```$/{/^```/!p}' "$root/docs/cuda.md" >"$work/first.cu"
  "${compile[@]}" "$work/first.cu" -o "$work/first"
}

check_oldest_cuda() {
  local toolkit=$root/.deps/cuda-12.0
  install_packages cuda-12.0 cuda-version=12.0 cuda-nvcc-impl cuda-cudart-dev libcublas-dev
  echo '#include "tkern/cuda/layers.cuh"' >"$work/layers.cu"
  printf '%s\n' "$root"/src/cuda/*.cu "$work/layers.cu" |
    xargs -n 1 -P "$(getconf _NPROCESSORS_ONLN)" "$toolkit/bin/nvcc" -std=c++17 -Werror=all-warnings \
      -gencode=arch=compute_90a,code=sm_90a -DTKERN_CUDA_PRECOMPILED -I"$root/include" \
      -I"$toolkit/targets/x86_64-linux/include" --output-directory "$work" -c -x cu
}

# check_compiler NAME STANDARD HIGHWAY
check_compiler() {
  use_highway "$3"
  run_first_program -std=c++"$2"
  run_suite "$1" -DCMAKE_CXX_STANDARD="$2"
}

check_avx512() {
  local launcher=$root/tools/avx512/compile_for_avx2.py
  use_highway 1.4
  "$launcher" "$CXX" -O1 -march=skylake-avx512 -c "$root/tools/avx512/instructions.cc" -o "$work/instructions.o"
  kernel_options="-O1;-march=skylake-avx512;-DTKERN_STATIC_DISPATCH"
  LDFLAGS=$work/instructions.o TKERN_TEST_TARGET=AVX-512 \
    run_suite avx512 -DCMAKE_CXX_STANDARD=20 -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher"
}

check_old_x86() {
  need qemu-x86_64
  "$root/run" build cpu_tests
  qemu-x86_64 -cpu Nehalem "${TKERN_BUILD_DIR:-$root/build/release}/bin/cpu_tests" --gtest_brief=1
}

check_aarch64() {
  need aarch64-linux-gnu-g++ qemu-aarch64
  local googletest=/usr/src/googletest cross=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
  [[ -d $googletest ]] || fail "needs GoogleTest's sources in $googletest"
  export CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ GTest_ROOT=$root/.deps/GTest-aarch64
  cmake -S $googletest -B "$work/googletest" "${cross[@]}" -DBUILD_GMOCK=OFF -DCMAKE_INSTALL_PREFIX="$GTest_ROOT"
  cmake --build "$work/googletest" --target install
  emulator=(qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu)
  CONDA_SUBDIR=linux-aarch64 CONDA_OVERRIDE_GLIBC=2.28 use_highway 1.3-aarch64
  run_first_program -std=c++17
  emulator[2]=max # with dot products, so that both targets run
  run_suite aarch64 "${cross[@]}" -DTKERN_BUILD_BENCHMARKS=OFF
}

check() {
  export CC=gcc CXX=g++
  case $1 in
    clang | avx512) need_llvm clang++-22 && export CC=clang-22 CXX=clang++-22 ;;&
    headers | avx512 | old-x86 | aarch64 | cuda) "check_${1/-/_}" ;;
    cuda-12.0) check_oldest_cuda ;;
    highway-1.2) check_compiler "$1" 17 1.2 ;;
    highway-1.3) check_compiler "$1" 20 1.3 ;;
    clang) check_compiler "$1" 20 1.4 ;;
    *) usage >&2 && fail "unknown check '$1'" ;;
  esac
}

if [[ ${1:-} == -h || ${1:-} == --help ]]; then usage && exit; fi
mkdir -p "$work"
if [[ $# -eq 1 ]]; then
  check "$1"
  exit
fi

failed=()
for name in ${*:-headers highway-1.2 highway-1.3 clang avx512 old-x86 aarch64}; do
  echo "=== $name"
  "$0" "$name" || failed+=("$name") # A process of its own, so that any failing step ends it.
done
((${#failed[@]} == 0)) || fail "these checks failed: ${failed[*]}"
echo "All checks passed"
