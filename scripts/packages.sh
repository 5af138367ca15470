#!/usr/bin/env bash
# Installs those Debian or Ubuntu packages of the named groups that are missing. On other systems
# it does nothing, and CMake names whatever is missing.
#
#   scripts/packages.sh [program] [test] [browser] [shells] [sanitizers] [lint] [deb] [wheel]
#                       [cache] [windows] [musl] [macos] [qemu]
set -euo pipefail

# "a|b" is satisfied by either package, and installs the first.
declare -A groups=(
  [program]='g++ cmake ninja-build pkg-config|pkgconf ca-certificates libboost-dev libcli11-dev
    libcurl4-openssl-dev|libcurl4-gnutls-dev libedit-dev libfmt-dev libhwloc-dev libpcre2-dev
    libssl-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev
    libjpeg-dev libmpg123-dev libogg-dev libpng-dev libsndfile1-dev libstb-dev libwebp-dev'
  [test]='curl libgtest-dev libutf8proc-dev locales python3-venv'
  [cache]='ccache'
  [browser]='chromium-headless-shell fonts-dejavu-core'
  [shells]='fish groff-base zsh'
  [sanitizers]='clang libclang-rt-dev lld'
  [lint]='clang-format clang-tidy-22 git shellcheck'
  [windows]='clang-22 googletest lld-22 llvm-22 wine wine64'
  [macos]='clang-22 lld-22 llvm-22 python3-venv unzip'
  [musl]='clang-22 googletest lld lld-22 llvm-22 libbrotli-dev libbsd-dev libidn2-dev libmd-dev libncurses-dev
    libnghttp2-dev libpsl-dev libssh2-1-dev libunistring-dev libzstd-dev'
  [qemu]='qemu-user-static'
  [deb]='dpkg-dev file'
  [wheel]='binutils libstb-dev python3-venv'
)

is_installed() {
  local alternatives
  IFS='|' read -ra alternatives <<<"$1"
  [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "${alternatives[@]}" 2>/dev/null) == *ii* ]]
}

command -v apt-get >/dev/null || exit 0

missing=()
for group in "$@"; do
  for package in ${groups[$group]:?is not a group of packages}; do
    is_installed "$package" || missing+=("${package%%|*}")
  done
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing. As root, run: apt-get install ${missing[*]}"
    exit 1
  fi
  apt=(sudo "${apt[@]}")
fi
echo "Installing ${missing[*]}"
# One unreachable repository fails the update but rarely the install.
"${apt[@]}" update || true
"${apt[@]}" install -y --no-install-recommends "${missing[@]}"
