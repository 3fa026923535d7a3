"""Commands that differ on purpose and that weir has nothing to say about. The suite must catch every one."""

from __future__ import annotations

from .case import Case, Group


def only_in_weir(name: str, command: str, withheld: str | None = None) -> Case:
    return Case(name, f"if [ $PPID != $SUITE_PID ]; then {command}; fi", access="git", withheld=withheld)


# Each control, with the one aspect in which it differs.
CONTROLS = [
    (only_in_weir("exit-code", "exit 1"), "exit code"),
    (only_in_weir("output", "echo more"), "output"),
    (only_in_weir("content", "echo more >> file"), "tree"),
    (only_in_weir("mode", "chmod +x file"), "tree"),
    (only_in_weir("ref", "git tag more"), "tree"),
    (only_in_weir("index", "git rm -q --cached file"), "tree"),
    (only_in_weir("object", "echo more | git hash-object -w --stdin >/dev/null"), "tree"),
    # weir does name something here, but not what the case says is withheld.
    (only_in_weir("other-remark", "cat .env 2>/dev/null; echo more", withheld="notes.txt"), "output"),
]

GROUP = Group(
    "control",
    files={"file": "text\n", ".env": "KEY=made-up-value\n"},
    setup="git init; git add file; git commit -m Start",
    cases=[case for case, _ in CONTROLS],
)

ASPECTS = {case.name: aspect for case, aspect in CONTROLS}
