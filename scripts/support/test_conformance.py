"""The official conformance suite, through examples/conformance.rs."""

from __future__ import annotations

import json
import os
import re
import subprocess
from pathlib import Path

from peers import PACKAGES
from scripted import Scratch

SUITE = PACKAGES / "node_modules/@modelcontextprotocol/conformance"
DRIVER = Path(os.environ["WEIR"]).parent / "examples/conformance"


class Conformance(Scratch):
    def check(self, revision: str, scenarios: int, checks: int) -> None:
        """`checks` counts each kind of check once in each scenario, since a client that does nothing fails none."""
        listed = (SUITE / f"requirements/{revision}.yaml").read_text().split("\nclient:")[1].split("\nnot_scored:")[0]
        required = re.findall(r"^  - (\S+)", listed, re.MULTILINE)
        driver = self.scratch / "driver"
        driver.write_text(f'#!/bin/sh\nWEIR_HOME=$(mktemp -d)/weir exec "{DRIVER}" "$@"\n')
        driver.chmod(0o700)
        done = subprocess.run(
            ["node", SUITE / "dist/index.js", "client", "--command", driver, "--requirements", revision, "-o", "results"],
            cwd=self.scratch,
            env={"HOME": str(self.scratch / "home"), "TMPDIR": str(self.scratch), "PATH": os.environ["PATH"], "BROWSER": "curl -sL"},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, 0, done.stdout[-5000:])
        passed: dict[str, int] = {}
        for name in required:
            (results,) = self.scratch.glob(f"results/{name}-20[0-9][0-9]-*T*/checks.json")
            found = json.loads(results.read_text())
            self.assertEqual([check["id"] for check in found if check["status"] in ("FAILURE", "WARNING")], [], name)
            passed[name] = len({check["id"] for check in found if check["status"] == "SUCCESS"})
        self.assertEqual((len(passed), sum(passed.values()), 0 in passed.values()), (scenarios, checks, False), passed)

    def test_2025_11_25(self) -> None:
        self.check("2025-11-25", 18, 194)

    def test_2026_07_28(self) -> None:
        self.check("2026-07-28", 32, 322)
