#!/usr/bin/env bash
# Generates text from the default model in every way that the native packages can be used, outside
# the checkout and with an empty environment. It installs none of them on the system.
#
#   scripts/test-install.sh [deb] [prefix] [library]    (default: all three)
set -euo pipefail
cd -P "$(dirname "$(readlink -f "$0")")/.."
root=$PWD
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# Runs a command with only the variables given before it, and checks its answer.
answers() {
  local name=$1 text
  shift
  text=$(env -i HF_HUB_CACHE="$hub_cache" "$@")
  printf '%-28s %s\n' "$name" "$text"
  [[ $text == *Paris* ]]
}

# Builds the examples against the tree in $2, with CMake and with pkg-config.
use_libraries() {
  local name=$1 prefix=$2 libdir flags
  libdir=$(dirname "$(find "$prefix" -name liblockstep.so)")
  cmake -S examples/installed -B "$name-build" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
  cmake --build "$name-build" >/dev/null
  answers "$name, find_package, C++" "$name-build/hello"
  answers "$name, find_package, C" "$name-build/stream"

  read -ra flags < <(PKG_CONFIG_PATH=$libdir/pkgconfig pkg-config --cflags --libs lockstep-cxx)
  c++ -std=c++20 examples/hello.cpp "${flags[@]}" -o hello
  answers "$name, pkg-config, C++" ./hello
  read -ra flags < <(PKG_CONFIG_PATH=$libdir/pkgconfig pkg-config --cflags --libs lockstep)
  cc examples/stream.c "${flags[@]}" -o stream
  answers "$name, pkg-config, C" LD_LIBRARY_PATH="$libdir" ./stream

  if command -v rustc >/dev/null; then
    rustc --edition 2021 -D warnings examples/stream.rs -L "$libdir" -o stream
    answers "$name, Rust" LD_LIBRARY_PATH="$libdir" ./stream
  else
    echo "$name, Rust: skipped, as there is no rustc"
  fi
}

check_deb() {
  cpack --config "$root/build/CPackConfig.cmake" -B package >/dev/null
  apt-get install --simulate ./package/lockstep_*.deb >/dev/null
  dpkg-deb --extract package/lockstep_*.deb deb
  answers "deb, program" deb/usr/bin/lockstep run --seed 1 "What is the capital of France?"
  cmp deb/etc/lockstep/lockstep.conf "$root/packaging/lockstep.conf"
  cmp deb/lib/systemd/system/lockstep.service "$root/packaging/lockstep.service"
  for file in man/man1/lockstep.1 bash-completion/completions/lockstep \
    zsh/vendor-completions/_lockstep fish/vendor_completions.d/lockstep.fish; do
    test -s "deb/usr/share/$file"
  done
  use_libraries deb "$PWD/deb/usr"
}

check_prefix() {
  cmake --install "$root/build" --prefix installed >/dev/null
  mv installed moved
  use_libraries prefix "$PWD/moved"
}

# CMake is kept from finding what this build must not need.
check_library() {
  cmake -S "$root" --preset release -B "$root/build-library" --no-warn-unused-cli \
    -DLOCKSTEP_CLI=OFF -DLOCKSTEP_DOWNLOADS=OFF -DLOCKSTEP_MEDIA=OFF \
    -DCMAKE_DISABLE_FIND_PACKAGE_{Boost,CLI11,CURL,OpenSSL}=ON >/dev/null
  cmake --build "$root/build-library" --parallel "$jobs" >&2
  cmake --install "$root/build-library" --prefix library >/dev/null
  if ldd "$root/build-library/liblockstep.so" | grep -E 'curl|crypto|edit|jpeg|snd'; then return 1; fi
  use_libraries library "$PWD/library"
  [[ $(library-build/stream '{"model": "not/cached"}' 2>&1) == *"has no downloads"* ]]
}

(($#)) || set -- deb prefix library
for check in "$@"; do
  declare -F "check_$check" >/dev/null && continue
  echo "usage: scripts/test-install.sh [deb] [prefix] [library]" >&2
  exit 2
done

scripts/setup.sh
scripts/packages.sh deb
cmake --build build --parallel "$jobs" --target lockstep_shared >&2
hub_cache=$(build/lockstep pull ibm-granite/granite-4.0-350m)
hub_cache=${hub_cache%/models--*}

outside=$(mktemp -d)
trap 'rm -r "$outside"' EXIT
cp -r examples "$outside"
cd "$outside"
for check in "$@"; do "check_$check"; done
