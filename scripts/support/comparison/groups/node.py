"""npm and pnpm, from a Node under `~/.nvm`. The user's `.npmrc` holds both settings and a token."""

import registry

from ..case import Case, Group

PACKAGE = '{"name": "app", "version": "1.0.0", "scripts": {"test": "node test.js"}, "dependencies": {"answer": "1"}}\n'
TEST = 'console.log(require("answer").it);\n'

FILES = {
    "~/.npmrc": f"""registry={registry.URL}/npm/
audit=false
fund=false
update-notifier=false
save-exact=true
//npm.example.com/:_authToken=made-up-npm-token-0123456789
""",
    ".gitignore": "node_modules\n",
    "with-npm/package.json": PACKAGE,
    "with-npm/test.js": TEST,
    "with-pnpm/package.json": PACKAGE,
    "with-pnpm/test.js": TEST,
}

SETUP = """
(cd with-npm; npm install)
(cd with-pnpm; pnpm install)
git init; git add -A; git commit -m Start
"""

CASES = [
    Case("npm-test", "cd with-npm && npm test"),
    Case("npm-settings", "npm config get save-exact registry && npm ls --global"),
    Case("npm-ci-from-cache", "cd with-npm && npm ci --offline"),
    Case("npm-download", "cd with-npm && npm uninstall answer && npm install --prefer-online answer", hosts=[registry.HOST]),
    Case("npm-pack", "cd with-npm && npm pack"),
    Case("pnpm-test", "cd with-pnpm && pnpm test"),
    Case("pnpm-store", "cd with-pnpm && pnpm store path && pnpm list"),
    Case("pnpm-install-from-store", "cd with-pnpm && rm -r node_modules && pnpm install --offline && pnpm test"),
    Case("pnpm-add", "cd with-pnpm && pnpm add --save-dev answer", hosts=[registry.HOST]),
]

GROUP = Group(
    "node",
    FILES,
    SETUP,
    CASES,
    # How many progress lines pnpm prints before the last one depends on its speed.
    varying_output=[r"(?<= in )[\d.]+m?s", r"Progress: resolved .* added \d+\n"],
    varying_content={"*/.modules.yaml": r"prunedAt.*", "*/.pnpm-workspace-state*.json": r'"lastValidatedTimestamp": \d+'},
)
