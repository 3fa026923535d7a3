"""pip: a tool installed with `--user`, and a virtual environment with an editable install of a sibling project."""

import registry

from ..case import Case, Group


def package(name: str, source: str, scripts: str = "") -> dict[str, str]:
    project = f'[project]\nname = "{name}"\nversion = "1"\n[project.scripts]\n{scripts}\n'
    return {f"../{name}/pyproject.toml": project, f"../{name}/src/{name}/__init__.py": source}


FILES = {
    "~/.config/pip/pip.conf": f"[global]\nindex-url = {registry.URL}/pip/\ndisable-pip-version-check = true\nprogress-bar = off\n",
    **package("greeter", "def main():\n    print('hello')\n", 'greet = "greeter:main"'),
    **package("sibling", "NAME = 'the sibling'\n"),
    ".gitignore": ".venv\n__pycache__\n",
    "test_app.py": """import unittest, sibling

class App(unittest.TestCase):
    def test_name(self):
        self.assertEqual(sibling.NAME, "the sibling")
""",
}

SETUP = """
pip install --user --no-build-isolation ../greeter
python -m venv --system-site-packages --without-pip .venv
.venv/bin/python -m pip install --no-build-isolation --editable ../sibling
.venv/bin/python -c 'import sibling'
git init; git add -A; git commit -m Start
"""

CASES = [
    Case("user-script", "greet"),
    Case("certificates", "/usr/bin/python3 -c 'import ssl; print(ssl.create_default_context().cert_store_stats())'"),
    Case("user-list", "pip list --user && pip config get global.index-url"),
    Case(
        "user-install",
        "pip install --user answer && python -c 'import answer; print(answer.__file__)'",
        hosts=[registry.HOST],
        withheld_without_namespaces="~/.local/lib",
    ),
    # The sibling is another of the user's projects, and so is theirs to let in.
    Case("editable-sibling", ".venv/bin/python -m unittest", withheld="sibling"),
    Case("editable-sibling-allowed", ".venv/bin/python -m unittest", rule="read ../sibling"),
    Case("venv-install", ".venv/bin/python -m pip install answer", hosts=[registry.HOST], rule="read ../sibling"),
    Case("host-not-allowed", "pip download --retries 0 answer", withheld=registry.HOST, changes_nothing=True),
]

GROUP = Group("pip", FILES, SETUP, CASES, varying_output=[r"(?<= in )[\d.]+s"])
