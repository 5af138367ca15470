#!/usr/bin/env bash
# Compiles and links for macOS: first everything, and then the library alone, as phones have it.
# Nothing here can run the results, so this checks what they export and what they need.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

library=build-macos/liblockstep.dylib

check_exports() {
  diff <(llvm-nm-22 --extern-only --defined-only --format=just-symbols "$library" | cut -c2- | sort) \
    <(grep -v '^ *[/*]' include/lockstep/lockstep_c.h | tr '\n' ' ' |
      grep -oP 'LOCKSTEP_API[^;(#]*?\b\Klockstep_\w+(?=\()' | sort)
}

scripts/cross.sh macos quick
check_exports

cmake -B build-macos --log-level=WARNING -DLOCKSTEP_{ROUTES,DOWNLOADS,MEDIA}'=OFF'
cmake --build build-macos --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target lockstep_shared
check_exports
if llvm-otool-22 -L "$library" | grep -E 'curl|crypto|jpeg|png|webp'; then exit 1; fi
