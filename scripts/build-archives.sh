#!/usr/bin/env bash
# Builds the static programs and the Windows one, and packs each into dist/ with the licences of
# the libraries in it. The Windows wheel is made on the way.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p dist

# pack_static PROCESSOR PROGRAM
pack_static() {
  local name=lockstep-linux-$1 package
  mkdir -p "$scratch/$name/licenses"
  llvm-strip-22 "$2" -o "$scratch/$name/lockstep"
  cp LICENSE "$scratch/$name"
  for package in libc6 libstdc++6 clang-22 nlohmann-json3-dev zlib1g-dev libcurl4-openssl-dev \
    lib{boost,brotli,bsd,cli11,edit,fmt,hwloc,idn2,md,ncurses,nghttp2}-dev \
    lib{jpeg62-turbo,pcre2,png,psl,ssh2-1,ssl,stb,unistring,webp,xxhash,zstd}-dev; do
    cp "/usr/share/doc/$package/copyright" "$scratch/$name/licenses/${package%-dev}"
  done
  cp /usr/share/common-licenses/{Apache-2.0,GPL-3,LGPL-2.1,LGPL-3} "$scratch/$name/licenses"
  tar --create --gzip --owner 0 --group 0 --file "dist/$name.tar.gz" --directory "$scratch" "$name"
}

# The wheel has the stripped files and their licences already.
pack_windows() {
  local name=lockstep-windows-x64 wheel
  wheel=$(scripts/build-wheel.sh windows)
  python3 -m zipfile --extract "$wheel" "$scratch/wheel"
  mkdir "$scratch/$name"
  cp -r "$scratch"/wheel/{*.data/scripts/*,lockstep/liblockstep.dll,*.dist-info/licenses} LICENSE \
    include/lockstep/lockstep_c.h build-windows/src/capi/liblockstep.dll.a "$scratch/$name"
  python3 -m zipfile --create "dist/$name.zip" "$scratch/$name"
}

scripts/cross.sh musl
pack_static x86_64 build-musl/lockstep
pack_static arm64 build-musl/arm64/lockstep
scripts/cross.sh windows
pack_windows
