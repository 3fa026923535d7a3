"""What checkpoints add to a command. Usage: bench_checkpoints.py WEIR [FILES]"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from scripted import Call, Scratch

FILES_IN_A_FOLDER = 20
COMMANDS = 21


class Edited(Scratch):
    def meanwhile(self) -> None:
        """The user saves a file between any two commands."""
        (self.scratch / "work/0/0/0/0/saved").write_text(str(time.time()))


def call_times(files: int) -> list[float]:
    """The milliseconds of each of some commands that change one file among `files`."""
    bench = Edited()
    bench.setUp()
    try:
        work = bench.scratch / "work"
        subprocess.run(["git", "init", "-q", work], check=True)
        (work / "0/0/0/0").mkdir(parents=True)
        for number in range(files):
            folder = work / Path(*f"{number // FILES_IN_A_FOLDER:04}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.txt").write_text(f"line {number}\n" * 100)
        os.sync()
        time.sleep(1)
        calls: list[Call] = [("run_shell", {"command": f"echo {n} > changed"}) for n in range(COMMANDS)]
        run = bench.weir({}, calls, "--auto-approve", "side_effecting")
        if run.outcomes != ["ok"] * COMMANDS:
            sys.exit(run.stderr)
        return [(after - before) * 1000 for before, after in zip(run.asked_at, run.asked_at[1:])]
    finally:
        bench.doCleanups()


def main() -> None:
    os.environ["WEIR"] = os.path.abspath(sys.argv[1])
    for files in (0, int(sys.argv[2]) if sys.argv[2:] else 100_000):
        first, *warm = call_times(files)
        print(f"{files} files: first {first:.0f} ms, then median {statistics.median(warm):.1f}, most {max(warm):.1f}")


if __name__ == "__main__":
    main()
