"""uv, in a project whose interpreter is in a folder that only `.venv` leads to."""

from ..case import Case, Group
from ..services import FILES_HOST, FILES_URL

FILES = {
    "~/.served/source/answer/pyproject.toml": '[project]\nname = "answer"\nversion = "1"\n',
    "~/.served/source/answer/answer.py": "IT = 42\n",
    "~/.config/uv/uv.toml": f'python-downloads = "never"\n[[index]]\nurl = "{FILES_URL}/python/"\ndefault = true\n',
    ".gitignore": ".venv\n__pycache__\n",
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.12"\ndependencies = ["answer"]\n',
    "main.py": "import sys, answer\nprint(answer.IT, sys.base_prefix)\n",
}

SETUP = """
pip wheel --no-index --no-build-isolation --wheel-dir ~/.served/python/answer ~/.served/source/answer
uv sync --python ~/interpreters/3.12/bin/python
git init; git add -A; git commit -m Start
"""

CASES = [
    Case("run", "uv run main.py"),
    Case("venv-python", ".venv/bin/python main.py"),
    Case("sync", "uv sync --locked && uv pip list"),
    Case("remove", "uv remove answer"),
    Case("reinstall-from-cache", "uv sync --offline --reinstall"),
    Case("download", "uv sync --no-cache --reinstall", hosts=[FILES_HOST]),
    Case("new-venv", "uv venv --python .venv/bin/python other && other/bin/python -V"),
]

GROUP = Group("uv", FILES, SETUP, CASES, varying_output=[r"(?<= in )[\d.]+m?s"])
