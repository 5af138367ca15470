# Holds real Windows, macOS and ARM machines to the golden bits. Each builds with its own packages.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  golden:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: windows-2025, compiler: clang++, shell: "msys2 {0}" }
          - { runner: macos-26, compiler: clang++, shell: bash, options: -DLOCKSTEP_STB=OFF }
          - { runner: ubuntu-24.04-arm, compiler: g++, shell: bash }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: ${{ matrix.shell }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: runner.os == 'Windows'
        uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: >-
            boost:p clang:p cli11:p cmake:p curl:p fmt:p gtest:p ninja:p nlohmann-json:p openssl:p
            pcre2:p pkgconf:p xxhash:p
            libjpeg-turbo:p libogg:p libpng:p libsndfile:p libwebp:p mpg123:p stb:p
      - if: runner.os == 'macOS'
        run: >-
          brew install boost cli11 cmake fmt googletest ninja nlohmann-json openssl@3 pcre2 pkgconf xxhash
          jpeg-turbo libogg libpng libsndfile mpg123 webp
      - if: runner.os == 'Linux'
        run: scripts/packages.sh program test
      - run: |
          cmake --preset release -DCMAKE_CXX_COMPILER=${{ matrix.compiler }} -DLOCKSTEP_TESTS=ON ${{ matrix.options }}
          cmake --build build --target lockstep test_{base,formats,kernels,native,sampling,text,tokenizer}
      - run: |
          build/lockstep selftest
          for suite in kernels native sampling text tokenizer base formats; do
            "build/test_$suite" --gtest_brief=1
          done
