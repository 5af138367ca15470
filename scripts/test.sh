#!/usr/bin/env bash
# Installs what is missing, builds everything and runs every test. Arguments go to CMake.
# The first run downloads the real models that the tests use, about 1.5 GB.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scripts/setup.sh test "$@"

status=0
ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error || status=1
build/venv/bin/python -m pytest --durations=5 || status=1
exit $status
