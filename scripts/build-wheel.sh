#!/usr/bin/env bash
# Builds a wheel that carries the libraries it needs, in FOLDER or else dist/, and prints its path.
#
#   scripts/build-wheel.sh [native|manylinux|windows] [FOLDER]
#
#   native      with this system's compiler and libraries, for a Linux that is at least as new
#   manylinux   with conda-forge's, for glibc 2.17 or later on this processor; it needs micromamba
#   windows     from what `scripts/cross.sh windows` has built
set -euo pipefail
shopt -s nullglob
kind=${1:-native}
destination=${2:+$(readlink -m "$2")}
cd "$(dirname "$(readlink -f "$0")")/.."
destination=${destination:-$PWD/dist}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

install_tools() {
  scripts/packages.sh wheel
  python3 -m venv "$scratch/venv"
  PATH=$scratch/venv/bin:$PATH
  pip install --quiet --disable-pip-version-check --no-compile "$@"
}

# Whatever is under $scratch/lockstep, $scratch/scripts and $scratch/licenses is added.
# build FOLDER PIP_OPTION...
build() {
  local part added=()
  # shellcheck disable=SC2016
  for part in lockstep=lockstep scripts='${SKBUILD_SCRIPTS_DIR}' \
    licenses='${SKBUILD_METADATA_DIR}/licenses'; do
    [[ ! -d $scratch/${part%%=*} ]] || added+=("$scratch/$part")
  done
  SKBUILD_WHEEL_FORCE_INCLUDE=$(IFS=';' && echo "${added[*]}") \
    pip wheel --disable-pip-version-check --no-deps --wheel-dir "$@" .
}

# add_licences NAME PATH...
add_licences() {
  mkdir -p "$scratch/licenses/$1"
  cp -rL "${@:2}" "$scratch/licenses/$1"
}

# add_conda_licences PREFIX PACKAGE...
add_conda_licences() {
  local package record unpacked
  for package in "${@:2}"; do
    record=("$1/conda-meta/$package"-[0-9]*.json)
    unpacked=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "${record[0]}")
    add_licences "$package" "$unpacked/info/licenses/."
  done
}

native() {
  scripts/packages.sh program
  install_tools auditwheel patchelf
  build "$scratch/bare"
  auditwheel repair --strip --wheel-dir "$scratch/done" "$scratch"/bare/*.whl
}

manylinux() {
  if ! command -v micromamba >/dev/null; then
    echo "This wheel takes its compiler and libraries from conda-forge. Install micromamba first."
    exit 1
  fi
  local tools=$PWD/build-wheel/tools libraries=$PWD/build-wheel/libraries processor platform
  processor=$(uname -m)
  platform=linux-${processor#x86_}
  local create=(env CONDA_OVERRIDE_GLIBC=2.17
    micromamba create --quiet --yes --channel conda-forge --prefix)
  "${create[@]}" "$tools" "gxx_impl_$platform=12" "sysroot_$platform=2.17" libboost-devel pkgconf
  # Without the pin, hwloc would bring ICU's 30 MB through libxml2, as libcurl does from 8.21 on.
  # OpenSSL and Kerberos read settings from their prefix, so it must be one that only root can make.
  MAMBA_PINNED_PACKAGES='icu<0.0a0' "${create[@]}" "$libraries" --relocate-prefix /opt/lockstep \
    cli11 fmt=12 libcurl=8.20 libedit libhwloc libxml2-devel nlohmann_json openssl=3 pcre2 xxhash zlib \
    libjpeg-turbo=3 libogg libpng libsndfile libwebp-base mpg123
  # ncurses looks only in PREFIX/share/terminfo. This makes that the list which systems use.
  "${create[@]}" "$scratch/ncurses" --relocate-prefix /etc/terminfo:/lib/terminfo:/usr ncurses
  cp -a --remove-destination "$scratch"/ncurses/lib/libtinfo*.so* "$libraries/lib"
  add_conda_licences "$tools" libboost-headers
  add_conda_licences "$libraries" cli11 fmt keyutils krb5 libcurl libedit libhwloc libiconv \
    libnghttp2 libssh2 libxml2-16 ncurses nlohmann_json openssl xxhash zstd \
    lame libflac libjpeg-turbo libogg libopus libpng libsndfile libvorbis libwebp-base mpg123
  add_licences pcre2 "$libraries/share/doc/pcre2/LICENCE.md"

  install_tools auditwheel patchelf
  # stb_image is one header, so this machine's serves.
  add_licences stb /usr/share/doc/libstb-dev/copyright
  # Old systems have an old libstdc++ and libgcc_s. So ours are linked in, but for the unwinder, of
  # which a process must have only one. fmt's library needs a new libstdc++, and is left out.
  CXX=$tools/bin/$processor-conda-linux-gnu-g++ CXXFLAGS=-DFMT_HEADER_ONLY \
    LDFLAGS="-static-libstdc++ -Wl,--as-needed,-rpath,$libraries/lib" \
    PKG_CONFIG="$tools/bin/pkgconf --define-prefix" CMAKE_PREFIX_PATH=$libraries:$tools \
    CMAKE_ARGS="-DCMAKE_CXX_STANDARD_LIBRARIES=-lgcc -DLOCKSTEP_LLAMA=OFF
      -DSTB_INCLUDE_DIR=/usr/include/stb -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON" \
    SKBUILD_BUILD_DIR=build-wheel/objects build "$scratch/bare"
  auditwheel repair --strip --plat "manylinux_2_17_$processor" --wheel-dir "$scratch/done" \
    "$scratch"/bare/*.whl
}

windows() {
  local built=build-windows file name
  if [[ ! -f $built/lockstep.exe || ! -f $built/liblockstep.dll ]]; then
    echo "Run scripts/cross.sh windows first."
    exit 1
  fi
  install_tools delvewheel

  # A process holds one DLL of each name, and Python has a libcrypto and a zlib of its own.
  mkdir "$scratch"/{lockstep,scripts}
  for file in "$built"/*.dll; do
    name=${file##*/}
    [[ $name != liblockstep.dll ]] || continue
    cp "$file" "$scratch/scripts/lockstep-$name"
  done
  llvm-strip-22 "$built/lockstep.exe" -o "$scratch/scripts/lockstep.exe"
  llvm-strip-22 "$built/liblockstep.dll" -o "$scratch/lockstep/liblockstep.dll"
  for file in "$scratch"/{lockstep,scripts}/*; do
    local changes=()
    for name in $(llvm-objdump-22 --private-headers "$file" | sed -n 's/^ *DLL Name: //p'); do
      [[ ! -f $built/${name,,} ]] || changes+=(-change "$name" "lockstep-${name,,}")
    done
    ((${#changes[@]} == 0)) || delvewheel replace-needed "${changes[@]}" "$file"
  done
  # The program and the library are installed far apart, and each looks only beside itself.
  cp "$scratch"/scripts/*.dll "$scratch/lockstep"

  add_conda_licences "$built/root/libraries" libcurl libssh2 libzlib openssl vc14_runtime \
    libjpeg-turbo libpng libwebp-base
  add_licences pcre2 "$built/root/prefix/share/doc/pcre2/LICENCE.md"
  add_conda_licences "$built/root/runtime" mingw-w64-ucrt-x86_64-{crt,winpthreads}-git
  for name in libcli11-dev libfmt-dev libstb-dev libxxhash-dev nlohmann-json3-dev; do
    add_licences "$name" "/usr/share/doc/$name/copyright"
  done
  SKBUILD_WHEEL_CMAKE=false SKBUILD_WHEEL_PLATLIB=true SKBUILD_WHEEL_TAGS=py3-none-win_amd64 \
    build "$scratch/done"
}

case $kind in
  native | manylinux | windows) "$kind" >&2 ;;
  *)
    echo "usage: scripts/build-wheel.sh [native|manylinux|windows] [FOLDER]" >&2
    exit 2
    ;;
esac

wheel=("$scratch"/done/*.whl)
mkdir -p "$destination"
mv "${wheel[0]}" "$destination"
echo "$destination/${wheel[0]##*/}"
