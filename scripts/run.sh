#!/usr/bin/env bash
# Installs what is missing, builds build/lockstep and runs it with these arguments.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/..

"$root/scripts/setup.sh" || exit 1
exec "$root/build/lockstep" "$@"
