"""How soon a task can start in a large workspace, whether its first build is warm, and what eight tasks weigh."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

from scripted import Json
from timed import environment, scratch, turn

SCALE = float(os.environ.get("SCALE", "1"))
"""Multiplies the number of files, and so their total size."""
RUNS = int(os.environ.get("RUNS", "3"))
FILES_IN_A_FOLDER = 10
TASKS = 8
SHAPES = {
    "most files are dependencies": {"src": (5_000, 4_000), "node_modules": (93_000, 5_000), "target/small": (1_500, 2_000)},
    "most files are tracked": {"src": (100_000, 4_000), "node_modules": (20_000, 25_000), "target/small": (1_500, 2_000)},
}
"""The number and the size of the files in each folder. Each shape also has the large build files."""
LARGE_BUILD_FILES = (500, 2**20)


def git(top: Path, *arguments: str) -> None:
    settings = ["-c", "user.name=Bench", "-c", "user.email=bench@example.test", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]
    subprocess.run(["git", *settings, *arguments], cwd=top / "work", env=environment(top), check=True)


def fill(folder: Path, count: int, size: int) -> None:
    for number in range(int(count * SCALE)):
        inner = folder / f"{number // 1000}/{number // FILES_IN_A_FOLDER}"
        if number % FILES_IN_A_FOLDER == 0:
            inner.mkdir(parents=True)
        (inner / f"{number}.js").write_bytes(f"// {number:>12}\n".encode() * (size // 16))


def worktree_seconds(top: Path, name: str) -> float:
    started = time.monotonic()
    git(top, "worktree", "add", "-q", "--detach", f"../{name}")
    subprocess.run(["cp", "-a", "node_modules", "target", f"../{name}"], cwd=top / "work", check=True)
    return time.monotonic() - started


def task_seconds(top: Path, name: str) -> float:
    """From starting weir until the model has the result of the task's first command."""
    requests: list[float] = []
    started = time.monotonic()
    turn(top, [("run_shell", {"command": "true"})], meanwhile=lambda: requests.append(time.monotonic()), flags=("--worktree", name))
    return requests[1] - started


def start(shape: str) -> None:
    with scratch() as top:
        folders = SHAPES[shape] | {"target/large": LARGE_BUILD_FILES}
        for name, (count, size) in folders.items():
            fill(top / "work" / name, count, size)
        (top / "work/.gitignore").write_text("/node_modules\n/target\n")
        git(top, "add", "-A")
        git(top, "commit", "-q", "-m", "Start")
        git(top, "repack", "-adq")
        # The sandbox's self-test runs once for each machine.
        turn(top, [("run_shell", {"command": "true"})])
        ours, theirs = [], []
        # Every copy is kept, because ext4 can be slow to create files just after many were deleted.
        for run in range(RUNS):
            os.sync()
            ours.append(task_seconds(top, f"task-{run}"))
            os.sync()
            theirs.append(worktree_seconds(top, f"worktree-{run}"))
        files = int(sum(count for count, _ in folders.values()) * SCALE)
        megabytes = sum(count * size for name, (count, size) in folders.items() if name != "src") * SCALE / 1e6
        print(f"a task's first command, {files} files, {megabytes:.0f} MB ignored, {shape}:")
        ratio = median(ours) / median(theirs)
        print(f"  {median(ours):.2f} s, beside {median(theirs):.2f} s for a worktree and cp, a ratio of {ratio:.2f} (goal: under 0.2)")


def first_build() -> None:
    """A cargo workspace with a build script. The task builds it, changes one crate, and builds again."""
    with scratch() as top:
        sources = {
            ".gitignore": "/target\n",
            "Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n[dependencies]\npart = { path = "part" }\n[workspace]\n',
            "src/main.rs": "fn main() { part::greet() }\n",
            "part/Cargo.toml": '[package]\nname = "part"\nedition = "2021"\n',
            "part/build.rs": 'fn main() { println!("cargo:rerun-if-changed=src") }\n',
            "part/src/lib.rs": "pub fn greet() {}\n",
        }
        for name, text in sources.items():
            (top / "work" / name).parent.mkdir(parents=True, exist_ok=True)
            (top / "work" / name).write_text(text)
        sysroot = subprocess.run(["rustc", "--print", "sysroot"], check=True, capture_output=True, text=True).stdout.strip()
        variables = environment(top) | {"PATH": f"{sysroot}/bin:{os.defpath}"}
        cargo = shutil.which("cargo", path=variables["PATH"]) or "cargo"
        subprocess.run([cargo, "build", "-q", "--offline"], cwd=top / "work", env=variables, check=True)
        commands = ["cargo build --offline", "echo >> src/main.rs; cargo build --offline"]
        calls = [("run_shell", {"command": command, "access": "write"}) for command in commands]
        request = json.loads(turn(top, list(calls), variables=variables, flags=("--worktree", "bench")).last_request)
        first, second = (message["content"].count("Compiling") for message in request["messages"] if message["role"] == "tool")
        print(f"a task's first cargo build compiles {first} of 2 crates (goal: 0), and {second} after a change to one")


def resident_mib(pid: int) -> tuple[float, int]:
    """The proportional set size of a process and all below it, and their number."""
    mib = int(re.findall(r"^Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[0]) / 1024
    count = 1
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            child_mib, child_count = resident_mib(int(child))
            mib, count = mib + child_mib, count + child_count
    return mib, count


def memory() -> None:
    """Measures while every task has run a command, and waits for the model."""
    measured: list[tuple[float, int]] = []
    all_waiting = threading.Barrier(TASKS, action=lambda: measured.append(resident_mib(weir.pid)), timeout=120)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            call = {"name": "run_shell", "arguments": json.dumps({"command": "echo task > changed", "access": "write"})}
            delta: Json = {"tool_calls": [{"index": 0, "function": call}]}
            if any(message["role"] == "tool" for message in request["messages"]):
                all_waiting.wait()
                delta = {"content": "done"}
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\ndata: [DONE]\n\n".encode())

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps requests off stderr."""

    with scratch() as top, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        fill(top / "work/src", 1_000, 4_000)
        provider = {"url": f"http://127.0.0.1:{model.server_port}/v1", "context_window": 200_000}
        (top / "config.yaml").write_text(json.dumps({"model": "script/ed", "providers": {"script": provider}}))
        flags = ["--config", str(top / "config.yaml"), "--auto-approve", "side_effecting", "--check", "true", "--attempts", str(TASKS)]
        weir = subprocess.Popen(
            [os.environ["WEIR"], *flags, "--no-stdin", "-p", "go"],
            cwd=top / "work",
            env=environment(top),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        said = weir.communicate()[0]
        model.shutdown()
    if weir.returncode != 0 or not measured:
        sys.exit(said[-2000:])
    print(f"{TASKS} tasks with their sandboxes: {measured[0][0]:.0f} MiB in {measured[0][1]} processes")


def tasks() -> None:
    first_build()
    memory()
    for shape in SHAPES:
        start(shape)
