"""Servers for a test's lifetime: a program from `$PACKAGES`, and a gateway that checks credentials in front of one."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PACKAGES = Path(os.environ["PACKAGES"])
EVERYTHING = str(PACKAGES / "node_modules/.bin/mcp-server-everything")


@contextlib.contextmanager
def listening(command: list[str], port: int, **variables: str) -> Iterator[None]:
    env = {"PATH": os.environ["PATH"], "PORT": str(port), **variables}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 60
            while not accepts(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start")
                time.sleep(0.05)
            yield
        finally:
            server.kill()


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def url(self) -> str:
        return f"http://{self.headers['host']}{self.path}"


Verdict = int | tuple[int, object]
"""The port to pass a request on to, or the status and the text or JSON to answer it with."""


class Gateway(ThreadingHTTPServer):
    def __init__(self, judge: Callable[[Request], Verdict], tls: ssl.SSLContext | None = None, address: str = "127.0.0.1") -> None:
        super().__init__((address, 0), Relay)
        self.judge = judge
        self.requests: list[Request] = []
        self.url = f"{'https' if tls else 'http'}://{address}:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *details: object) -> None:
        self.shutdown()
        self.server_close()


class Relay(BaseHTTPRequestHandler):
    server: Gateway

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        verdict = self.server.judge(request)
        with contextlib.suppress(OSError, http.client.HTTPException):
            if isinstance(verdict, int):
                return self.pass_on(request, verdict)
            status, content = verdict
            answer = (content if isinstance(content, str) else json.dumps(content)).encode()
            self.send_response(status)
            if answer.startswith((b"event: ", b"data: ")):
                self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    do_GET = do_DELETE = do_POST

    def pass_on(self, request: Request, port: int) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as behind:
            behind.request(request.method, request.path, request.body, request.headers)
            answer = behind.getresponse()
            self.send_response(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            while chunk := answer.read1():
                self.wfile.write(chunk)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off stderr."""
