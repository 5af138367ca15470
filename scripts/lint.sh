#!/usr/bin/env bash
# Checks the format and runs the linters.
#
#   scripts/lint.sh          everything
#   scripts/lint.sh quick    all but actionlint and clang-tidy, in seconds
#   scripts/lint.sh fix      rewrites the sources in the project's format
set -euo pipefail
cd -P "$(dirname "$(readlink -f "$0")")/.."

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

quick_checks() {
  sources '*.c' '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
  sources '*.sh' .ci/run | xargs -0 shellcheck
  ruff format --check --quiet
  ruff check --quiet
  mypy
}

check_workflows() {
  if [[ ! -x build/actionlint/bin/actionlint ]]; then
    command -v micromamba >/dev/null || { echo "Skipping actionlint: it needs micromamba" && return; }
    micromamba create --quiet --yes --prefix "$PWD/build/actionlint" --channel conda-forge actionlint=1.7
  fi
  build/actionlint/bin/actionlint
}

# As for the compilers; see cmake/options.cmake.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864

scripts/setup.sh lint
PATH=$PWD/build/venv/bin:$PATH

case ${1:-all} in
  all) quick_checks; check_workflows; scripts/tidy.py ;;
  quick) quick_checks ;;
  fix)
    sources '*.c' '*.cpp' '*.h' | xargs -0 clang-format -i
    ruff check --fix-only --quiet
    ruff format --quiet
    ;;
  *)
    echo "usage: scripts/lint.sh [quick|fix]" >&2
    exit 2
    ;;
esac
