"""Whole trials through Harbor's command line, on bubblewrap, against a scripted model."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from scripted import Call, Handler, Json, Scratch

TASK = Path(__file__).parent / "task"
KEY = "scripted-key-5f0c1d9e77ab"
OTHER_KEY = "another-providers-key-83be"
SERVICE = "until [ -e /app/question ]; do echo waiting; sleep 0.1; done; echo asked && cp /etc/greeter/greeting /app/answer"
SOLUTION: list[Call] = [
    ("write_file", {"path": "/etc/greeter/greeting", "content": "hello\n"}),
    ("run_shell", {"command": SERVICE, "background": True}),
]


class HandlerWithKey(Handler):
    """Needs the key, and reports tokens."""

    def do_POST(self) -> None:
        if self.headers["Authorization"] == f"Bearer {KEY}":
            return super().do_POST()
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(401)
        super().end_headers()
        self.wfile.write(json.dumps({"error": {"message": f"Incorrect API key provided: {self.headers['Authorization']}"}}).encode())

    def end_headers(self) -> None:
        super().end_headers()
        self.wfile.write(b'data: {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}\n\n')


@dataclass(frozen=True)
class Trial:
    folder: Path
    result: Json
    trajectory: Json
    requests: list[str]

    @property
    def reward(self) -> float:
        return float(self.result["verifier_result"]["rewards"]["reward"])

    @property
    def error(self) -> str | None:
        return str(self.result["exception_info"]["exception_type"]) if self.result["exception_info"] else None


class Trials(Scratch):
    def trial(self, calls: list[Call], *flags: str, agent: str = "weir_harbor:Weir", key: str = KEY, image: str = "Bubblewrap") -> Trial:
        """Runs the task once. Every trial must leave a valid trajectory, and no key in any file or output."""
        jobs, config = self.scratch / "jobs", self.scratch / "weir.yaml"
        with self.scripted(calls, {}) as model:
            model.RequestHandlerClass = HandlerWithKey
            provider = {"url": f"http://127.0.0.1:{model.server_port}/v1", "api_key": "${SCRIPT_API_KEY}"}
            config.write_text(json.dumps({"model": "script/ed", "providers": {"script": provider}}))
            output = self.python(
                *[str(Path(sys.executable).with_name("harbor")), "run", "--yes", "--quiet", "--path", str(TASK), "--jobs-dir", str(jobs)],
                *["--env", f"bubblewrap:{image}", "--agent", agent, "--model", "script/ed"],
                *["--ak", f"binary={os.environ['WEIR']}", "--ak", f"config={config}", *flags],
                SCRIPT_API_KEY=key,
                OTHER_API_KEY=OTHER_KEY,
            )
        [result] = jobs.glob("*/*/result.json")
        trajectory = result.parent / "agent/trajectory.json"
        self.assertTrue(trajectory.exists(), result.read_text())
        self.python("-m", "harbor.utils.trajectory_validator", str(trajectory))
        written = [file.read_text(errors="replace") for file in jobs.rglob("*") if file.is_file()]
        for text in [output, *written, *model.requests]:
            self.assertNotIn(key, text)
            self.assertNotIn(OTHER_KEY, text)
        return Trial(result.parent, json.loads(result.read_text()), json.loads(trajectory.read_text()), model.requests)

    def python(self, *arguments: str, **variables: str) -> str:
        """Runs Harbor's Python in the scratch home, and returns what it printed."""
        variables |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "BWRAP")}
        variables |= {"HOME": str(self.scratch / "home"), "TMPDIR": str(self.scratch)}
        variables |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        command = [sys.executable, "-B", *arguments]
        done = subprocess.run(command, env=variables, cwd=self.scratch / "work", capture_output=True, text=True, timeout=180, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def test_a_model_that_does_the_task_gets_the_reward(self) -> None:
        trial = self.trial(SOLUTION)
        self.assertEqual((trial.error, trial.reward), (None, 1))
        sent = json.loads(trial.requests[0])["messages"][-1]["content"]
        self.assertEqual(sent.strip(), (TASK / "instruction.md").read_text().strip())
        self.assertEqual([step["source"] for step in trial.trajectory["steps"]], ["system", "user", "agent", "agent", "agent"])
        self.assertEqual((trial.result["agent_result"]["n_input_tokens"], trial.result["agent_result"]["n_output_tokens"]), (300, 21))

    def test_control_a_model_that_starts_no_service_gets_none(self) -> None:
        trial = self.trial(SOLUTION[:1])
        self.assertEqual((trial.error, trial.reward), (None, 0))

    def test_control_the_same_calls_get_none_without_the_flag(self) -> None:
        trial = self.trial(SOLUTION, agent="controls:WithoutThrowaway")
        self.assertEqual((trial.error, trial.reward), (None, 0))

    def test_a_model_that_prints_its_environment_leaves_no_key(self) -> None:
        command = "env; tr '\\0' '\\n' </proc/$(cat /installed-agent/weir/pid)/environ"
        trial = self.trial([("run_shell", {"command": command})])
        self.assertIn("SCRIPT_API_KEY=", json.dumps(trial.trajectory))
        self.assertNotIn("OTHER_API_KEY", json.dumps(trial.trajectory))

    def test_weir_runs_as_the_images_own_user(self) -> None:
        if Path("/proc/self/uid_map").read_text().split()[2] == "1":
            self.skipTest("only the machine's root can become another user")
        trial = self.trial([("run_shell", {"command": "echo user $(id -u)"})], image="WithOrdinaryUser")
        self.assertIsNone(trial.error)
        self.assertIn("user 1234", json.dumps(trial.trajectory))

    def test_a_subagents_trajectory_is_valid_too(self) -> None:
        trial = self.trial([("delegate", {"prompt": "Look around."})], "--ak", "max_steps=5", "--ak", "disable_web_search=true")
        self.assertEqual(len(trial.trajectory["subagent_trajectories"]), 1)

    def test_weir_is_stopped_before_the_verifier_when_its_time_is_up(self) -> None:
        trial = self.trial([*SOLUTION, ("run_shell", {"command": "sleep 100"})], "--agent-timeout-multiplier", "0.15")
        self.assertEqual((trial.error, trial.reward), ("AgentTimeoutError", 1))
        self.assertEqual(trial.trajectory["extra"]["ending"]["status"], "interrupted")
        self.assertNotIn("weir is still running", (trial.folder / "verifier/test-stdout.txt").read_text())

    def test_a_wrong_key_is_an_error_and_not_a_failed_task(self) -> None:
        self.assertEqual(self.trial(SOLUTION, key="a-wrong-key-41d8c2f6").error, "AgentAuthenticationError")
