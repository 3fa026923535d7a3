"""What weir adds to a command: the same commands inside it and bare, by turns, in one workspace and environment."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from bench_scanner import dependency_files
from bench_tree import fill
from scripted import Call
from timed import environment, scratch, turn

FILES = 30_000
RUNS = 3


@dataclass
class Comparison:
    name: str
    command: str
    access: str = "write"
    bare_ms: list[float] = field(default_factory=list)
    call_ms: list[float] = field(default_factory=list)
    turn_ms: list[float] = field(default_factory=list)
    """From weir's start to its exit, which shows any work that it puts off until after the call."""

    def run_bare(self, top: Path) -> None:
        os.sync()
        started = time.monotonic()
        done = subprocess.run(
            ["bash", "-c", self.command],
            cwd=top / "work",
            env=variables(top),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        self.bare_ms.append((time.monotonic() - started) * 1000)
        if done.returncode != 0:
            sys.exit((done.stdout + done.stderr)[-2000:])

    def run_inside(self, top: Path) -> None:
        """Each call has a turn of its own, so that what it removes is never something that its turn made."""
        os.sync()
        call: Call = ("run_shell", {"command": self.command, "access": self.access})
        tier = "destructive" if self.access == "git" else "side_effecting"
        seen = turn(top, [call], variables=variables(top), auto_approve=tier)
        self.call_ms.append(seen.steps[0].ms)
        self.turn_ms.append(seen.wall_ms)

    def report(self, goal: float) -> None:
        inside = median(self.call_ms)
        bare = median(self.bare_ms)
        print(
            f"{self.name}: {inside:.0f} ms, bare {bare:.0f} ms, {inside / bare:.2f} times (goal: at most {goal});",
            f"the whole turn {median(self.turn_ms):.0f} ms",
        )


def variables(top: Path) -> dict[str, str]:
    """The scratch home, with this machine's toolchains."""
    folders = [str(Path(sys.executable).resolve().parent)]
    for program in ("cargo", "node", "rg"):
        if found := shutil.which(program):
            folders.append(str(Path(found).parent))
    path = os.pathsep.join(dict.fromkeys([*folders, *os.defpath.split(os.pathsep)]))
    return environment(top) | {"PATH": path, "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))}


def by_turns(top: Path, comparisons: list[Comparison], reset: Callable[[], None]) -> None:
    """Runs all of the commands on one side and then on the other. The sides take turns at going first."""
    sides = [Comparison.run_bare, Comparison.run_inside]
    for _ in range(RUNS):
        for run in sides:
            reset()
            for comparison in comparisons:
                run(comparison, top)
        sides.reverse()


def fill_with_sources(tree: Path, files: int) -> None:
    """The sources of weir's dependencies, as many times over as it takes."""
    sources = sorted(dependency_files())
    common = Path(os.path.commonpath(sources))
    for number in range(files):
        copy, index = divmod(number, len(sources))
        path = tree / str(copy) / sources[index].relative_to(common)
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sources[index], path)


def broker() -> None:
    """Commands that do next to nothing but open, make and remove files. The smaller the files, the more they lose."""
    compare_file_work("real sources", fill_with_sources)
    compare_file_work("files of 1 kB", fill)


def compare_file_work(kind: str, make_tree: Callable[[Path, int], None]) -> None:
    comparisons = [
        Comparison("tar x", "tar xf tree.tar"),
        Comparison("ripgrep", "rg --no-config --line-number 'item_7777|fn poll_ready' tree"),
        Comparison("git add -A", "git add -A", access="git"),
        Comparison("rm -rf", "rm -rf tree"),
    ]
    with scratch() as top:
        work = top / "work"
        make_tree(top / "tree", FILES)
        sizes = [file.stat().st_size for file in (top / "tree").rglob("*") if file.is_file()]
        print(f"{len(sizes):,} {kind}: {sum(sizes) / 1e6:.0f} MB, with a median of {median(sizes) / 1000:.1f} kB")
        subprocess.run(["tar", "cf", work / "tree.tar", "-C", top, "tree"], check=True)
        (work / ".gitignore").write_text("/tree.tar\n")

        def empty_the_repository() -> None:
            shutil.rmtree(work / ".git")
            subprocess.run(["git", "init", "-q", work], env=environment(top), check=True)

        by_turns(top, comparisons, empty_the_repository)
    for comparison in comparisons:
        comparison.report(goal=3)


def cargo_project(packages: Path, work: Path) -> Comparison:
    """A program that depends on regex and serde, built from nothing."""
    shutil.copytree(packages / "cargo", work, dirs_exist_ok=True)
    (work / ".cargo").mkdir()
    (work / ".cargo/config.toml").write_text('[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = "vendor"\n')
    return Comparison("cargo build", "cargo build --offline --quiet")


def pytest_project(packages: Path, work: Path) -> Comparison:
    """A part of NetworkX's own tests, with pytest in a virtual environment."""
    subprocess.run([Path(sys.executable).resolve(), "-m", "venv", "--without-pip", work / ".venv"], check=True)
    site_packages = next(work.glob(".venv/lib/*/site-packages"))
    shutil.copytree(packages / "python", site_packages, dirs_exist_ok=True)
    (site_packages / "networkx").rename(work / "networkx")
    return Comparison("pytest", ".venv/bin/python -m pytest -q networkx/classes networkx/algorithms/shortest_paths")


def vitest_project(packages: Path, work: Path) -> Comparison:
    """A part of Zod's own tests."""
    shutil.copytree(packages / "node", work, symlinks=True, dirs_exist_ok=True)
    shutil.copytree(work / "node_modules/zod/src/v3", work / "src")
    return Comparison("vitest", "node_modules/.bin/vitest run --reporter dot")


def compare_build(make_project: Callable[[Path, Path], Comparison]) -> None:
    with scratch() as top:
        work = top / "work"
        comparison = make_project(Path(os.environ["PACKAGES"]), work)
        (work / ".gitignore").write_text("/target\n/.venv\n/node_modules\n__pycache__\n.pytest_cache\n")

        def remove_output() -> None:
            """Otherwise later runs would write next to nothing."""
            for pattern in ("target", "networkx/**/__pycache__", ".pytest_cache", "node_modules/.vite"):
                for folder in list(work.glob(pattern)):
                    shutil.rmtree(folder)

        by_turns(top, [comparison], remove_output)
    comparison.report(goal=1.15)


def builds() -> None:
    """Real builds and test runs, from what scripts/bench has installed."""
    for make_project in (cargo_project, pytest_project, vitest_project):
        compare_build(make_project)
