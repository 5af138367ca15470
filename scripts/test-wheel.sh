#!/usr/bin/env bash
# Installs the wheel, and then the last commit with `pip install git+file://…`, each in a new virtual
# environment outside the checkout. Each must generate from the default model, in Python and with
# the command. It compiles the library twice.
#
#   scripts/test-wheel.sh [native|manylinux]
set -euo pipefail
checkout=$(dirname "$(dirname "$(readlink -f "$0")")")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset LOCKSTEP_LIBRARY PYTHONPATH LD_LIBRARY_PATH

check() {
  local venv=$1 requirement=$2 question="What is the capital of France?" from_python from_command
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$requirement"
  from_python=$("$venv/bin/python" -c "import lockstep
print(lockstep.Engine().chat('$question', temperature=0).result().content)")
  from_command=$("$venv/bin/lockstep" run --temp 0 "$question")
  echo "$requirement: $from_python"
  [[ $from_python == *Paris* && $from_python == "$from_command" ]] || {
    echo "FAILED; the command gave: $from_command"
    exit 1
  }
  "$venv/bin/lockstep-ray" --help >/dev/null
  "$venv/bin/lockstep-train" --help >/dev/null
  test -f "$venv"/lib/python*/site-packages/lockstep/py.typed
}

wheel=$("$checkout/scripts/build-wheel.sh" "${1:-native}")
check wheel "$wheel"
echo "Libraries that the wheel takes from the system:"
find wheel -type f \( -name liblockstep.so -o -path '*.scripts/lockstep' \) -exec ldd {} + |
  awk -v own="$scratch/" '$2 == "=>" && index($3, own) != 1 { print "  " $1 }' | sort -u

"$checkout/scripts/packages.sh" program
check git "git+file://$checkout"
