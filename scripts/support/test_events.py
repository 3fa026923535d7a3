"""MCP Events from the official SDK, which start a workflow across restarts of both sides."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

from peers import PACKAGES, listening
from scripted import Json, Model, Scratch

EVENT_SERVER = str(PACKAGES / "event_server.mjs")
PORT = 3011
SUBSCRIPTION = {"name": "issue.opened", "arguments": {"repo": "weir/grüße", "first": 1}, "emit": "triage"}
WORKFLOW = {
    "on": "triage",
    "steps": [
        {"name": "issue", "server": "tracker", "tool": "get_issue", "arguments": {"number": "${event.payload.number}"}},
        {"agent": "main", "prompt": "Summarise ${steps.issue}"},
    ],
}


class Events(Scratch):
    def setUp(self) -> None:
        super().setUp()
        self.issues = self.scratch / "issues"
        self.issues.touch()
        self.output: list[str] = []

    def open_issue(self, title: str) -> None:
        with self.issues.open("a") as file:
            file.write(f"{title}\n")

    def wait_until(self, is_true: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 30
        while not is_true():
            self.assertLess(time.monotonic(), deadline, "".join(self.output))
            time.sleep(0.05)

    def wait_for_answers(self, count: int) -> None:
        self.wait_until(lambda: self.output.count("done\n") >= count)

    def wait_for_subscription(self) -> None:
        cursors = self.scratch / "issues.cursors"
        self.wait_until(lambda: cursors.exists() and "0" in cursors.read_text())

    @contextlib.contextmanager
    def serving(self) -> Iterator[subprocess.Popen[str]]:
        """Runs `weir serve`, and kills it afterwards."""
        with self.start("serve", "--port", "0") as weir:
            readers = [threading.Thread(target=self.output.extend, args=(pipe,)) for pipe in (weir.stdout, weir.stderr)]
            for reader in readers:
                reader.start()
            try:
                yield weir
            finally:
                weir.kill()
                for reader in readers:
                    reader.join()

    def subscribed(self, server: Json) -> contextlib.AbstractContextManager[Model]:
        entry = server | {"risk": "read_only", "events": [SUBSCRIPTION]}
        return self.scripted([], {"mcp": {"servers": {"tracker": entry}}, "automations": [WORKFLOW]})

    def assert_summarised(self, model: Model, titles: list[str]) -> None:
        """Checks that the agent step got each title from the tool step, once and in order."""
        self.assertEqual([re.findall(r"the title is (\w+)", request) for request in model.requests], [[title] for title in titles])

    def check_over_http(self, mode: str) -> None:
        server = ["node", EVENT_SERVER, str(self.issues), mode, str(PORT)]
        with self.subscribed({"url": f"http://127.0.0.1:{PORT}/mcp"}) as model:
            with listening(server, PORT), self.serving():
                self.wait_for_subscription()
                self.open_issue("before")
                self.wait_for_answers(1)
            self.open_issue("while_both_were_down")
            with contextlib.ExitStack() as first_server:
                first_server.enter_context(listening(server, PORT))
                with self.serving():
                    self.wait_for_answers(2)
                    first_server.close()
                    self.open_issue("while_the_server_was_down")
                    with listening(server, PORT):
                        self.wait_for_answers(3)
        self.assert_summarised(model, ["before", "while_both_were_down", "while_the_server_was_down"])

    def check_over_stdio(self, mode: str) -> None:
        with self.subscribed({"command": "node", "args": [EVENT_SERVER, str(self.issues), mode]}) as model:
            with self.serving():
                self.wait_for_subscription()
                self.open_issue("before")
                self.wait_for_answers(1)
            self.open_issue("while_both_were_down")
            with self.serving():
                self.wait_for_answers(2)
        self.assert_summarised(model, ["before", "while_both_were_down"])

    def test_events_by_stream_over_http(self) -> None:
        self.check_over_http("push")

    def test_events_by_poll_over_http(self) -> None:
        self.check_over_http("poll")

    def test_events_by_stream_over_stdio(self) -> None:
        self.check_over_stdio("push")

    def test_events_by_poll_over_stdio(self) -> None:
        self.check_over_stdio("poll")

    def test_events_are_listed_before_the_config_has_any(self) -> None:
        server = {"command": "node", "args": [EVENT_SERVER, str(self.issues), "push"]}
        with self.scripted([], {"mcp": {"servers": {"tracker": server}}}):
            done = self.command("mcp", "events", "tracker", "--json")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual([(event["name"], event["delivery"]) for event in json.loads(done.stdout)], [("issue.opened", ["push"])])
