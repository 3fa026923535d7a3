"""weir as a server: under the official SDK's client, and waiting on the official servers' resources."""

from __future__ import annotations

import json
import os
import subprocess

from peers import EVERYTHING, PACKAGES
from scripted import Call, Json, Scratch


class Serving(Scratch):
    def check_an_approved_edit(self, era: str) -> None:
        file = self.scratch / "work/calc.py"
        file.write_text("a - b\n")
        calls: list[Call] = [("edit_file", {"path": "calc.py", "old": old, "new": new}) for old, new in [("-", "+"), ("a", "c")]]
        weir = [os.environ["WEIR"], "--config", str(self.scratch / "config.yaml"), "mcp", "serve"]
        with self.scripted(calls, {}):
            done = subprocess.run(
                ["node", PACKAGES / "drive_weir.mjs", era, *weir],
                cwd=file.parent,
                env={"HOME": str(self.scratch / "home"), "PATH": os.environ["PATH"]},
                capture_output=True,
                text=True,
                timeout=180,
                check=False,
            )
        self.assertEqual(done.returncode, 0, done.stderr)
        seen = json.loads(done.stdout)
        self.assertEqual((seen["tools"], file.read_text()), (["agent_main"], "a + b\n"))
        self.assertIn("a + b", seen["questions"][0])
        self.assertIn("✓ edit_file calc.py", " ".join(seen["progress"]))
        self.assertEqual([call["outcome"] for call in seen["result"]["structuredContent"]["calls"]], ["ok", "denied"])
        self.assertEqual(seen["result"]["content"][0]["text"], "done")

    def test_the_sdk_approves_an_edit_in_the_older_era(self) -> None:
        self.check_an_approved_edit("legacy")

    def test_the_sdk_approves_an_edit_in_the_newer_era(self) -> None:
        self.check_an_approved_edit("2026-07-28")

    def check_an_update(self, server: Json, uri: str, calls: list[Call]) -> None:
        hook = {"on": "resource.updated", "match": f"s:{uri}", "command": "cat > heard"}
        with self.scripted(calls, {"mcp": {"servers": {"s": server}}, "hooks": [hook]}):
            done = self.command("-p", "--yolo", "go")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(json.loads((self.scratch / "work/heard").read_text())["uri"], uri)

    def test_a_resources_update_in_the_older_era(self) -> None:
        calls: list[Call] = [("mcp_s_toggle-subscriber-updates", {}), ("mcp_s_echo", {"message": "after it"})]
        self.check_an_update({"command": EVERYTHING}, "demo://resource/dynamic/text/1", calls)

    def test_a_resources_update_in_the_newer_era(self) -> None:
        server = {"command": "node", "args": [str(PACKAGES / "new_era_server.mjs")]}
        self.check_an_update(server, "note://one", [("mcp_s_touch", {})])
