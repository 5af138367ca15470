#!/usr/bin/env bash
# Builds the static programs, and runs each in an empty root. The ARM one runs under emulation, as
# do the tests of its kernels, runner and sampler. The golden logits and tokens among those hold ARM
# and libc++ to the bits of x86 and libstdc++. It needs build/lockstep to compare with.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scripts/packages.sh test qemu
scripts/cross.sh musl quick
cmake --build build-musl/arm64 --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target test_kernels test_native test_sampling

# Emulation is slow, so the property test runs one seed for each instruction set, and those of the
# rarer blocks one seed in all. Every golden hash is checked on every set.
later_seeds='Seeds/*/??:Seeds/*/3:Seeds/*/4:Seeds/*/5:Seeds/*/6:Seeds/*/7:Seeds/*/8:Seeds/*/9'
rarer_blocks='Seeds/ExactnessOf*/0:Seeds/ExactnessOf*/2:ExactnessOfSegments.*'
# A Cortex-A53 has no dot products. It must get the portable kernels, and no instruction that it
# lacks. Each line is a processor, a suite and a filter.
# shellcheck disable=SC2016
xargs --max-procs "$(nproc)" --max-args 3 sh -c \
  'qemu-aarch64-static -cpu "$0" "build-musl/arm64/test_$1" --gtest_brief=1 --gtest_filter="$2"' <<RUNS
max native -NotDrawn/*:$later_seeds:$rarer_blocks
max sampling *
max kernels *
cortex-a53 kernels Product.*
cortex-a53 native Runner.*
cortex-a53 sampling GoldenTokens.*
RUNS

scripts/setup.sh python
LOCKSTEP_STATIC_BUILD=build-musl build/venv/bin/python -m pytest -q -p no:cacheprovider \
  --numprocesses "$(nproc)" --durations 3 tests/python/test_static.py
