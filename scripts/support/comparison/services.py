"""What listens outside the sandbox: package repositories, and the user's own Redis."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import registry

from .home import Home

# A web server for the folder `~/.served`, which groups fill as a Maven repository, a Go module proxy and a Python index.
FILES_HOST = "127.0.0.2:8080"
FILES_URL = f"http://{FILES_HOST}"

REDIS_PORT = 6379


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests off stderr."""


@contextlib.contextmanager
def files(folder: Path) -> Iterator[None]:
    address, port = FILES_HOST.split(":")
    with ThreadingHTTPServer((address, int(port)), functools.partial(QuietFiles, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextlib.contextmanager
def redis(home: Home) -> Iterator[None]:
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(REDIS_PORT), "--save", ""]
    with subprocess.Popen(command, cwd=home.path, env=home.variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ready to accept connections" in line for line in server.stdout or ()):
                raise RuntimeError("Redis did not start")
            yield
        finally:
            server.kill()


@contextlib.contextmanager
def running(home: Home) -> Iterator[None]:
    with registry.serving(home.key, home.cert), files(home.path / ".served"), redis(home):
        yield
