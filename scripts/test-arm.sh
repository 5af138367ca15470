#!/usr/bin/env bash
# Cross-compiles the kernels and the native runner for 64-bit ARM and tests them under emulation.
# The golden-logits test among them holds ARM to the same bits as x86.
# Needs the packages g++-aarch64-linux-gnu and qemu-user, and those of scripts/test.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

cmake -S cmake/cross -B build-arm -G Ninja --log-level=WARNING \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_UNITY_BUILD=ON -DLOCKSTEP_WERROR=ON
cmake --build build-arm

# Emulation is slow, so the property test runs one seed for each instruction set.
qemu-aarch64 -cpu max build-arm/test_cross --gtest_brief=1 \
  --gtest_filter='-Seeds/*/??:Seeds/*/3:Seeds/*/4:Seeds/*/5:Seeds/*/6:Seeds/*/7:Seeds/*/8:Seeds/*/9'
# A processor without dot products must get the portable kernels, and no instruction that it lacks.
qemu-aarch64 -cpu cortex-a53 build-arm/test_cross --gtest_brief=1 --gtest_filter='Product.*:Runner.*'
