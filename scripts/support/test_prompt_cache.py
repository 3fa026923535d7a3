"""The simulated cache and prices on which `scripts/bench cost` rests."""

from __future__ import annotations

import unittest

from prompt_cache import CLAUDE, GPT, Bill
from scripted import Json

MARK = {"cache_control": {"type": "ephemeral"}}


def claude_request(blocks: int, **parameters: Json) -> Json:
    return {"messages": [{"content": f"{number} " + "x" * 8000} for number in range(blocks)], **parameters}


def gpt_request(*texts: str) -> Json:
    return {"input": [{"role": "user", "content": text * 8000} for text in texts]}


class PromptCache(unittest.TestCase):
    def test_claude_caches_nothing_without_a_mark(self) -> None:
        bill = Bill(CLAUDE)
        bill.charge(claude_request(2), 0)
        again = bill.charge(claude_request(2), 0)
        self.assertEqual(again.uncached, again.input)

    def test_claude_searches_twenty_blocks_for_an_entry(self) -> None:
        for added, is_found in [(19, True), (20, False)]:
            bill = Bill(CLAUDE)
            first = bill.charge(claude_request(1, **MARK), 0)
            self.assertEqual(bill.charge(claude_request(1 + added, **MARK), 0).read, first.written if is_found else 0)

    def test_a_shared_start_is_read_only_up_to_an_earlier_breakpoint(self) -> None:
        bill = Bill(GPT)
        first = bill.charge(gpt_request("a"), 0)
        bill.charge(gpt_request("a", "b", "c"), 0)
        self.assertEqual(bill.charge(gpt_request("a", "b", "d"), 0).read, first.written)
        self.assertGreater(bill.dollars["sent again"], 0)

    def test_gpt_charges_double_above_its_price_step(self) -> None:
        for text, price in [("x" * 135, 2.5), ("x" * 137, 5)]:
            bill = Bill(GPT)
            usage = bill.charge(gpt_request(text), 0)
            self.assertAlmostEqual(bill.total, usage.input * price / 1e6)
