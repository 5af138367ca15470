#!/usr/bin/env bash
# Builds with sanitizers, and runs the tests that each is there for.
#
#   scripts/test-sanitized.sh address    the C++ tests, the server's tests and every fuzz target
#                                        for a few seconds, under ASan and UBSan
#   scripts/test-sanitized.sh thread     short soaks of the server and of the grammars' caches,
#                                        under TSan
#
# It needs the packages of `scripts/packages.sh program test sanitizers`.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

# build PRESET TARGET...
build() {
  cmake --preset "$1" --log-level=WARNING -DLOCKSTEP_JOIN=ON -DLOCKSTEP_INSTALL=OFF \
    -DLOCKSTEP_UNOPTIMISED=model
  cmake --build --preset "$1" --parallel "$(nproc)" --target "${@:2}"
}

# test_program PRESET PYTEST_ARGUMENT...
test_program() {
  LOCKSTEP_BIN=build-$1/lockstep LOCKSTEP_SANITIZED=1 \
    build/venv/bin/python -m pytest -q -p no:cacheprovider "${@:2}"
}

scripts/setup.sh python
status=0
case ${1:-} in
  address)
    build asan tests/all fuzz/all lockstep
    # These repeat the code of other tests on many or long inputs, which are slow in this build.
    repeats='TenThousand|engine\.Growth|chat\.History\.Every|Chat/Agent|Exactness.*/[1-9][0-9]'
    repeats+='|RealTemplates[.](Have|Would)|LongRunsNeed|KeepTheirLanguage|HoweverTheyAreCut/Tokens'
    repeats+='|RightOneTimeInTen|Selftest[.]PassesOnEvery'
    ctest --test-dir build-asan --parallel "$(nproc)" --output-on-failure --no-tests=error \
      --exclude-regex "$repeats" || status=1
    # A real model adds nothing to what the server's own code does, and is slow in this build.
    test_program asan tests/python/test_server_*.py -m 'not real_model' --soak 200 \
      --numprocesses "$(nproc)" --dist loadfile || status=1
    scripts/fuzz.py build-asan --seconds 2 || status=1
    ;;
  thread)
    build tsan lockstep test_grammar
    build-tsan/test_grammar --gtest_brief=1 --gtest_filter='Compiler.*Threads*:GrammarCache.*' ||
      status=1
    test_program tsan tests/python/test_server_soak.py --soak 300 || status=1
    test_program tsan tests/python/test_experts.py -k 'at_once or changed or budget' || status=1
    ;;
  *)
    echo "usage: scripts/test-sanitized.sh address|thread" >&2
    status=2
    ;;
esac
exit $status
