#!/usr/bin/env bash
# Builds a wheel in dist/ that carries the libraries it needs, and prints its path. It runs on
# systems whose glibc and libstdc++ are at least as new as this one's.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
{
  scripts/packages.sh program wheel
  python3 -m venv "$scratch/venv"
  PATH=$scratch/venv/bin:$PATH
  pip install --quiet --disable-pip-version-check auditwheel patchelf
  pip wheel --disable-pip-version-check --no-deps --wheel-dir "$scratch/bare" .
  auditwheel repair --strip --wheel-dir "$scratch/repaired" "$scratch"/bare/*.whl
} >&2

wheel=("$scratch"/repaired/*.whl)
mkdir -p dist
mv "${wheel[0]}" dist/
echo "$PWD/dist/${wheel[0]##*/}"
