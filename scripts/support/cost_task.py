"""A task of 300 steps with results of 8 kB, and a model that works through it with any agent and keeps the bill."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hosted import Reply, endpoint, stream
from peers import Request, Verdict
from prompt_cache import Bill, count_tokens
from scripted import Json

STEPS = 300
RESULT_BYTES = 8000
PROMPT = "Find out why the invoice totals are off by a cent. Read the modules one by one, and run their tests."
ANSWER = "The totals are rounded twice."
NOUNS = ["account", "balance", "batch", "customer", "discount", "entry", "invoice", "ledger", "order", "payment", "rate", "refund"]
VERBS = ["apply", "check", "collect", "convert", "load", "merge", "post", "round", "settle", "split"]
FINDINGS = "".join(f"- {verb}_{noun} rounds correctly, and its tests pass.\n" for verb in VERBS for noun in NOUNS)
SUMMARY = f"<summary>\nThe goal is to find the lost cent in the invoice totals.\n{FINDINGS}</summary>"
"""About 1,600 tokens, which an agent gets whenever it asks for a summary. Some ask again if the tags are missing."""


def is_a_read(step: int) -> bool:
    """Three steps in five read a source file, and the others run tests."""
    return step % 5 in (0, 1, 3)


def last_line(step: int) -> str:
    return f"# end of part {step:03}"


def source_code(chance: random.Random) -> Iterator[str]:
    while True:
        first, second, third = chance.sample(NOUNS, 3)
        yield (
            f"def {chance.choice(VERBS)}_{first}_{chance.randrange(1000)}({first}, {second}, places={chance.randrange(5)}):\n"
            f'    """Returns the {third} of the {first}, less its {second}."""\n'
            f"    if {first}.{third} is None:\n"
            f'        raise ValueError("the {first} has no {third}")\n'
            f"    {third} = {chance.choice(VERBS)}_{third}({first}.{third}, {second}.amount * {chance.randrange(100)})\n"
            f"    return round({third}, places)\n\n\n"
        )


def output_of_tests(chance: random.Random) -> Iterator[str]:
    while True:
        first, second = chance.sample(NOUNS, 2)
        yield f"tests/test_{first}.py::test_{chance.choice(VERBS)}_{second}[{chance.randrange(1000)}] PASSED in {chance.random():.3f}s\n"


def fill(work: Path) -> None:
    """Writes the project. It is the same each time, and no two results are alike."""
    for folder in ("billing", "logs"):
        (work / folder).mkdir(exist_ok=True)
    (work / "test.sh").write_text('cat "logs/$1.txt"\n')
    for step in range(STEPS):
        pieces = (source_code if is_a_read(step) else output_of_tests)(random.Random(step))
        text = ""
        while len(text) < RESULT_BYTES:
            text += next(pieces)
        path = work / (f"billing/part_{step}.py" if is_a_read(step) else f"logs/{step}.txt")
        path.write_text(f"{text[: RESULT_BYTES - len(last_line(step)) - 2]}\n{last_line(step)}\n")


@dataclass
class TaskModel:
    """The two functions give the agent's own calls for reading a file and for running a command."""

    bill: Bill
    read: Callable[[str], tuple[str, Json | str]]
    shell: Callable[[str], tuple[str, Json | str]]
    asks_for_summary: Callable[[Json], bool] = lambda request: not request.get("tools")
    step: int = 0
    summaries: int = 0
    has_seen_result: bool = True
    is_finished: bool = False

    def answer(self, request: Request) -> Verdict:
        if endpoint(request.path) not in ("messages", "responses"):
            return 404, ""
        body = json.loads(request.body)
        # An agent may show a result only to the model that writes its summary.
        self.has_seen_result |= last_line(self.step - 1).encode() in request.body
        if self.asks_for_summary(body):
            self.summaries += 1
            reply = Reply(SUMMARY)
        elif not self.has_seen_result:
            return 400, {"error": {"message": f"the result of step {self.step} did not reach the model"}}
        else:
            reply = self.next_step()
        usage = self.bill.charge(body, count_tokens(reply.text + (json.dumps(reply.call) if reply.call else "")))
        return 200, stream(request.path, body["model"], reply, usage)

    def next_step(self) -> Reply:
        step = self.step
        if step == STEPS:
            self.is_finished = True
            return Reply(ANSWER)
        self.step += 1
        self.has_seen_result = False
        remark = f"Nothing so far explains the lost cent, since each amount is rounded only once. I will look at part {step} next."
        return Reply(remark, self.read(f"billing/part_{step}.py") if is_a_read(step) else self.shell(f"sh test.sh {step}"))

    def report(self) -> str:
        parts = ", ".join(f"{name} {dollars:.2f}" for name, dollars in self.bill.dollars.items())
        return f"${self.bill.total:.2f} ({parts}); {self.summaries} summaries, at most {self.bill.largest_request_tokens:,} tokens"
