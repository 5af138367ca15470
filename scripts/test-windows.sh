#!/usr/bin/env bash
# Builds for Windows, and runs the C++ suites and the program's tests under Wine. The golden logits
# and tokens among the tests hold Windows to the bits of Linux. It needs micromamba, and
# build/lockstep and build/liblockstep.so to compare with.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

scripts/packages.sh test
scripts/setup.sh python
scripts/cross.sh windows quick
cmake --build build-windows --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target tests/all

# Wine takes file names in the locale's encoding. It would offer to install Mono and Gecko.
export WINEPREFIX=$PWD/build-windows/wine WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
mkdir -p "$WINEPREFIX"
trap 'wineserver --kill' EXIT
wineserver --persistent
# The services that this starts would hold a pipe open for as long as the server runs.
wineboot >build-windows/wineboot.log 2>&1

# Starting Wine for each test would take longer than the tests, so a suite is one process.
# run_suite NAME
# shellcheck disable=SC2317  # xargs calls it.
run_suite() {
  # These repeat the code of other tests on many or long inputs, which are slow in this build.
  local repeats='*TenThousand*:Growth.*:History.Every*:Chat/Agent*:Gguf.RunsOrRefusesAnyValue*'
  repeats+=':RealTemplates.*:*HoweverTheyAreCut/Tokens:Encode.EveryPreTokenizerSplitsLongRuns*'
  repeats+=':AmbiguousRules.KeepTheirLanguage:NotDrawn/*'
  repeats+=':*AnyHistoryOf*/*_llama:*AnyHistoryOf*/*_gemma3'
  # These make thousands of files, each with many calls to Wine's server.
  repeats+=':*.RefusesAFileCutAnywhere:*TwentyTimesTheFiles:*EachAllocationOf*AndACacheFolder'
  # The first three seeds or models of each property test run.
  local seed
  for seed in 3 4 5 6 7 8 9 '??'; do repeats+=":Seeds/*/$seed:Embedder/Exactness.*/$seed"; done
  local log=build-windows/test_$1.log status=0
  wine "build-windows/test_$1.exe" --gtest_brief=1 --gtest_filter="-$repeats" >"$log" 2>&1 ||
    status=1
  if ((status == 0)); then
    echo "$1: $(grep -a '^\[[= A-Z]*\] [0-9]* test' "$log" | tr -d '[]=\r' | xargs)"
  else
    cat "$log"
    echo "$1: FAILED"
  fi
  return "$status"
}
export -f run_suite

status=0
# The fault injector needs Linux's loader.
find tests -mindepth 2 -name CMakeLists.txt -printf '%h\n' | cut -d/ -f2 | grep -vx faults | sort |
  xargs --max-procs 2 --max-args 1 bash -c 'run_suite "$@"' _ || status=1
LOCKSTEP_WINDOWS_BIN=build-windows/lockstep.exe \
  build/venv/bin/python -m pytest -q -p no:cacheprovider tests/python/test_windows*.py || status=1
exit $status
