# Sourced by scripts/try and scripts/protocols: builds weir, and serves a small model with Ollama until they end.
# shellcheck shell=bash

readonly weights=https://huggingface.co/HuggingFaceTB/SmolLM2-1.7B-Instruct/resolve/main
readonly model=smollm2
source_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weir-try

say() { printf '%s\n' "$*" >&2; }
fail() { say "error: $*"; exit 1; }

# install FOLDER PACKAGE
install() {
    local installer
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "$1 is installed from conda-forge, which needs micromamba, mamba or conda. See https://mamba.readthedocs.io"
    say "Installing $2 in $cache/$1"
    CONDA_PKGS_DIRS=$cache/packages "$installer" create --yes --quiet --prefix "$cache/$1" --override-channels --channel conda-forge "$2" >&2
    rm -rf "$cache/packages"
}

ollama() { HOME=$cache OLLAMA_MODELS=$cache/models "$cache/ollama/bin/ollama" "$@"; }

stop_server() { kill "$server" 2>/dev/null && wait "$server" || true; }

# On a port of its own, so that it cannot be mistaken for an Ollama that is already there.
start_ollama() {
    HOME=$cache OLLAMA_MODELS=$cache/models OLLAMA_HOST=127.0.0.1:0 OLLAMA_NO_CLOUD=1 OLLAMA_KEEP_ALIVE=1h \
        "$cache/ollama/bin/ollama" serve >"$log" 2>&1 </dev/null &
    server=$!
    trap stop_server EXIT
    until OLLAMA_HOST=$(sed -n 's/.*Listening on \(127[0-9.:]*\).*/\1/p' "$log") && [[ $OLLAMA_HOST ]]; do
        kill -0 "$server" 2>/dev/null || fail "Ollama did not start; see $log"
        sleep 0.2
    done
    export OLLAMA_HOST
}

import_model() {
    local file
    say "Downloading the model"
    mkdir -p "$cache/weights"
    for file in config.json special_tokens_map.json tokenizer.json tokenizer_config.json model.safetensors; do
        [[ -f $cache/weights/$file ]] && continue
        curl --fail --location --progress-bar --continue-at - --output "$cache/weights/$file.part" "$weights/$file"
        mv "$cache/weights/$file.part" "$cache/weights/$file"
    done
    say "Converting it, which takes a few minutes"
    cp "$source_folder/scripts/support/Modelfile" "$cache/weights/Modelfile"
    ollama create "$model" --quantize q8_0 --file "$cache/weights/Modelfile" >"$cache/import.log" 2>&1 ||
        fail "Ollama could not import the model; see $cache/import.log"
    rm -r "$cache/weights"
    # Ollama keeps its copy of the weights and their unquantized form, which nothing uses now.
    for file in "$cache"/models/blobs/sha256-*; do
        grep -qr "${file##*-}" "$cache/models/manifests" || rm "$file"
    done
}

[[ ${WEIR:-} ]] || cargo build --release --manifest-path "$source_folder/Cargo.toml"
mkdir -p "$cache"
log=$cache/ollama.log
: >"$log"
[[ -x $cache/ollama/bin/ollama ]] || install ollama 'ollama=0.24.0=cpu*'
start_ollama
ollama show "$model" >/dev/null 2>&1 || import_model

# shellcheck disable=SC2034 # The scripts that source this use it.
weir=${WEIR:-${CARGO_TARGET_DIR:-$source_folder/target}/release/weir}
