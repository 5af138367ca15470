#!/usr/bin/env bash
# Checks the format and runs the linters.
#
#   scripts/lint.sh          everything
#   scripts/lint.sh quick    all but clang-tidy, in seconds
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

scripts/setup.sh lint
PATH=$PWD/build/venv/bin:$PATH

case ${1:-all} in
  all) quick_checks; scripts/tidy.py ;;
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
