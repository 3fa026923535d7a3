"""Whether a change costs more in a large workspace than in an empty one."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from statistics import median

from bench_tree import FILES, fill
from scripted import Call
from timed import environment, scratch, turn

MIB = 2**20
IGNORED_FILES_MIB = [8] * 128 + [256] * 4
"""Half of the ignored data is in middling files, and half in large ones."""
TURNS = 3
CALLS_IN_A_TURN = 15
FIRST_CALL: Call = ("run_shell", {"command": "echo first > changed"})


def make_large(top: Path) -> None:
    work = top / "work"
    fill(work, FILES)
    (work / ".gitignore").write_text("/data\n")
    (work / "data").mkdir()
    for number, size in enumerate(IGNORED_FILES_MIB):
        # No two files are alike, or a store that keeps each content once would have little to do.
        (work / f"data/{number}.bin").write_bytes(os.urandom(MIB) * size)
    # Automatic packing would go on in the background, during the measurements.
    git = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.test", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]
    for arguments in (["add", "-A"], ["commit", "-q", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=work, env=environment(top), check=True)


def first_call_ms(top: Path, binary: str) -> float:
    """The call is the first that this workspace sees, since all earlier state is removed."""
    shutil.rmtree(top / "home")
    (top / "home").mkdir()
    (top / "work/changed").unlink(missing_ok=True)
    os.sync()
    return turn(top, [FIRST_CALL], binary=binary).steps[0].ms


def later_calls_ms(top: Path) -> dict[str, list[float]]:
    """One turn of edits and commands. Each changes one file, and the user saves another between any two."""
    (top / "work/edited").write_text("version 0\n")
    calls: list[Call] = []
    for number in range(CALLS_IN_A_TURN):
        calls.append(("edit_file", {"path": "edited", "old": f"version {number}", "new": f"version {number + 1}"}))
        calls.append(("run_shell", {"command": f"echo {number} > changed"}))
    steps = turn(top, calls, meanwhile=lambda: (top / "work/saved").write_bytes(os.urandom(8))).steps
    return {"an edit": [step.ms for step in steps[0::2]], "a command": [step.ms for step in steps[1::2]]}


def disk_mib(folder: Path) -> float:
    output = subprocess.run(["du", "-sk", folder], check=True, capture_output=True, text=True).stdout
    return int(output.split()[0]) / 1024


def workspace() -> None:
    with scratch() as empty, scratch() as large:
        make_large(large)
        released = os.environ.get("RELEASED_WEIR")
        released_ms = first_call_ms(large, released) if released else None
        first_ms = first_call_ms(large, os.environ["WEIR"])
        first_in_empty_ms = first_call_ms(empty, os.environ["WEIR"])
        os.sync()

        times: dict[tuple[Path, str], list[float]] = {}
        for _ in range(TURNS):
            for top in (empty, large):
                for name, milliseconds in later_calls_ms(top).items():
                    times.setdefault((top, name), []).extend(milliseconds)

        print(f"among {FILES} files and {sum(IGNORED_FILES_MIB)} MiB of ignored data, beside an empty workspace:")
        for name in ("an edit", "a command"):
            in_large = median(times[large, name])
            in_empty = median(times[empty, name])
            print(f"  {name}: {in_large:.2f} ms, beside {in_empty:.2f} ms, {in_large / in_empty:.2f} times (goal: at most 1.5)")
        print(f"  the first call: {first_ms:.0f} ms, beside {first_in_empty_ms:.0f} ms")
        if released_ms is not None:
            print(f"  the released binary's first call: {released_ms:.0f} ms, a ratio of {first_ms / released_ms:.3f} (goal: under 0.1)")
        print(f"  weir's state afterwards: {disk_mib(large / 'home'):.1f} MiB, beside {disk_mib(empty / 'home'):.1f} MiB")
