"""A model on loopback that makes given calls, and weir run against it in a scratch home."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json]


@dataclass(frozen=True)
class Run:
    code: int
    stderr: str
    report: Json
    """What `--json` printed."""
    results: list[str]
    """What the model was told of each call."""
    last_request: str

    @property
    def outcomes(self) -> list[str]:
        return [call["outcome"] for call in self.report["calls"]]


class Model(HTTPServer):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls = calls
        self.results: list[str] = []
        self.requests: list[str] = []
        self.last_request = ""


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        self.server.last_request = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.requests.append(self.server.last_request)
        request = json.loads(self.server.last_request)
        self.server.results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        delta: Json = {"content": "done"}
        for name, arguments in self.server.calls[len(self.server.results) :][:1]:
            delta = {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": json.dumps(arguments)}}]}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off stderr."""


class Scratch(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.scratch = Path(folder.name).resolve()
        for name in ("home", "work"):
            (self.scratch / name).mkdir()

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            path = self.scratch / "work" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def start(self, *args: str, **env: str) -> subprocess.Popen[str]:
        """`$WEIR` in `work`, with the scratch config."""
        (self.scratch / "config.yaml").touch()
        return subprocess.Popen(
            [os.environ["WEIR"], "--config", str(self.scratch / "config.yaml"), *args],
            cwd=self.scratch / "work",
            env={"HOME": str(self.scratch / "home"), "PATH": os.environ["PATH"], **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, weir: subprocess.Popen[str]) -> subprocess.CompletedProcess[str]:
        with weir:
            try:
                stdout, stderr = weir.communicate(timeout=180)
            finally:
                weir.kill()
        return subprocess.CompletedProcess(weir.args, weir.returncode, stdout, stderr)

    def command(self, *args: str, **env: str) -> subprocess.CompletedProcess[str]:
        return self.finish(self.start(*args, **env))

    @contextlib.contextmanager
    def scripted(self, calls: list[Call], sections: Json) -> Iterator[Model]:
        """Writes a config with these sections, and a model that makes these calls."""
        with Model(calls) as model:
            threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
            providers = {"script": {"url": f"http://127.0.0.1:{model.server_port}/v1"}}
            (self.scratch / "config.yaml").write_text(json.dumps({"model": "script/ed", "providers": providers} | sections))
            yield model
            model.shutdown()

    def weir(self, servers: Json, calls: list[Call], *flags: str, prompt: str = "go", **env: str) -> Run:
        """One headless turn."""
        with self.scripted(calls, {"mcp": {"servers": servers}}) as model:
            done = self.command("-p", "--json", *flags, prompt, **env)
        report = json.loads(done.stdout)
        return Run(done.returncode, done.stderr, report, model.results, model.last_request)
