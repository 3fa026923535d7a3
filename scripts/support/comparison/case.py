"""What a command to compare looks like, and the project that it runs in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    """One command. Unless it has `withheld`, it must do the same inside weir as outside, and raise no question."""

    name: str
    command: str
    code: int = 0
    """Its exit code in the plain shell. This is checked, so that a broken setup cannot pass by failing twice."""
    withheld: str | None = None
    """Expects weir to ask about something or to withhold it, and to name it with this text."""
    withheld_without_namespaces: str | None = None
    """Takes the place of `withheld` where no layer can lie over the user's home."""
    needs_namespaces: bool = False
    """It is left out where the system has none."""
    changes_nothing: bool = False
    """Expects the refused command to leave the tree as it found it."""
    access: str | None = None
    """The `access` of `run_shell`."""
    needs: Sequence[str] = ()
    """The `needs` of `run_shell`."""
    hosts: Sequence[str] = ()
    """Each is given to `--allow-host`."""
    rule: str | None = None
    """The words after `weir policy allow`, which runs first."""


@dataclass(frozen=True)
class Group:
    """A project in `~/code/NAME/app`, and the commands that run there."""

    name: str
    files: Mapping[str, str]
    """By their paths from the project, or from `~`. One that starts with `#!` is made executable."""
    setup: str
    """A script that runs once in the project, outside weir, after the files are written."""
    cases: Sequence[Case]
    varying_output: Sequence[str] = ()
    """Regular expressions for output that differs between two plain runs, such as timings."""
    varying_content: Mapping[str, str] = field(default_factory=dict)
    """The same for files: a glob of paths from the project's parent, and an expression for what varies in them."""
    varying_paths: Sequence[str] = ()
    """Globs of paths whose very names differ between two plain runs. They are left out."""
