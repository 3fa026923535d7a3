"""cargo behind rustup, with an alias and a registry in the user's settings and a token beside them."""

import registry

from ..case import Case, Group

FILES = {
    "~/.cargo/config.toml": f'[alias]\ndeps = "tree"\n[registries.own]\nindex = "sparse+{registry.URL}/cargo/"\n',
    "~/.cargo/credentials.toml": '[registries.other]\ntoken = "made-up-cargo-token-0123456789"\n',
    ".gitignore": "/target\n",
    "Cargo.toml": """[package]
name = "app"
version = "1.0.0"
edition = "2021"

[dependencies]
answer = { version = "1", registry = "own" }

# Incremental builds make folders with random names.
[profile.dev]
incremental = false
""",
    "src/main.rs": 'fn main() { println!("{}", answer::IT); }\n#[test]\nfn it() { assert_eq!(answer::IT, 42); }\n',
}

SETUP = """
cargo build
git init; git add -A; git commit -m Start
"""

CASES = [
    Case("alias", "cargo deps && rustup show active-toolchain"),
    Case("run-already-built", "cargo run"),
    Case("test", "cargo test"),
    Case("compile-error", "echo 'fn broken(' >> src/main.rs && cargo check", code=101),
    Case(
        "download",
        "rm -r ~/.cargo/registry/cache Cargo.lock && cargo fetch",
        hosts=[registry.HOST],
        withheld_without_namespaces="~/.cargo/registry",
    ),
]

GROUP = Group("cargo", FILES, SETUP, CASES, varying_output=[r"(?<= in )[\d.]+s"])
