#!/usr/bin/env bash
# Installs the packages that are missing and brings build/ up to date. Silent when it already is.
#
#   scripts/setup.sh         the program, build/lockstep
#   scripts/setup.sh test    also the tests, and the Python references in build/venv
#   scripts/setup.sh python  those references alone
#   scripts/setup.sh lint    the linters, and the compile commands that they read
#
# Further arguments go to CMake, such as -DLOCKSTEP_WERROR=ON.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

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

# It has a lock of its own, so that it can run beside a build.
install_python_packages() (
  exec 9>build/venv.lock
  flock 9
  local stamp=build/venv/${1//\//-}
  [[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
  cmp -s "$1" "$stamp" && return
  echo "Installing the Python packages of $1"
  build/venv/bin/python -m pip install --quiet --no-compile --disable-pip-version-check -r "$1"
  cp "$1" "$stamp"
)

# Standard input and output belong to the program that run.sh starts next.
exec </dev/null >&2
mkdir -p build
goal=${1:-program}
shift || true
if [[ $goal != python ]]; then
  exec 9>build/setup.lock
  flock 9
fi
case $goal in
  program)
    scripts/packages.sh program
    configure "$@"
    build lockstep
    ;;
  test)
    scripts/packages.sh program test
    configure -DLOCKSTEP_TESTS=ON "$@"
    build all
    install_python_packages tests/python/requirements.txt
    ;;
  python)
    install_python_packages tests/python/requirements.txt
    ;;
  lint)
    scripts/packages.sh program test lint
    configure -DLOCKSTEP_TESTS=ON "$@"
    install_python_packages tests/python/requirements.txt
    install_python_packages scripts/lint-requirements.txt
    ;;
  *)
    echo "usage: scripts/setup.sh [program|test|python|lint] [CMAKE_OPTION...]"
    exit 2
    ;;
esac
