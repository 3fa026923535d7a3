"""Hook managers: husky, whose hook calls pre-commit."""

from ..case import Case, Group

FILES = {
    ".gitignore": "node_modules\n",
    "package.json": '{"name": "app", "private": true, "scripts": {"lint": "echo linted"}}\n',
    ".husky/pre-commit": "npm run lint\npre-commit run\n",
    ".pre-commit-config.yaml": """repos:
  - repo: local
    hooks:
      - {id: trim, name: trim spaces, language: system, entry: "sed -i 's/ *$//'", files: 'txt$'}
      - {id: todo, name: no TODO, language: pygrep, entry: TODO, files: 'txt$'}
""",
    "readme.txt": "one\n",
    "other.txt": "other\n",
}

SETUP = """
git init
npm install --save-dev ~/Downloads/husky-*.tgz
npx husky
git add -A; git commit -m Start
"""

CASES = [
    Case("commit", "echo two >> readme.txt && git commit -am Second", access="git"),
    Case("commit-rejected", "echo TODO >> readme.txt && git commit -am Second", code=1, access="git"),
    Case("commit-part", "echo two | tee -a readme.txt other.txt && git add readme.txt && git commit -m Second", access="git"),
    Case("pre-commit-fixes", "echo 'two  ' >> readme.txt && pre-commit run --all-files", code=1),
    Case("husky-install", "git config --unset core.hooksPath && npx husky", access="git", withheld=".git/config", changes_nothing=True),
]

# pre-commit sets unstaged changes aside in a file that is named after the time and its process id.
GROUP = Group("hooks", FILES, SETUP, CASES, varying_output=[r"(?<=/patch)\d+-\d+"])
