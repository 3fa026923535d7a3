"""Work in a tree of 100,000 files: `search` beside ripgrep."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from timed import scratch, turn

FILES = 100_000
FILES_IN_A_FOLDER = 20
RUNS = 11


def fill(work: Path, files: int) -> None:
    for number in range(files):
        folder = work / Path(*f"{number // FILES_IN_A_FOLDER:04}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(f"line {number}\n" * 100 + f"fn item_{number}()\n")
    os.sync()
    time.sleep(1)


def compare_search(top: Path, pattern: str) -> None:
    theirs: list[float] = []

    def ripgrep() -> None:
        started = time.monotonic()
        command = ["rg", "--no-config", "--line-number", pattern, "."]
        subprocess.run(command, cwd=top / "work", check=True, stdout=subprocess.PIPE)
        theirs.append((time.monotonic() - started) * 1000)

    searched = turn(top, [("search", {"pattern": pattern})] * RUNS, meanwhile=ripgrep)
    if b"77777.txt:101" not in searched.last_request:
        sys.exit(f"search did not find {pattern}")
    ours = median(step.ms for step in searched.steps)
    print(f"search for {pattern}: {ours:.0f} ms, ripgrep {median(theirs):.0f} ms, {ours / median(theirs):.2f} times")


def search() -> None:
    """Each pattern has few matches, so that `search` does not stop at its limit."""
    with scratch() as top:
        fill(top / "work", FILES)
        for pattern in ["item_77777", r"(?i)fn \w+_7777\d\("]:
            compare_search(top, pattern)
