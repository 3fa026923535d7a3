#!/usr/bin/env bash
# Installs programs into the scratch home $1, in the places where people keep them. This is the only step that uses the
# network. micromamba and npm cache their downloads, so later runs only copy.
set -euo pipefail
home=$1

# Copies, not hard links, since the home is about to change its owner and the package cache must not.
conda_environment() {
    micromamba create --yes --quiet --always-copy --override-channels --channel conda-forge --prefix "$@" >/dev/null
}

conda_environment "$home/miniforge3" python=3.12 pip setuptools pre-commit redis-server
# An interpreter that neither PATH nor any variable leads to.
conda_environment "$home/interpreters/3.12" python=3.12 --no-pyc
conda_environment "$home/code/conda/app/env" python=3.12 pip --no-pyc

node=$home/.nvm/versions/node/v22
conda_environment "$node" nodejs=22
npm=(env PATH="$node/bin:$PATH" npm --prefer-offline --no-audit --no-fund --no-update-notifier --loglevel error)
"${npm[@]}" install --global --prefix "$node" pnpm@10.34.11 >/dev/null
mkdir -p "$home/Downloads"
"${npm[@]}" pack --pack-destination "$home/Downloads" husky@9.1.7 >/dev/null

# These run from any folder, as their makers' own downloads do.
unpacked=$home/unpacked
conda_environment "$unpacked" go-nocgo=1.26 uv git-lfs
mkdir -p "$home/sdk" "$home/.local/bin"
mv "$unpacked/go" "$home/sdk/go"
cp "$unpacked"/bin/{uv,git-lfs} "$(command -v micromamba)" "$home/.local/bin"
rm -rf "$unpacked"

# The Rust toolchain that builds weir, less its documentation, behind rustup.
sysroot=$(rustc --print sysroot)
toolchain=$home/.rustup/toolchains/stable-$(rustc --print host-tuple)
mkdir -p "$toolchain" "$home/.cargo/bin"
cp -a "$sysroot"/{bin,lib} "$toolchain"
printf 'version = "12"\ndefault_toolchain = "%s"\n' "${toolchain##*/}" >"$home/.rustup/settings.toml"
cp "$(command -v rustup)" "$home/.cargo/bin"
for proxy in cargo rustc rustdoc; do
    ln -s rustup "$home/.cargo/bin/$proxy"
done
