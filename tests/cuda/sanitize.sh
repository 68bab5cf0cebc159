#!/usr/bin/env bash
# Runs cuda_tests under a tool of compute-sanitizer, with a process for each test.
set -euo pipefail

if [[ $# -lt 2 ]]; then
  cat >&2 <<'END'
Usage: sanitize.sh memcheck|racecheck PATH/cuda_tests [GTEST_FILTER...]

Filters run in their order. Prints a line for each test, and fails unless all are clean.

Environment:
  JOBS               processes at a time; half of the cores by default
  SECONDS_PER_TEST   after which a test counts as unfinished; no limit by default
END
  exit 2
fi
export tool=$1 program=$2
shift 2

list_tests() {
  for filter in "${@:-*}"; do
    "$program" --gtest_list_tests --gtest_filter="$filter" | awk '/^[^ ]+\./ {suite = $1} /^  / {print suite $1}'
  done | awk '!seen[$0]++'
}

check_test() {
  local log status=0
  log=$(timeout "${SECONDS_PER_TEST:-0}" compute-sanitizer --tool "$tool" --error-exitcode 1 \
    --report-api-errors no --racecheck-num-workers 2 "$program" --gtest_filter="$1" 2>&1) || status=$?
  if [[ $status -eq 0 ]]; then
    echo "clean      $1 ($SECONDS s)"
  elif [[ $status -eq 124 && $log != *"========= Error"* && $log != *"========= Warning"* ]]; then
    echo "unfinished $1 ($SECONDS s)"
  else
    printf 'FAILED     %s\n%s\n' "$1" "$log"
  fi
  [[ $status -eq 0 ]]
}
export -f check_test

tests=$(list_tests "$@")
[[ -n $tests ]] || { echo "sanitize.sh: no test matches" >&2 && exit 2; }
xargs -n 1 -P "${JOBS:-$((($(getconf _NPROCESSORS_ONLN) + 1) / 2))}" bash -c 'check_test "$1"' _ <<<"$tests"
