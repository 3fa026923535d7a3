# A tag such as v0.1.0 is checked, built for each system, and attached to a draft release.
# Started by hand, it checks and builds, and releases nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    uses: ./.github/workflows/check.yml

  check-mac:
    strategy:
      matrix:
        runner: [macos-15, macos-26]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked --test mac
      - name: The doctor finds the sandbox whole
        run: |
          # cargo and rustup would look for their own files in the scratch home.
          export CARGO_HOME=${CARGO_HOME:-$HOME/.cargo} RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}
          HOME=$(mktemp -d) cargo run --locked -- doctor

  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The LGPL asks that a static binary be offered with glibc's source, and apt has only the newest version's.
      - name: Update glibc, and pack its source
        if: runner.os == 'Linux'
        run: |
          sudo sed --in-place 's/^Types: deb$/Types: deb deb-src/' /etc/apt/sources.list.d/ubuntu.sources
          sudo apt-get update --quiet
          sudo apt-get install --quiet --yes libc6-dev
          version=$(dpkg-query --show --showformat '${source:Version}' "libc6-dev:$(dpkg --print-architecture)")
          name=glibc-source-$version-$(uname -m)
          mkdir -p "target/dist/$name"
          cd "target/dist/$name"
          apt-get source --download-only "glibc=$version"
          tar -czf "../$name.tar.gz" -C .. "$name"
      - run: scripts/package
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*.tar.gz*

  publish:
    if: github.event_name == 'push'
    needs: [check, check-mac, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
