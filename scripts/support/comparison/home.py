"""The lived-in home: its variables and settings, and putting it back as it was."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

import certificate

from .case import Group

PATH_IN_HOME = [".local/bin", ".cargo/bin", "sdk/go/bin", "go/bin", ".nvm/versions/node/v22/bin", "miniforge3/bin"]

# What install.sh installed. No command changes it, and it is too large to check before every run.
SOFTWARE = [".nvm", ".rustup/toolchains", "interpreters", "miniforge3", "sdk"]

# Tools look for some of these files each time they start, which must not disturb them.
PERSONAL_FILES = {
    "~/.netrc": "machine files.example.com login ada password made-up-netrc-password\n",
    "~/.ssh/id_ed25519": "a made-up key\n",
    "~/.aws/credentials": "[default]\naws_secret_access_key = made-up-aws-secret\n",
    "~/Documents/notes.txt": "Buy milk.\n",
}


class Home:
    def __init__(self, scratch: Path) -> None:
        self.path = scratch / "home"
        self.saved = scratch / "saved"
        (self.path / ".certificates").mkdir()
        self.key, self.cert = certificate.make(self.path / ".certificates")
        self.variables = {
            "HOME": str(self.path),
            "USER": "ada",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "NO_COLOR": "1",
            "PATH": ":".join([*(str(self.path / folder) for folder in PATH_IN_HOME), os.environ["PATH"]]),
            "NVM_DIR": str(self.path / ".nvm"),
            "MAMBA_ROOT_PREFIX": str(self.path / "miniforge3"),
            # Java would take the real home from the password file.
            "MAVEN_OPTS": f"-Duser.home={self.path}",
            # Fixed dates give both sides the same commit ids.
            "GIT_AUTHOR_DATE": "2024-05-06T07:08:09Z",
            "GIT_COMMITTER_DATE": "2024-05-06T07:08:09Z",
            "DEPLOY_TOKEN": "made-up-deploy-token-0123456789",
            # The controls use this to tell the plain shell, whose parent is this process, from weir's.
            "SUITE_PID": str(os.getpid()),
        } | dict.fromkeys(["SSL_CERT_FILE", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"], self.cert)
        self.write(self.path, PERSONAL_FILES)

    def project(self, group: Group) -> Path:
        return self.path / "code" / group.name / "app"

    def write(self, folder: Path, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            path = self.path / name[2:] if name.startswith("~/") else folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            if text.startswith("#!"):
                path.chmod(0o755)

    def shell(self, command: str, folder: Path) -> subprocess.CompletedProcess[str]:
        """Runs a command in plain bash, with its two output streams merged as weir merges them."""
        return subprocess.run(
            ["bash", "--norc", "-c", command],
            cwd=folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
            check=False,
        )

    def set_up(self, group: Group) -> None:
        """Makes the group's project."""
        self.project(group).mkdir(parents=True, exist_ok=True)
        self.write(self.project(group), group.files)
        done = self.shell(f"set -ex\n{group.setup}", self.project(group))
        if done.returncode != 0:
            raise RuntimeError(f"the setup of the group {group.name} failed:\n{done.stdout}")

    def save(self) -> None:
        """Takes the present state as the starting state."""
        mirror(self.path, self.saved, [])

    def restore(self, group: Group) -> None:
        """Puts back the settings, the caches and the group's own folder, and removes weir's state."""
        state = self.path / ".local/state/weir"
        if state.exists():
            # An overlay leaves folders that even their owner cannot enter.
            subprocess.run(["chmod", "-R", "u+rwX", state], check=True)
        mirror(self.saved, self.path, [f"--include=/code/{group.name}", "--exclude=/code/*"])


def mirror(source: Path, target: Path, filters: list[str]) -> None:
    software = [f"--exclude=/{folder}" for folder in SOFTWARE]
    exactly = ["--archive", "--hard-links", "--delete", "--modify-window=-1"]
    subprocess.run(["rsync", *exactly, *software, *filters, f"{source}/", target], check=True)
