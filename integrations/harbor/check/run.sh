#!/usr/bin/env bash
# Installs Harbor and runs the trials, for `scripts/interop harbor`. The arguments go to Python's unittest.
set -euo pipefail
cd "$(dirname "$0")"

packages=(python=3.12 uv=0.12.21 bubblewrap=0.11.1)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/weir-harbor
if [[ ! -e $tools/installed || $(<"$tools/installed") != "${packages[*]}" ]]; then
    rm -rf "$tools"
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "${packages[@]}"
    echo "${packages[*]}" >"$tools/installed"
fi
"$tools/bin/uv" pip install --quiet --system-certs --compile-bytecode --python "$tools/bin/python" harbor==0.26.0

# Only loopback, so that nothing can dial out, and processes of its own, so that no job is left afterwards.
as_root=()
[[ $EUID == 0 ]] || as_root=(--map-root-user)
BWRAP=$tools/bin/bwrap PYTHONPATH=$PWD:$PWD/..:$PWD/../../../scripts/support \
    unshare "${as_root[@]}" --net --pid --fork --kill-child --mount-proc -- sh -c 'ip link set lo up && "$@"' sh \
    "$tools/bin/python" -B -m unittest --verbose test_trials "$@"
