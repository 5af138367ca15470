#!/usr/bin/env bash
# Cross-compiles the kernels, the native runner and the sampler for 64-bit ARM, and tests them under
# emulation. The golden logits and the golden tokens among the tests hold ARM to the bits of x86.
# It needs Debian, with the packages of `scripts/packages.sh program arm`.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."
root=$PWD/build-arm/root
# The linker and the loader must both be told where to find the libraries that hwloc itself needs.
libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu

# The ARM libraries are unpacked under build-arm, so the system gets no second architecture.
unpack_libraries() {
  local lists=$PWD/build-arm/apt
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::Lists="$lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$lists"
    -o APT::Sandbox::User="$(id -un)")
  rm -rf "$lists" "$root"
  mkdir -p "$lists/partial"
  "${apt[@]}" update
  (cd "$lists" && "${apt[@]}" download libgtest-dev nlohmann-json3-dev libfmt-dev '~n^libfmt[0-9]+$' \
    libpcre2-dev libpcre2-8-0 libutf8proc-dev '~n^libutf8proc[0-9]+$' libxxhash-dev libxxhash0 \
    libhwloc-dev '~n^libhwloc[0-9]+$' libudev1 libcap2)
  for package in "$lists"/*.deb; do dpkg-deb --extract "$package" "$root.new"; done
  mv "$root.new" "$root"
}

[[ -f $root/usr/include/hwloc.h ]] || unpack_libraries
# The layers that are left unoptimised compute no logits and sample no tokens.
PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig \
  cmake --preset release -B build-arm --log-level=WARNING \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_PREFIX_PATH="$root/usr" -DLOCKSTEP_CLI=OFF \
  -DLOCKSTEP_DOWNLOADS=OFF -DLOCKSTEP_LLAMA=OFF -DLOCKSTEP_TESTS=ON -DLOCKSTEP_WERROR=ON \
  -DCMAKE_CXX_FLAGS="-isystem $root/usr/include/aarch64-linux-gnu" \
  -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries" \
  -DLOCKSTEP_UNOPTIMISED='text;tokenizer;options;grammar'
cmake --build build-arm --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
  --target test_kernels test_native test_sampling

# on PROCESSOR SUITE FILTER
on() {
  qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries" -cpu "$1" \
    "build-arm/test_$2" --gtest_brief=1 --gtest_filter="$3"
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
