#!/usr/bin/env bash
# Installs the packages that are missing and brings build/ up to date. Silent when it already is.
#
#   scripts/setup.sh         the program, build/lockstep
#   scripts/setup.sh test    also the tests, and the Python references in build/venv
#   scripts/setup.sh lint    also the linters and the sanitizers' compiler
#
# Further arguments go to CMake, such as -DLOCKSTEP_WERROR=ON.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# "a|b" is satisfied by either package, and installs the first.
packages=(g++ cmake ninja-build 'pkg-config|pkgconf' ca-certificates libcli11-dev
  'libcurl4-openssl-dev|libcurl4-gnutls-dev' libedit-dev libfmt-dev libpcre2-dev libssl-dev
  libutf8proc-dev libxxhash-dev nlohmann-json3-dev)
test_packages=(libgtest-dev python3-venv)
lint_packages=(clang clang-format clang-tidy libclang-rt-dev git shellcheck)

is_installed() {
  local alternatives
  IFS='|' read -ra alternatives <<<"$1"
  [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "${alternatives[@]}" 2>/dev/null) == *ii* ]]
}

install_packages() {
  # On other systems CMake names whatever is missing.
  command -v apt-get >/dev/null || return 0
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  for package in "$@"; do
    is_installed "$package" || missing+=("${package%%|*}")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}"
      return 1
    fi
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing ${missing[*]}"
  # One unreachable repository fails the update but rarely the install.
  "${apt[@]}" -qq update || true
  "${apt[@]}" -qq install -y --no-install-recommends "${missing[@]}"
}

# Ninja notices edited sources, but not a new search path or a clone that has moved.
configure() {
  local stamp=build/configured-for wanted="$PWD ${CMAKE_PREFIX_PATH:-}"
  if [[ -f $stamp && $(<"$stamp") != "$wanted" ]]; then
    rm -f build/CMakeCache.txt
  fi
  if (($#)) || [[ ! -f $stamp || ! -f build/CMakeCache.txt || ! -f build/build.ninja ]]; then
    cmake --preset release --log-level=WARNING "$@"
    echo "$wanted" >"$stamp"
  fi
}

build() {
  cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$1" |
    sed -u -e '/Re-checking globbed directories/d' -e '/^ninja: no work to do/d'
}

install_python_packages() {
  local stamp=build/venv/${1//\//-}
  [[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
  cmp -s "$1" "$stamp" && return
  echo "Installing the Python packages of $1"
  build/venv/bin/python -m pip install --quiet --disable-pip-version-check -r "$1"
  cp "$1" "$stamp"
}

# Standard input and output belong to the program that run.sh starts next.
exec </dev/null >&2
mkdir -p build
exec 9>build/setup.lock
flock 9

goal=${1:-program}
shift || true
case $goal in
  program)
    install_packages "${packages[@]}"
    configure "$@"
    build lockstep
    ;;
  test)
    install_packages "${packages[@]}" "${test_packages[@]}"
    configure -DLOCKSTEP_TESTS=ON "$@"
    install_python_packages tests/python/requirements.txt
    build all
    ;;
  lint)
    install_packages "${packages[@]}" "${test_packages[@]}" "${lint_packages[@]}"
    configure -DLOCKSTEP_TESTS=ON "$@"
    install_python_packages tests/python/requirements.txt
    install_python_packages scripts/lint-requirements.txt
    ;;
  *)
    echo "usage: scripts/setup.sh [program|test|lint] [CMAKE_OPTION...]"
    exit 2
    ;;
esac
