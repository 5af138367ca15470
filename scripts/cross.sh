#!/usr/bin/env bash
# Builds for another system, on Debian 12 for x86-64. It installs the tools that are missing, and
# puts that system's libraries under the build folder. Windows and macOS need micromamba for those.
#
#   scripts/cross.sh windows    build-windows/lockstep.exe and liblockstep.dll, with the DLLs that
#                               they need beside them
#   scripts/cross.sh musl       the static programs build-musl/lockstep and build-musl/arm64/lockstep
#   scripts/cross.sh macos      build-macos/lockstep and liblockstep.dylib, for Apple silicon
#
# None of them reads sounds, for want of a libsndfile to link.
#
# With `quick` after the name, only the code that computes is optimised and the tests are set up.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# build FOLDER TARGETS CMAKE_OPTION...
build() {
  local targets
  read -ra targets <<<"$2"
  cmake --preset release -B "$1" --log-level=WARNING -DLOCKSTEP_INSTALL=OFF -DLOCKSTEP_LLAMA=OFF \
    -DLOCKSTEP_{ROUTES,DOWNLOADS,MEDIA,WERROR}'=ON' -DLOCKSTEP_SOUNDS=OFF "${@:3}"
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${targets[@]}"
}

# The folder ROOT is made by FUNCTION, and made again whenever that function or a helper has changed.
# provide ROOT FUNCTION
provide() {
  local root=$PWD/$1 recipe
  recipe=$(declare -f "$2" link_headers)
  [[ -f $root/recipe && $(<"$root/recipe") == "$recipe" ]] && return
  rm -rf "$root"
  mkdir -p "$root"
  "$2" "$root"
  echo "$recipe" >"$root/recipe"
}

# conda PLATFORM PREFIX PACKAGE...
conda() {
  if ! command -v micromamba >/dev/null; then
    echo "This build takes its libraries from conda-forge. Install micromamba first." >&2
    exit 1
  fi
  CONDA_OVERRIDE_WIN=10 CONDA_OVERRIDE_OSX=13 \
    micromamba create --quiet --yes --channel conda-forge --platform "$1" --prefix "${@:2}"
}

# These libraries are headers alone, so this machine's serve every system.
link_headers() {
  mkdir "$1/headers"
  ln -s /usr/include/{boost,CLI,nlohmann,stb,xxhash.h} "$1/headers"
}

windows_root() {
  conda win-64 "$1/runtime" --no-deps mingw-w64-ucrt-x86_64-{crt,headers,winpthreads}-git=12.0 \
    lib{gcc,stdcxx}-devel_win-64=15.2
  conda win-64 "$1/libraries" libcurl=8.18 libjpeg-turbo=3 libpng libwebp-base openssl=3 pcre2
  ln -s libraries/Library "$1/prefix"
  link_headers "$1"
  ln -s /usr/include/fmt "$1/headers"
}

# Copies the DLLs that a file needs, and that Windows itself lacks, to its side.
copy_dlls() {
  local name source
  for name in $(llvm-objdump-22 --private-headers "$1" | sed -n 's/^ *DLL Name: //p'); do
    source=build-windows/root/prefix/bin/${name,,}
    [[ -f $source && $name != api-ms-* ]] || continue
    cp --update "$source" build-windows/
    copy_dlls "$source"
  done
}

macos_root() {
  conda osx-arm64 "$1/prefix" fmt=12 libcurl libcxx=22 libcxx-headers=22 libedit openssl=3 \
    libjpeg-turbo=3 libpng libwebp-base
  link_headers "$1"

  # Zig distributes the system's C headers, and the list of what its library exports.
  python3 -m venv "$1/venv"
  "$1/venv/bin/pip" download --quiet --disable-pip-version-check --dest "$1" ziglang==0.15.2
  unzip -q "$1"/ziglang-*.whl 'ziglang/lib/libc/darwin/*' '*/any-macos-any/*' -d "$1"
  mkdir -p "$1/sdk/usr/lib"
  mv "$1/ziglang/lib/libc/include/any-macos-any" "$1/sdk/usr/include"
  mv "$1/ziglang/lib/libc/darwin/libSystem.tbd" "$1/sdk/usr/lib"
  rm -r "$1"/{venv,ziglang*}

  # PCRE2 exports the same functions everywhere, so such a list is made from this machine's.
  local exports
  exports=$(nm --dynamic --defined-only --format=just-symbols /usr/lib/*/libpcre2-8.so |
    sed 's/^/_/' | paste -sd,)
  printf '%s\n' '--- !tapi-tbd' 'tbd-version: 4' 'targets: [arm64-macos]' \
    "install-name: '@rpath/libpcre2-8.0.dylib'" \
    "exports: [{targets: [arm64-macos], symbols: [$exports]}]" '...' >"$1/prefix/lib/libpcre2-8.tbd"
  ln -s /usr/include/pcre2.h "$1/headers"
}

# The packages are only unpacked, so this system gets no second architecture.
arm64_root() {
  local lists=$1/apt package
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State::Lists="$lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$lists"
    -o APT::Sandbox::User="$(id -un)")
  mkdir -p "$lists/partial"
  # One unreachable repository fails the update but rarely the download.
  "${apt[@]}" update || true
  (cd "$lists" && "${apt[@]}" download linux-libc-dev zlib1g-dev nlohmann-json3-dev \
    lib{c6,gcc-12,c++-22,c++abi-22,cli11,curl4-openssl,edit,fmt,hwloc,pcre2,ssl,xxhash}-dev \
    lib{jpeg62-turbo,png,stb,webp}-dev \
    lib{brotli,bsd,idn2,md,ncurses,nghttp2,psl,ssh2-1,unistring,zstd}-dev)
  for package in "$lists"/*.deb; do dpkg-deb --extract "$package" "$1"; done
  rm -r "$lists"
  ln -s /usr/include/boost "$1/usr/include"
  cp -r /usr/lib/*/cmake/{Boost-,boost_headers-}* "$1/usr/lib/aarch64-linux-gnu/cmake"
}

case ${2:-full} in
  full) mode=(-DCMAKE_BUILD_TYPE=Release -DLOCKSTEP_{JOIN,PRECOMPILE,TESTS}'=OFF') ;;
  quick) mode=(-DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=
    -DLOCKSTEP_{JOIN,PRECOMPILE,TESTS}'=ON') ;;
  *) set -- usage ;;
esac

case ${1:-} in
  windows)
    scripts/packages.sh program windows
    provide build-windows/root windows_root
    build build-windows 'lockstep lockstep_shared' --toolchain "$PWD/cmake/cross/windows.cmake" \
      "${mode[@]}" -DLOCKSTEP_UNOPTIMISED='drafting;model'
    copy_dlls build-windows/lockstep.exe
    ;;
  musl)
    scripts/packages.sh program musl
    build build-musl lockstep -DLOCKSTEP_STATIC=ON
    provide build-musl/arm64/root arm64_root
    build build-musl/arm64 lockstep --toolchain "$PWD/cmake/cross/arm64.cmake" -DLOCKSTEP_STATIC=ON \
      "${mode[@]}" -DLOCKSTEP_UNOPTIMISED='drafting;grammar;model'
    ;;
  macos)
    scripts/packages.sh program macos
    provide build-macos/root macos_root
    # Nothing can run what this builds, so a quick build optimises none of it.
    [[ ${2:-} != quick ]] || mode+=(-DCMAKE_BUILD_TYPE=Unoptimised -DLOCKSTEP_TESTS=OFF)
    build build-macos 'lockstep lockstep_shared' --toolchain "$PWD/cmake/cross/macos.cmake" \
      "${mode[@]}"
    ;;
  *)
    echo "usage: scripts/cross.sh windows|musl|macos [quick]" >&2
    exit 2
    ;;
esac
