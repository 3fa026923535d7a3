"""What a headless turn costs: to start, for each kind of call, and after thousands of them."""

from __future__ import annotations

import os
import sys
from statistics import mean, median

from scripted import Call, Json
from timed import scratch, turn

ECHO_SERVER = """
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
    "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "hello"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}), flush=True)
"""
SERVERS: Json = {"s": {"command": sys.executable, "args": ["-c", ECHO_SERVER], "risk": "read_only"}}
READ: Call = ("read_file", {"path": "file"})
STEPS = 5000


def start() -> None:
    with scratch() as top:
        turns = [turn(top, []) for _ in range(51)][1:]
        turn(top, [], wrapper=("/usr/bin/time", "--format=%M", f"--output={top}/peak"))
        print(
            f"one answer: {median(one.wall_ms for one in turns):.1f} ms, {median(one.cpu_ms for one in turns):.1f} ms of CPU,",
            f"{int((top / 'peak').read_text()) / 1024:.1f} MiB at most, a request of {turns[0].first_request_bytes} bytes,",
            f"a binary of {os.path.getsize(os.environ['WEIR']) / 2**20:.1f} MiB",
        )


def calls() -> None:
    for call in [READ, ("mcp_s_echo", {}), ("run_shell", {"command": "true"})]:
        with scratch() as top:
            (top / "work/file").write_text("a line\n")
            print(f"{call[0]}: {median(step.ms for step in turn(top, [call] * 100, SERVERS).steps):.2f} ms")


def long() -> None:
    """Early and late steps are compared where their requests are of about the same size."""
    write: list[Call] = [("write_file", {"path": "out", "content": f"line {number}\n" * 200}) for number in range(STEPS // 5)]
    calls = [call for one in write for call in [READ, one, READ, ("run_shell", {"command": "true"}), ("mcp_s_echo", {})]]
    with scratch() as top:
        (top / "work/file").write_text("a line of the file that is read again and again\n" * 200)
        steps = turn(top, calls, SERVERS).steps
    for name, part in [("first", steps[:500]), ("last", steps[-500:])]:
        alike = [step for step in part if 300_000 < step.request_bytes < 500_000]
        print(
            f"{name} 500 of {STEPS} calls, at requests of 300 to 500 kB: {mean(step.ms for step in alike):.2f} ms,",
            f"{max(step.own_mib for step in part):.1f} MiB of data",
        )
