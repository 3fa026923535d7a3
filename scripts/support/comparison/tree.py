"""Describes the files that a command leaves behind, in a form that two runs can share."""

from __future__ import annotations

import hashlib
import os
import re
import stat
import subprocess
from fnmatch import fnmatch
from pathlib import Path

from .case import Group
from .home import Home

Tree = dict[str, str]
"""Each path, with its mode and content."""

PYC_HEADER_SIZE = 16


def describe(home: Home, group: Group) -> Tree:
    """Covers the project, its siblings and `~/Documents`. The home's caches are left out, since weir keeps its own."""
    root = home.project(group).parent
    tree: Tree = {}

    def visit(path: Path, name: str) -> None:
        if any(fnmatch(name, pattern) for pattern in group.varying_paths):
            return
        mode = path.lstat().st_mode
        content = ""
        if stat.S_ISLNK(mode):
            content = os.readlink(path)
        elif path.name in GIT_MEANINGS and (path.parent / "HEAD").is_file():
            content = git_meaning(path)
        elif stat.S_ISREG(mode):
            content = digest(path, name, group)
        elif stat.S_ISDIR(mode):
            for child in path.iterdir():
                visit(child, f"{name}/{child.name}")
        tree[name] = f"{stat.filemode(mode)} {content}"

    for folder in root.iterdir():
        visit(folder, folder.name)
    visit(home.path / "Documents", "~/Documents")
    return tree


# The index holds inode numbers and times, and the same objects can be packed in many ways, so git is asked what they hold.
GIT_MEANINGS = {
    "index": ["ls-files", "--stage", "-t"],
    "objects": ["cat-file", "--batch-all-objects", "--batch-check"],
}


def git_meaning(path: Path) -> str:
    command = ["git", "--git-dir", str(path.parent), "--work-tree", "/", *GIT_MEANINGS[path.name]]
    return subprocess.run(command, cwd="/", capture_output=True, text=True, check=True).stdout


def digest(path: Path, name: str, group: Group) -> str:
    content = path.read_bytes()
    if path.suffix == ".pyc":
        # The header holds the time at which the source was written.
        content = content[PYC_HEADER_SIZE:]
    for pattern, varying in group.varying_content.items():
        if fnmatch(name, pattern):
            content = re.sub(varying.encode(), b"", content)
    return hashlib.sha256(content).hexdigest()[:16]
