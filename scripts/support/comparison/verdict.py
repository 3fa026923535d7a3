"""Judges the two results of one command."""

from __future__ import annotations

import difflib
from enum import Enum

from .case import Case
from .sides import Result
from .tree import Tree

MOST_LINES_SHOWN = 30


class Verdict(Enum):
    SAME = "same"
    NAMED = "asked or named"
    SILENT = "silently different"


def judge(case: Case, plain: Result, confined: Result) -> Verdict:
    """A remark explains a difference only if it names what the case expects to be withheld."""
    if confined.code is None and confined.asked:
        # The question came before the command, which never ran.
        return Verdict.NAMED
    if not differences(plain, confined):
        return Verdict.NAMED if confined.asked else Verdict.SAME
    if case.withheld is None:
        return Verdict.NAMED if confined.asked else Verdict.SILENT
    return Verdict.NAMED if case.withheld in confined.remarks else Verdict.SILENT


def differences(plain: Result, confined: Result) -> dict[str, list[str]]:
    """The lines of a diff for each of "exit code", "output" and "tree" that differs."""
    found = {
        "exit code": diff([str(plain.code)], [str(confined.code)]),
        "output": diff(plain.output.split("\n"), confined.output.split("\n")),
        "tree": tree_diff(plain.tree, confined.tree),
    }
    return {aspect: lines for aspect, lines in found.items() if lines}


def tree_diff(old: Tree, new: Tree) -> list[str]:
    def lines(tree: Tree, other: Tree) -> list[str]:
        changed = sorted(path for path in tree if tree[path] != other.get(path))
        return [f"{path}: {line}" for path in changed for line in tree[path].splitlines()]

    return diff(lines(old, new), lines(new, old))


def diff(old: list[str], new: list[str]) -> list[str]:
    lines = [line for line in difflib.unified_diff(old, new, lineterm="", n=1) if not line.startswith("@@")][2:]
    if len(lines) > MOST_LINES_SHOWN:
        return [*lines[:MOST_LINES_SHOWN], f"and {len(lines) - MOST_LINES_SHOWN} more lines"]
    return lines
