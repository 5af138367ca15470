#!/usr/bin/env bash
# Checks the format and runs the linters.
#
#   scripts/lint.sh          everything
#   scripts/lint.sh quick    all but clang-tidy, in seconds
#   scripts/lint.sh fix      rewrites the sources in the project's format
set -euo pipefail
cd -P "$(dirname "$(readlink -f "$0")")/.."

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

# The release build's unity files, so that each header is parsed once for a layer.
translation_units() {
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/compile_commands.json | sort -u | tr '\n' '\0'
  sources 'fuzz/*.cpp'
}

quick_checks() {
  sources '*.c' '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
  sources '*.sh' .ci/run | xargs -0 shellcheck
  ruff format --check --quiet
  ruff check --quiet
  mypy
}

# Older versions also search the system headers, which takes several times as long.
tidy() {
  translation_units | xargs -0 -n 1 -P "$(nproc)" \
    clang-tidy-22 -p build --quiet \
    --extra-arg-before={-I"$PWD/include",-I"$PWD/src",-I"$PWD/tests"} 2>&1 |
    sed '/ warnings\? generated\.$/d'
}

scripts/setup.sh lint
PATH=$PWD/build/venv/bin:$PATH

case ${1:-all} in
  all) quick_checks; tidy ;;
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
