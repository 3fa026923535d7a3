"""A model that answers at once and times weir between its requests, and a headless turn against it."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scripted import Call, Json


@dataclass(frozen=True)
class Step:
    ms: float
    """From the call leaving the model to the next request arriving whole."""
    request_bytes: int
    own_mib: float
    """weir's resident memory then, less its code."""


@dataclass
class Turn:
    wall_ms: float = 0
    cpu_ms: float = 0
    steps: list[Step] = field(default_factory=list)
    first_request_bytes: int = 0
    last_request: bytes = b""


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder with an empty `home`, and a git repository `work`."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name).resolve()
        (top / "home").mkdir()
        subprocess.run(["git", "init", "-q", top / "work"], check=True)
        yield top


def environment(top: Path) -> dict[str, str]:
    return {"HOME": str(top / "home"), "PATH": os.defpath, "TERM": "xterm-256color"}


def launcher() -> list[str]:
    """The words that start weir as if on the system that SYSTEM names."""
    system = os.environ.get("SYSTEM")
    return [os.environ["LAUNCHER"], "launch", system] if system else []


def turn(
    top: Path,
    calls: list[Call],
    servers: Json | None = None,
    window: int = 200_000,
    meanwhile: Callable[[], object] = lambda: None,
    wrapper: tuple[str, ...] = (),
    binary: str | None = None,
    variables: dict[str, str] | None = None,
    auto_approve: str = "side_effecting",
    flags: tuple[str, ...] = (),
) -> Turn:
    """`meanwhile` is called while the model has a request. A call that does not succeed ends the benchmark."""
    seen = Turn()
    pids: list[int] = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        provider = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/v1", "context_window": window}
        config = {"model": "script/ed", "providers": {"script": provider}, "mcp": {"servers": servers or {}}}
        (top / "config.yaml").write_text(json.dumps(config))
        threading.Thread(target=answer, args=(listener, calls, seen, pids, meanwhile), daemon=True).start()
        flags = ("--config", str(top / "config.yaml"), "--auto-approve", auto_approve, "--max-steps", "1000000", *flags)
        with (top / "output").open("w+") as output:
            started = time.monotonic()
            command = [*wrapper, *launcher(), binary or os.environ["WEIR"], *flags, "-p", "go"]
            env = variables or environment(top)
            weir = subprocess.Popen(command, cwd=top / "work", env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            pids.append(weir.pid)
            _, status, usage = os.wait4(weir.pid, 0)
            seen.wall_ms, seen.cpu_ms = (time.monotonic() - started) * 1000, (usage.ru_utime + usage.ru_stime) * 1000
            weir.returncode = status
    said = (top / "output").read_text()
    if status != 0 or said.count("✓") != len(calls):
        sys.exit(said[-2000:])
    return seen


def answer(listener: socket.socket, calls: list[Call], seen: Turn, pids: list[int], meanwhile: Callable[[], object]) -> None:
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    waiting, sent_at = iter(calls), None
    with connection, connection.makefile("rb") as incoming:
        while head := b"".join(iter(lambda: incoming.readline().strip(), b"")):
            body = incoming.read(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
            delta: Json = {"content": "done"}
            # A request with no tools asks for a compaction's notes.
            if b'"tools"' in body[:8000]:
                if sent_at:
                    seen.steps.append(Step((time.monotonic() - sent_at) * 1000, len(body), own_mib(pids[0])))
                seen.first_request_bytes, seen.last_request = seen.first_request_bytes or len(body), body
                if call := next(waiting, None):
                    delta = {"tool_calls": [{"index": 0, "function": {"name": call[0], "arguments": json.dumps(call[1])}}]}
                meanwhile()
            stream = f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\ndata: [DONE]\n\n".encode()
            sent_at = time.monotonic()
            connection.sendall(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n%b" % (len(stream), stream)
            )


def own_mib(pid: int) -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
