name: CI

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
  check:
    runs-on: ubuntu-latest
    # The distribution whose package names scripts/packages.sh knows.
    container:
      image: debian:12
      options: --init
    timeout-minutes: 90
    env:
      CCACHE_DIR: /cache/ccache
      HF_HOME: /cache/huggingface
    steps:
      # Without git, the checkout would be an archive, and the linters ask git for the sources.
      - run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates ccache git zstd
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - uses: actions/cache@v5
        with:
          path: /cache
          key: ci-${{ github.sha }}
          restore-keys: ci-
      - run: .ci/run
