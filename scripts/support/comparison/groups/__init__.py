"""The commands to compare, one file for each kind of project."""

from . import (
    browser,
    cargo,
    conda,
    git,
    go,
    hooks,
    java,
    node,
    pip,
    private,
    redis,
    uv,
    worktree,
)

# git comes first, since the others' setups use its settings.
GROUPS = [module.GROUP for module in (git, worktree, hooks, uv, pip, conda, node, go, cargo, java, redis, browser, private)]
