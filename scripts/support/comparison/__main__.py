"""Compares the chosen commands, and prints a verdict for each and the counts."""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from . import controls, services, sides, tree
from .case import Case, Group
from .groups import GROUPS
from .home import Home
from .verdict import Verdict, differences, judge, tree_diff

ALL_GROUPS = [*GROUPS, controls.GROUP]

# Any other system is a list of traits for `test-server launch`, which refuses the calls that such a system refuses.
THIS_SYSTEM = "here"
USUAL_SYSTEMS = [THIS_SYSTEM, "docker"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/interop compare", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a group such as git, or a command such as git/commit")
    parser.add_argument("--list", action="store_true", help="list the commands, and run none")
    parser.add_argument("--verbose", action="store_true", help="show the differences and weir's remarks for commands that pass too")
    parser.add_argument(
        "--system",
        action="append",
        choices=[*USUAL_SYSTEMS, "ubuntu"],
        help="run weir as it runs here, or as in Docker or on stock Ubuntu, with no namespaces; by default the first two",
    )
    parser.add_argument("--plain-twice", action="store_true", help="compare two plain runs, to find what varies without weir")
    arguments = parser.parse_args()
    known = {name for group in ALL_GROUPS for case in group.cases for name in (group.name, f"{group.name}/{case.name}")}
    for name in set(arguments.names) - known:
        parser.error(f"no group or command is named {name}; see --list")
    return arguments


def words_that_start_weir(scratch: Path, system: str) -> list[str]:
    launcher = [] if system == THIS_SYSTEM else [str(scratch / "test-server"), "launch", system]
    return [*launcher, str(scratch / "weir")]


def expected_on(system: str, case: Case) -> Case:
    if system != THIS_SYSTEM and case.withheld_without_namespaces:
        return replace(case, withheld=case.withheld_without_namespaces)
    return case


def problem_with(home: Home, group: Group, case: Case, plain: sides.Result, confined: sides.Result) -> str | None:
    """Says why this command fails the suite, if it does."""
    if plain.code != case.code:
        return f"the plain shell should exit with {case.code}, but gave {plain.code}:\n{plain.output}"
    expected = Verdict.NAMED if case.withheld else Verdict.SAME
    if group is controls.GROUP:
        expected = Verdict.SILENT
        if list(differences(plain, confined)) != [controls.ASPECTS[case.name]]:
            return f"only its {controls.ASPECTS[case.name]} should differ"
    if judge(case, plain, confined) is not expected:
        return f"it should be: {expected.value}"
    if case.changes_nothing:
        home.restore(group)
        if changes := tree_diff(tree.describe(home, group), confined.tree):
            return "\n".join(["it should have changed nothing inside weir:", *changes])
    return None


def explain(case: Case, plain: sides.Result, confined: sides.Result, problem: str | None) -> None:
    lines = [f"$ {case.command}", *([problem] if problem else [])]
    for aspect, diff in differences(plain, confined).items():
        lines += [f"{aspect} (- plain, + weir):", *(f"  {line}" for line in diff)]
    lines.append(f"weir said: {confined.remarks or 'nothing'}")
    if confined.asked:
        lines += ["weir asked:", textwrap.indent(confined.stderr.rstrip(), "  ")]
    print(textwrap.indent("\n".join(lines), "    "), flush=True)


def main() -> int:
    arguments = parse_arguments()
    chosen = [
        (group, case)
        for group in (GROUPS if arguments.plain_twice else ALL_GROUPS)
        for case in group.cases
        if not arguments.names or {group.name, f"{group.name}/{case.name}"} & set(arguments.names)
    ]
    if arguments.list:
        for group, case in chosen:
            print(f"{group.name}/{case.name}: {case.command}")
        return 0

    began = time.monotonic()
    scratch = Path(os.environ["SCRATCH"])
    systems = [THIS_SYSTEM] if arguments.plain_twice else arguments.system or USUAL_SYSTEMS
    home = Home(scratch)
    counts: dict[str, Counter[Verdict]] = {system: Counter() for system in systems}
    failed = []
    with services.running(home):
        # Every group is set up, so that a command finds the same home when it is run alone.
        for group in ALL_GROUPS:
            home.set_up(group)
        home.save()
        print(f"Set up the home in {time.monotonic() - began:.0f} s.", flush=True)
        for group, usual_case in chosen:
            plain = sides.in_plain_shell(home, group, usual_case)
            for system in systems:
                if usual_case.needs_namespaces and system != THIS_SYSTEM:
                    continue
                case = expected_on(system, usual_case)
                name = f"{group.name}/{case.name} ({system})"
                started = time.monotonic()
                if arguments.plain_twice:
                    case = replace(case, withheld=None, changes_nothing=False)
                    confined = sides.in_plain_shell(home, group, case)
                else:
                    confined = sides.in_weir(home, group, case, words_that_start_weir(scratch, system), scratch / "config.yaml")
                verdict = judge(case, plain, confined)
                problem = problem_with(home, group, case, plain, confined)
                print(f"{'FAIL' if problem else 'ok':5}{name:46}{verdict.value:20}{time.monotonic() - started:4.1f} s", flush=True)
                if problem or arguments.verbose:
                    explain(case, plain, confined, problem)
                if problem:
                    failed.append(name)
                if group is not controls.GROUP:
                    counts[system][verdict] += 1

    print(f"\nDone in {time.monotonic() - began:.0f} s. Not counting controls:")
    for system, verdicts in counts.items():
        totals = ", ".join(f"{verdicts[verdict]} {verdict.value}" for verdict in Verdict)
        print(f"{verdicts.total()} commands ({system}): {totals}.")
    if failed:
        print(f"Failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
