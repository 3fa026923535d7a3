"""git with a user's whole configuration: includes, aliases, global hooks and excludes, git-lfs and a submodule."""

from functools import partial

from ..case import Case, Group

writing = partial(Case, access="git")

FILES = {
    "~/.gitconfig": """
[user]
    name = Ada
    email = ada@home.example
[init]
    defaultBranch = main
[core]
    excludesFile = ~/.gitignore_global
[alias]
    last = log -1 --format='%h %an <%ae> %s'
[protocol "file"]
    allow = always
[credential]
    helper = store
[filter "lfs"]
    clean = git-lfs clean -- %f
    smudge = git-lfs smudge -- %f
    process = git-lfs filter-process
    required = true
[includeIf "gitdir:~/code/git/"]
    path = ~/dotfiles/work.gitconfig
""",
    "~/dotfiles/work.gitconfig": "[user]\n    email = ada@work.example\n[core]\n    hooksPath = ~/dotfiles/hooks\n",
    "~/dotfiles/hooks/commit-msg": '#!/bin/sh\nprintf "\\nChecked-by: the global hook\\n" >> "$1"\n',
    "~/dotfiles/hooks/pre-commit": "#!/bin/sh\n! git diff --cached | grep 'DO NOT COMMIT'\n",
    "~/.git-credentials": "https://ada:made-up-git-password@git.example.com\n",
    "~/.gitignore_global": "*.swp\n",
    "~/.config/git/attributes": "*.crlf text eol=crlf\n",
    "../library/library.txt": "library\n",
    ".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n",
    ".mcp.json": '{"mcpServers": {}}\n',
    "logo.bin": "a large picture\n",
    "readme.txt": "one\n",
    "readme.txt.swp": "an editor's file\n",
}

SETUP = """
(cd ../library; git init; git add -A; git commit -m Library)
git init --bare ../origin.git
git init
git submodule add ../library library
git add -A; git commit -m Start
git remote add origin ../origin.git
git switch -c topic; echo topic > topic.txt; echo 'another picture' > logo.bin; git add -A; git commit -m Topic
git switch -c servers main; echo '{"mcpServers": {"new": {"command": "true"}}}' > .mcp.json; git commit -am Servers
git switch main; echo two >> readme.txt; git commit -am Second
git push origin main topic:review
echo draft > draft.txt
# With a new time on this file, even `git status` has to run the LFS filter. Otherwise that would depend on timing.
touch -d 2020-01-01 logo.bin
"""

CASES = [
    Case("status", "git status"),
    Case("alias", "git last"),
    Case("identity", "git config --show-origin user.email"),
    Case("excludes", "git check-ignore -v readme.txt.swp"),
    Case("attributes", "git check-attr -a notes.crlf"),
    Case("diff", "git diff main topic"),
    writing("commit", "git add -A && git commit -m Draft && git log -1"),
    writing("hook-rejects", "echo 'DO NOT COMMIT' >> readme.txt && git commit -am Oops", code=1),
    writing("merge", "git merge --no-edit topic && cat logo.bin"),
    writing("rebase", "git rebase --quiet main topic && git log --oneline"),
    writing("stash", "git stash -u && git stash pop"),
    writing("track", "git switch review && git status -sb"),
    writing("gc", "git gc --quiet && git fsck"),
    Case("lfs-list", "git lfs ls-files"),
    writing("lfs-add", "echo new > new.bin && git add new.bin && git cat-file -p :new.bin"),
    writing("lfs-checkout", "git switch topic && cat logo.bin"),
    Case("submodule-status", "git submodule status && git submodule foreach git last"),
    writing("submodule-commit", "echo more >> library/library.txt && git -C library commit -am More && git commit -am Bump"),
    writing("submodule-update", "rm library/library.txt && git submodule update --force"),
    writing(
        "worktree-add", "git worktree add .worktrees/topic topic && cat .worktrees/topic/logo.bin", withheld="gitdir", changes_nothing=True
    ),
    writing("fetch-sibling", "git fetch origin", withheld="origin.git"),
    writing("fetch-sibling-allowed", "git fetch -v origin", rule="read ../origin.git"),
    writing("set-config", "git config core.pager 'less -S'", withheld=".git/config", changes_nothing=True),
    writing("add-hook", "echo true > .git/hooks/post-commit", withheld=".git/hooks", changes_nothing=True),
    writing("switch-changes-servers", "git switch servers", withheld=".mcp.json", changes_nothing=True),
]

GROUP = Group("git", FILES, SETUP, CASES)
