#!/usr/bin/env bash
# Starts a Ray cluster with two replicas on loopback, and kills one during sampled streams.
# It adds Ray to build/venv, after which scripts/test.sh runs these tests too.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scripts/setup.sh test
build/venv/bin/python -m pip install --quiet --disable-pip-version-check \
  -r tests/python/ray-requirements.txt
build/venv/bin/python -m pytest tests/python/test_ray.py "$@"
