# Builds what users download, runs each program on a real machine of its kind, and drafts a release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  debian:
    name: The static programs, Windows and the .deb
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates ccache git zstd
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/build-archives.sh
      - run: |
          scripts/setup.sh program -DLOCKSTEP_WERROR=ON
          cmake --build build
          scripts/packages.sh deb
          cpack --config build/CPackConfig.cmake -B build
          mv build/lockstep_*.deb dist
      - uses: actions/upload-artifact@v4
        with:
          name: debian
          path: dist

  manylinux:
    name: The wheel for Linux
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: |
          wheel=$(scripts/build-wheel.sh manylinux)
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$wheel"
          "$RUNNER_TEMP/venv/bin/python" -c 'import lockstep; assert lockstep.selftest()["passed"]'
      - uses: actions/upload-artifact@v4
        with:
          name: manylinux-${{ runner.arch }}
          path: dist

  macos:
    name: The program and the wheel for macOS
    runs-on: macos-26
    timeout-minutes: 90
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      VCPKG_ROOT: ${{ github.workspace }}/build-vcpkg/tool
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: microsoft/vcpkg
          path: build-vcpkg/tool
          persist-credentials: false
      # vcpkg's libraries are static here, so the results need only what macOS has.
      - run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          source "$RUNNER_TEMP/venv/bin/activate"
          pip install delocate
          CMAKE_ARGS="--toolchain $VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake -DLOCKSTEP_LLAMA=OFF" \
            SKBUILD_BUILD_DIR=build-wheel pip wheel --no-deps --wheel-dir build-wheel/bare .
          delocate-wheel --require-archs arm64 --wheel-dir dist build-wheel/bare/*.whl
          pip install dist/*.whl
          python -c 'import lockstep; assert lockstep.selftest()["passed"]'
      - run: |
          name=lockstep-macos-arm64
          mkdir -p "$name/licenses"
          cp -a build-wheel/{lockstep,liblockstep*.dylib} include/lockstep/lockstep_c.h LICENSE "$name"
          for licence in build-wheel/vcpkg_installed/*/share/*/copyright; do
            cp "$licence" "$name/licenses/$(basename "$(dirname "$licence")")"
          done
          "$name/lockstep" selftest
          tar -czf "dist/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: dist

  selftest:
    needs: debian
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, name: lockstep-linux-x86_64, unpack: tar -xzf, type: tar.gz }
          - { runner: ubuntu-24.04-arm, name: lockstep-linux-arm64, unpack: tar -xzf, type: tar.gz }
          - { runner: windows-2025, name: lockstep-windows-x64, unpack: 7z x, type: zip }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: debian
      - shell: bash
        run: |
          ${{ matrix.unpack }} ${{ matrix.name }}.${{ matrix.type }}
          ${{ matrix.name }}/lockstep selftest

  draft:
    if: github.ref_type == 'tag'
    needs: [manylinux, macos, selftest]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- lockstep* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." -- *
