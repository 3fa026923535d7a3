"""weir in an editor: under acpx, with every message checked against the schema of the protocol's official SDK."""

from __future__ import annotations

import json
import os
import shlex
import subprocess

from jsonschema import Draft202012Validator
from peers import PACKAGES
from scripted import Call, Json, Scratch

SCHEMA = json.loads((PACKAGES / "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json").read_text())
EDIT: Call = ("edit_file", {"path": "calc.py", "old": "-", "new": "+"})


def validate(value: Json, method: str, is_result: bool) -> None:
    """Checks against the one type that belongs to the method. The whole schema also accepts any extension."""
    types = SCHEMA["$defs"]
    (name,) = (name for name in types if types[name].get("x-method") == method and name.endswith("Response") == is_result)
    Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": types}).validate(value)


def validate_all(sent: list[Json], received: list[Json]) -> None:
    """Checks what both sides said."""
    for own, others in [(sent, received), (received, sent)]:
        requests = {message["id"]: message["method"] for message in others if "id" in message and "method" in message}
        for message in own:
            Draft202012Validator(SCHEMA).validate(message)
            if "method" in message:
                validate(message["params"], message["method"], is_result=False)
            elif "result" in message:
                validate(message["result"], requests[message["id"]], is_result=True)


class Editor(Scratch):
    def setUp(self) -> None:
        super().setUp()
        self.file = self.scratch / "work/calc.py"
        self.file.write_text("a - b\n")
        self.weir_acp = [os.environ["WEIR"], "--config", str(self.scratch / "config.yaml"), "acp"]
        self.environment = {"HOME": str(self.scratch / "home"), "PATH": os.environ["PATH"]}

    def edit_under_acpx(self, permissions: str) -> tuple[int, str]:
        """Returns acpx's exit code, and what the model was told of its edit."""
        logs = [self.scratch / "to-weir", self.scratch / "from-weir"]
        to_weir, from_weir = (shlex.quote(str(log)) for log in logs)
        agent = shlex.join(["sh", "-c", f"tee {to_weir} | {shlex.join(self.weir_acp)} | tee {from_weir}"])
        with self.scripted([EDIT], {}) as model:
            done = subprocess.run(
                [PACKAGES / "node_modules/.bin/acpx", "--agent", agent, permissions, "exec", "go"],
                cwd=self.file.parent,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=180,
                check=False,
            )
        self.assertIn("calc.py", done.stdout, done.stderr)
        sent, received = ([json.loads(line) for line in log.read_text().splitlines()] for log in logs)
        validate_all(sent, received)
        self.assertEqual([message.get("method") for message in received].count("session/request_permission"), 1)
        return done.returncode, model.results[0]

    def test_acpx_approves_an_edit(self) -> None:
        code, result = self.edit_under_acpx("--approve-all")
        self.assertEqual((code, self.file.read_text()), (0, "a + b\n"))
        self.assertIn("Edited calc.py", result)

    def test_acpx_denies_an_edit(self) -> None:
        _, result = self.edit_under_acpx("--deny-all")
        self.assertEqual(self.file.read_text(), "a - b\n")
        self.assertIn("denied", result)

    def test_the_rest_of_the_protocol_matches_the_schema(self) -> None:
        calls: list[Call] = [("plan", {"steps": "[>] fix"}), ("ask_user", {"question": "How?", "options": "so"}), EDIT]
        sent: list[Json] = []
        received: list[Json] = []
        with (
            self.scripted(calls, {}),
            subprocess.Popen(self.weir_acp, env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as weir,
        ):

            def send(**message: object) -> None:
                sent.append({"jsonrpc": "2.0", **message})
                print(json.dumps(sent[-1]), file=weir.stdin, flush=True)

            def call(method: str, **params: object) -> Json:
                send(id=len(sent), method=method, params=params)
                for line in weir.stdout:
                    received.append(message := json.loads(line))
                    if "method" not in message:
                        return message["result"]
                    if message["method"] == "elicitation/create":
                        send(id=message["id"], result={"action": "accept", "content": {"option": "0"}})
                    if message["method"] == "session/request_permission":
                        send(method="session/cancel", params={"sessionId": message["params"]["sessionId"]})
                raise AssertionError("weir has exited")

            place = {"cwd": str(self.file.parent), "mcpServers": []}
            call("initialize", protocolVersion=1, clientCapabilities={"elicitation": {"form": {}}})
            session = {"sessionId": call("session/new", **place)["sessionId"]}
            call("session/prompt", **session, prompt=[{"type": "text", "text": "go"}])
            call("session/set_mode", **session, modeId="plan")
            call("session/close", **session)
            call("session/list")
            call("session/resume", **session, **place)
            call("session/load", **session, **place)
        validate_all(sent, received)
        kinds = {message["params"].get("update", {}).get("sessionUpdate", message["method"]) for message in received if "method" in message}
        wanted = {"plan", "user_message_chunk", "current_mode_update", "session_info_update", "elicitation/create", "$/cancel_request"}
        self.assertLessEqual(wanted, kinds)
