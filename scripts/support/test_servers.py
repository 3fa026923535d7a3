"""The official MCP servers, installed under `$PACKAGES`."""

from __future__ import annotations

import json
import os
import subprocess

import certificate
from peers import EVERYTHING, PACKAGES, listening
from scripted import Call, Json, Scratch

FILESYSTEM = str(PACKAGES / "node_modules/.bin/mcp-server-filesystem")
GIT = str(PACKAGES / "venv/bin/mcp-server-git")
NEW_ERA = str(PACKAGES / "new_era_server.mjs")


class Servers(Scratch):
    def check_everything(self, server: Json, status: str) -> None:
        expected: list[tuple[str, Json, str]] = [
            ("echo", {"message": "grüße"}, "Echo: grüße"),
            ("get-sum", {"a": 19, "b": 23}, "is 42"),
            ("get-tiny-image", {}, "[an image, image/png"),
            ("get-structured-content", {"location": "Chicago"}, "temperature"),
            ("get-resource-links", {"count": 1}, "[a link to the resource"),
            # Longer than call_timeout, so it passes only if progress is heard.
            ("trigger-long-running-operation", {"duration": 4, "steps": 16}, "completed"),
            ("get-roots-list", {}, f"file://{self.scratch}/work"),
            ("trigger-elicitation-request", {}, "declined"),
            ("read_resource", {}, "demo://resource/static/document/features.md"),
            ("read_resource", {"uri": "demo://resource/dynamic/text/7"}, "Resource 7"),
            ("get-sum", {"a": "x"}, "not run, because of its arguments"),
            ("trigger-long-running-operation", {"duration": 60, "steps": 1}, "timed out after 3s"),
            ("echo", {"message": "still here"}, "Echo: still here"),
        ]
        calls = [(f"mcp_s_{name}", arguments) for name, arguments, _ in expected]
        run = self.weir({"s": server | {"risk": "read_only", "call_timeout": 3}}, calls)
        self.assertEqual((run.code, run.outcomes), (0, ["ok"] * 10 + ["failed"] * 2 + ["ok"]), run.stderr)
        for result, (_, _, text) in zip(run.results, expected):
            self.assertIn(text, result)
        self.assertEqual({entry["status"] for entry in run.report["egress"] if entry["channel"] == "mcp"}, {status})
        self.assertIn("data:image/png;base64,", run.last_request)
        self.assertNotIn("review", run.stderr)

        asked = self.weir({"s": server}, [], prompt="/s:args-prompt Oslo @s:demo://resource/dynamic/text/8")
        self.assertEqual(asked.outcomes, ["ok", "ok"], asked.stderr)
        self.assertRegex(asked.last_request, "weather in Oslo.*Resource 8")
        self.assertNotIn("review", asked.stderr)

    def test_everything_over_stdio(self) -> None:
        self.check_everything({"command": EVERYTHING, "args": ["stdio"]}, "untracked")

    def test_everything_over_streamable_http(self) -> None:
        with listening([EVERYTHING, "streamableHttp"], 3001):
            self.check_everything({"url": "http://localhost:3001/mcp"}, "sent")

    def test_everything_over_sse(self) -> None:
        with listening([EVERYTHING, "sse"], 3002):
            self.check_everything({"url": "http://localhost:3002/sse", "transport": "sse"}, "sent")

    def test_filesystem_writes_only_once_allowed(self) -> None:
        note = self.scratch / "work/note.txt"
        note.write_text("before")
        server = {"command": FILESYSTEM, "args": ["${WORKSPACE}"], "risk": {"read_*": "read_only"}}
        calls: list[Call] = [
            ("mcp_s_write_file", {"path": str(note), "content": "after"}),
            ("mcp_s_read_text_file", {"path": str(note)}),
        ]
        denied = self.weir({"s": server}, calls)
        self.assertEqual((denied.code, denied.outcomes, note.read_text()), (3, ["denied", "ok"], "before"))
        allowed = self.weir({"s": server}, calls, "--allow-tool", "mcp_s_write_file")
        self.assertEqual((allowed.code, note.read_text()), (0, "after"))
        self.assertIn("\nafter\n", allowed.results[1])

    def test_filesystem_confined(self) -> None:
        (self.scratch / "private").write_text("private")
        sandbox = {"read": [str(PACKAGES)], "write": ["${WORKSPACE}"]}
        server = {"command": FILESYSTEM, "args": [str(self.scratch)], "risk": "read_only", "sandbox": sandbox}
        calls: list[Call] = [
            ("mcp_s_write_file", {"path": str(self.scratch / "work/note.txt"), "content": "written"}),
            ("mcp_s_read_text_file", {"path": str(self.scratch / "private")}),
        ]
        run = self.weir({"s": server}, calls, NVM_DIR=os.environ.get("NVM_DIR", ""))
        self.assertEqual((run.outcomes, (self.scratch / "work/note.txt").read_text()), (["ok", "failed"], "written"), run.stderr)
        self.assertNotIn("untracked", run.stderr)

    def test_filesystem_keeps_the_folder_that_it_was_given(self) -> None:
        (self.scratch / "notes").mkdir()
        self.assertEqual(self.command("mcp", "add", "s", FILESYSTEM, "../notes").returncode, 0)
        listed = self.command("mcp", "call", "s", "list_allowed_directories", "--yolo")
        self.assertEqual(listed.stdout.splitlines()[1:], [str(self.scratch / "notes")], listed.stderr)

    def test_git_from_add_to_remove(self) -> None:
        work = self.scratch / "work"
        subprocess.run(["git", "init", "-q", work], check=True)
        (work / "new.txt").write_text("")

        def mcp(*args: str, code: int = 0) -> str:
            done = self.command("mcp", *args)
            self.assertEqual(done.returncode, code, done.stderr)
            return done.stdout

        self.assertIn("12 tools", mcp("add", "git", "--", GIT, "--repository", "${WORKSPACE}"))
        self.assertEqual(json.loads(mcp("list", "--json"))[0]["unread"], 12)
        mcp("review", "git", "--accept", json.loads(mcp("review", "git", "--json"))["digest"])
        self.assertIn("nothing to review", mcp("review", "git"))
        stage = ("call", "git", "git_add", f"repo_path={work}", 'files=["new.txt"]')
        mcp(*stage, code=3)
        mcp(*stage, "--allow-tool", "mcp_git_*")
        self.assertRegex(mcp("call", "git", "git_status", f"repo_path={work}", "--yolo"), r"new file: +new.txt")
        self.assertIn("pins", mcp("remove", "git"))
        self.assertEqual(json.loads(mcp("list", "--json")), [])

    def check_the_new_era(self, server: Json, **env: str) -> None:
        calls: list[Call] = [("mcp_s_shout", {"text": "hi"}), ("mcp_s_confirm", {}), ("mcp_s_reword", {})]
        run = self.weir({"s": server}, calls, "--yolo", **env)
        self.assertIn("\nHI\n", run.results[0], run.stderr)
        self.assertIn('{"sure":{"action":"decline"}}', run.results[1])
        self.assertIn("waiting for review: shout (changed)", run.stderr)
        self.assertIn("The first wording.", run.last_request)
        self.assertNotIn("The second wording.", run.last_request)

    def test_the_new_era_over_stdio(self) -> None:
        self.check_the_new_era({"command": "node", "args": [NEW_ERA]})

    def test_the_new_era_over_https_with_the_users_own_ca(self) -> None:
        key, cert = certificate.make(self.scratch)
        server = {"url": "https://localhost:3003/mcp", "required": True}
        with listening(["node", NEW_ERA, "3003", key, cert], 3003):
            untrusted = self.weir({"s": server}, [], "--yolo")
            self.check_the_new_era(server, SSL_CERT_FILE=cert)
        self.assertEqual(untrusted.code, 6)
        self.assertIn("certificate", untrusted.stderr)
