"""Key echo during a long answer, and resuming a long session. Usage: bench_repl.py WEIR"""

from __future__ import annotations

import fcntl
import json
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import HTTPServer

from scripted import Handler, Scratch

LINES = 10_000
STEPS = 10_000
RUNS = 5
PROSE = "Line {} has **bold**, `code` and enough further words to be wrapped at the edge of a screen of eighty columns.\n"
CODE = '    let value_{} = parse("text", 42)?; // a comment\n'


class Streamer(Handler):
    """Prose and highlighted code by turns, ten lines a millisecond."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for number in range(LINES):
            line = {50: "```rust\n", 99: "```\n"}.get(number % 100) or (PROSE if number % 100 < 50 else CODE)
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': {'content': line.format(number)}}]})}\n\n".encode())
            if number % 10 == 0:
                time.sleep(0.001)
        self.wfile.write(b"data: [DONE]\n\n")


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.has_receipt = False

    def send_until(self, keys: str, wanted: str) -> float:
        """The milliseconds from writing `keys` to reading `wanted`."""
        started, seen = time.monotonic(), b""
        os.write(self.descriptor, keys.encode())
        while wanted.encode() not in seen:
            if not select.select([self.descriptor], [], [], 30)[0]:
                sys.exit(f"{wanted!r} did not appear")
            seen = seen[-100:] + os.read(self.descriptor, 1 << 16)
            self.has_receipt |= b"to the local model" in seen
        return (time.monotonic() - started) * 1000


@contextmanager
def repl(bench: Scratch, *flags: str) -> Iterator[Terminal]:
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    weir = subprocess.Popen(
        [os.environ["WEIR"], "--config", str(bench.scratch / "config.yaml"), *flags],
        cwd=bench.scratch / "work",
        env={"HOME": str(bench.scratch / "home"), "PATH": os.environ["PATH"], "TERM": "xterm-256color"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    try:
        yield Terminal(ours)
    finally:
        weir.kill()
        weir.wait()
        os.close(ours)
        os.close(theirs)


def echo_times(bench: Scratch) -> list[float]:
    with HTTPServer(("127.0.0.1", 0), Streamer) as model:
        threading.Thread(target=model.handle_request, daemon=True).start()
        config = {"model": "script/ed", "providers": {"script": {"url": f"http://127.0.0.1:{model.server_port}/v1"}}}
        (bench.scratch / "config.yaml").write_text(json.dumps(config))
        with repl(bench, "go") as terminal:
            terminal.send_until("", "Line 0")
            times: list[float] = []
            while not terminal.has_receipt:
                # No key is typed twice, so that an earlier frame cannot be taken for its echo.
                key = chr(0x4E00 + len(times) % 20_000)
                times.append(terminal.send_until("\x7f" + key, key))
                time.sleep(0.002)
            return times


def resume_times(bench: Scratch) -> list[float]:
    (bench.scratch / "work/file").write_text("a line of the file that is read\n" * 30)
    bench.weir({}, [("read_file", {"path": "file"})])
    log = max((bench.scratch / "home/.local/state/weir/sessions").rglob("*.jsonl"), key=os.path.getmtime)
    *start, call, result, answer, end = log.read_text().splitlines(keepends=True)
    old_id = json.loads(result)["id"]
    steps = [(call + result).replace(old_id, f"call_{number}") for number in range(STEPS)]
    log.write_text("".join([*start, *steps, answer, end]))
    print(f"the log has {log.stat().st_size / 1e6:.1f} MB")
    times: list[float] = []
    for _ in range(RUNS):
        started = time.monotonic()
        with repl(bench, "-c") as terminal:
            terminal.send_until("", "Describe a task")
            terminal.send_until("一", "一")
            times.append((time.monotonic() - started) * 1000)
    return times


def main() -> None:
    os.environ["WEIR"] = os.path.abspath(sys.argv[1])
    bench = Scratch()
    bench.setUp()
    try:
        for what, times in [
            (f"a key during {LINES} lines", [one for _ in range(RUNS) for one in echo_times(bench)]),
            (f"resuming {STEPS} steps", resume_times(bench)),
        ]:
            print(f"{what}: {len(times)} times, median {statistics.median(times):.1f} ms, most {max(times):.1f}")
    finally:
        bench.doCleanups()


if __name__ == "__main__":
    main()
