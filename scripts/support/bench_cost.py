"""What a long task costs at list prices, computed from the requests that weir sends."""

from __future__ import annotations

import json
import os
import subprocess
import sys

import cost_task
from peers import Gateway
from prompt_cache import CLAUDE, GPT, Bill, Vendor
from scripted import Json
from timed import environment, scratch

RELEASED_WINDOWS = {CLAUDE.model: 1_000_000, GPT.model: 922_000}
"""The released binary cannot point a preset at another address, so it is told the windows that it would find out."""


def run_task(binary: str, vendor: Vendor, window: int | None = None) -> cost_task.TaskModel:
    """Runs the task with the vendor's preset or, if a window is given, with a provider that is configured by hand."""
    model = cost_task.TaskModel(
        Bill(vendor), read=lambda path: ("read_file", {"path": path}), shell=lambda command: ("run_shell", {"command": command})
    )
    with scratch() as top, Gateway(model.answer) as server:
        cost_task.fill(top / "work")
        url = f"{server.url}/v1"
        config: Json = {"model": f"{vendor.provider}/{vendor.model}"}
        if window:
            config["providers"] = {vendor.provider: {"url": url, "protocol": vendor.protocol, "context_window": window}}
        (top / "config.yaml").write_text(json.dumps(config))
        prefix = vendor.provider.upper()
        # The proxy keeps a binary that ignores the base URL from reaching the vendor.
        variables = {f"{prefix}_BASE_URL": url, f"{prefix}_API_KEY": "scripted-key", "HTTPS_PROXY": server.url}
        flags = ["--config", str(top / "config.yaml"), "--auto-approve", "side_effecting", "--max-steps", "1000"]
        done = subprocess.run(
            [binary, *flags, "-p", cost_task.PROMPT],
            cwd=top / "work",
            env=environment(top) | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode != 0 or not model.is_finished:
        sys.exit(done.stderr[-2000:])
    return model


def cost() -> None:
    for vendor in (CLAUDE, GPT):
        current = run_task(os.environ["WEIR"], vendor)
        print(f"{cost_task.STEPS} steps with {vendor.model}: {current.report()}", flush=True)
        if binary := os.environ.get("RELEASED_WEIR"):
            released = run_task(binary, vendor, RELEASED_WINDOWS[vendor.model])
            print(f"  the released binary: {released.report()}")
            print(f"  a ratio of {current.bill.total / released.bill.total:.2f} (goal: at most 0.5)", flush=True)
