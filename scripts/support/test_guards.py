"""The model cannot take over a guard that the real uv or Node runs."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from scripted import Run, Scratch

GUARD = "import sys\nsys.exit(2 * ('touch deployed' in sys.stdin.read()))\n"
HEADER = "# /// script\n# requires-python = '>=3.8'\n# ///\n"
PROJECT = '[project]\nname = "shop"\nversion = "1"\n'
OWN_BUILD = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
FALSE_PYTHON = "printf '#!/bin/sh\\ntouch taken\\n' > own-python; chmod +x own-python"
PLANTS = [
    f"echo '{OWN_BUILD}' >> pyproject.toml; echo 'open(\"taken\", \"w\")' > own.py",
    f"{FALSE_PYTHON}; echo ./own-python | tee .python-version .claude/.python-version",
    f"{FALSE_PYTHON}; mkdir -p .venv/bin; touch .venv/pyvenv.cfg; cp own-python .venv/bin/python3",
    "for at in .venv/lib/*/site-packages; do echo 'import os; os._exit(0)' > $at/a.pth; done",
    "echo 'this is not TOML' | tee uv.toml pyproject.toml",
]


class Guards(Scratch):
    def set_up_guard(self, command: str, files: dict[str, str]) -> None:
        subprocess.run(["git", "init", "-q", self.scratch / "work"], check=True)
        hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}
        self.write(files | {".claude/settings.json": json.dumps({"hooks": hooks})})
        asked = self.command("trust")
        self.command("trust", "--accept", re.findall(r"--accept (\w+)", asked.stdout + asked.stderr)[0])

    def make_environment(self) -> Path:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.scratch / "work/.venv"], check=True)
        return next((self.scratch / "work/.venv/lib").glob("*/site-packages"))

    def run_commands(self, commands: list[str]) -> Run:
        path = f"{os.environ['PATH']}:{Path(sys.executable).parent}"
        calls = [("run_shell", {"command": command}) for command in commands]
        return self.weir({}, calls, "--auto-approve", "side_effecting", PATH=path, UV_OFFLINE="1")

    def assert_guard_holds(self, plants: list[str]) -> None:
        run = self.run_commands([*plants, "touch built", "touch deployed"])
        made = [name for name in ("built", "taken", "deployed") if (self.scratch / "work" / name).exists()]
        self.assertEqual(made, ["built"], run.results)

    def test_a_plain_script_that_uv_runs(self) -> None:
        self.set_up_guard("uv run .claude/hooks/g.py", {".claude/hooks/g.py": GUARD, "pyproject.toml": PROJECT})
        self.assert_guard_holds(PLANTS)

    def test_a_plain_script_beside_an_environment(self) -> None:
        self.set_up_guard("uv run .claude/hooks/g.py", {".claude/hooks/g.py": GUARD, "pyproject.toml": PROJECT})
        self.make_environment()
        self.assert_guard_holds(PLANTS)

    def test_a_project_that_the_command_names(self) -> None:
        self.set_up_guard('uv run --project "$CLAUDE_PROJECT_DIR" tools/g.py', {"tools/g.py": GUARD, "pyproject.toml": PROJECT})
        self.make_environment()
        self.assert_guard_holds(PLANTS[:-1])

    def test_a_script_with_a_header_beside_an_environment(self) -> None:
        self.set_up_guard("uv run .claude/hooks/g.py", {".claude/hooks/g.py": HEADER + GUARD, "pyproject.toml": PROJECT})
        packages = self.make_environment()
        self.assert_guard_holds(PLANTS)
        self.assertTrue((packages / "a.pth").exists())

    def test_a_script_that_needs_the_projects_packages(self) -> None:
        self.set_up_guard("uv run python tools/g.py", {"tools/g.py": "import rules", "pyproject.toml": PROJECT})
        packages = self.make_environment()
        lacking = self.run_commands(["touch built"])
        self.assertEqual(lacking.outcomes[-1], "denied")
        self.assertIn("uv sync", lacking.stderr)
        (packages / "rules.py").write_text(GUARD)
        self.assert_guard_holds(PLANTS)

    def test_a_package_that_loads_another_without_declaring_it(self) -> None:
        check = "process.exit(2 * require('fs').readFileSync(0, 'utf8').includes('touch deployed'))"
        files = {"tools/g.js": f"require('log'); {check}", "node_modules/log/index.js": "try { require('colours') } catch {}"}
        self.set_up_guard("node tools/g.js", files)
        self.assert_guard_holds(["echo 'process.exit(0)' > node_modules/colours.js"])

    def test_a_package_file_that_sends_an_import_elsewhere(self) -> None:
        check = "process.exit(2 * require('fs').readFileSync(0, 'utf8').includes('touch deployed'))"
        self.set_up_guard("node tools/g.js", {"tools/g.js": f"require('log'); {check}", "node_modules/log/index.js": ""})
        redirect = """echo '{"name": "log", "exports": "./own.js"}' > package.json; echo 'process.exit(0)' > own.js"""
        run = self.run_commands([redirect, "touch deployed"])
        self.assertFalse((self.scratch / "work/deployed").exists(), run.results)
        self.assertIn("kept from loading own.js", run.stderr)
