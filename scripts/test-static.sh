#!/usr/bin/env bash
# Builds the static programs, and runs each in an empty root. The ARM one runs under emulation, as
# do the tests of its kernels, runner and sampler. The golden logits and tokens among those hold ARM
# and libc++ to the bits of x86 and libstdc++. It needs build/lockstep to compare with.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scripts/packages.sh emulators
scripts/cross.sh musl quick
cmake --build build-musl/arm64 --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target test_kernels test_native test_sampling

# on PROCESSOR SUITE FILTER
on() {
  qemu-aarch64-static -cpu "$1" "build-musl/arm64/test_$2" --gtest_brief=1 --gtest_filter="$3"
}
on max kernels '*'
# Emulation is slow, so the property test runs one seed for each instruction set, and those of the
# rarer blocks one seed in all. Every golden hash is checked on every set.
later_seeds='Seeds/*/??:Seeds/*/3:Seeds/*/4:Seeds/*/5:Seeds/*/6:Seeds/*/7:Seeds/*/8:Seeds/*/9'
on max native "-NotDrawn/*:$later_seeds:Seeds/ExactnessOf*/0:Seeds/ExactnessOf*/2:ExactnessOfSegments.*"
on max sampling '*'
# A processor without dot products must get the portable kernels, and no instruction that it lacks.
on cortex-a53 kernels 'Product.*'
on cortex-a53 native 'Runner.*'
on cortex-a53 sampling 'GoldenTokens.*'

scripts/setup.sh python
LOCKSTEP_STATIC_BUILD=build-musl build/venv/bin/python -m pytest -q tests/python/test_static.py
