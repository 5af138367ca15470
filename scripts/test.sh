#!/usr/bin/env bash
# Installs what is missing, builds everything and runs the tests. Further arguments go to CMake.
#
#   scripts/test.sh          every test; the first run downloads about 6 GB of real models
#   scripts/test.sh quick    without the real models and the slow tests, and with a sample of the
#                            injected faults
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

ctest=(ctest --test-dir build --parallel "$(nproc)" --output-on-failure --no-tests=error)
pytest=(build/venv/bin/python -m pytest --durations=5)
if [[ ${1:-} == quick ]]; then
  shift
  export LOCKSTEP_FAULT_SAMPLE=8
  ctest+=(--exclude-regex '^runners\..*/llama_|TenThousand|Exactness.*/[1-9][0-9]')
  pytest+=(-m 'not real_model and not slow' --numprocesses "$(nproc)" --dist loadfile)
fi

scripts/setup.sh test "$@"

status=0
"${ctest[@]}" || status=1
"${pytest[@]}" || status=1
exit $status
