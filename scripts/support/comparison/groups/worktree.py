"""A project that is a linked worktree, so that its repository lies outside it."""

from ..case import Case, Group

SETUP = """
(cd ../main; git init; git add -A; git commit -m Start; git worktree add -b feature ../app)
echo two >> readme.txt
"""

CASES = [
    Case("status", "git status && git worktree list"),
    Case("commit", "git commit -am Second", access="git"),
    Case("branch", "git switch -c other && git stash && git branch", access="git"),
]

GROUP = Group("worktree", {"../main/readme.txt": "one\n"}, SETUP, CASES)
