"""Prices requests as a vendor would, with a simulation of its prompt cache. Nothing in the cache expires."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from hosted import Usage
from scripted import Json

BYTES_PER_TOKEN = 4
MIN_CACHED_TOKENS = 1024
MARKS = ("cache_control", "prompt_cache_breakpoint")


@dataclass(frozen=True)
class Block:
    """The smallest part of a request at whose end the cache can hold an entry."""

    digest: bytes
    tokens: int
    is_marked: bool


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens."""

    uncached: float
    read: float
    written: float
    output: float


@dataclass(frozen=True)
class Vendor:
    provider: str
    model: str
    protocol: str
    blocks: Callable[[Json], Iterator[Block]]
    marks_the_end: Callable[[Json], bool]
    """Whether the request's last block is a breakpoint even without a mark of its own."""
    lookback: int | None
    """How many blocks, up to and including a breakpoint, are searched for an entry."""
    prices: Callable[[int], Prices]
    """The prices for a request of so many input tokens."""


def count_tokens(text: str) -> int:
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def without_marks(value: Any) -> Any:
    """Returns what the model is shown. A list of one text part is the same to it as the plain text."""
    if isinstance(value, dict):
        return {key: without_marks(inner) for key, inner in value.items() if key not in MARKS}
    if isinstance(value, list):
        parts = [without_marks(part) for part in value]
        if len(parts) == 1 and isinstance(parts[0], dict) and parts[0].get("type") in ("text", "input_text"):
            return parts[0]["text"]
        return parts
    return value


def has_mark(value: Any) -> bool:
    if isinstance(value, dict):
        return any(value.get(mark) for mark in MARKS) or has_mark(list(value.values()))
    return isinstance(value, list) and any(map(has_mark, value))


def as_text(value: Any) -> str:
    """Returns the keys and values without JSON's escapes, which the model does not see."""
    if isinstance(value, dict):
        return " ".join(f"{key} {as_text(inner)}" for key, inner in sorted(value.items()))
    return " ".join(map(as_text, value)) if isinstance(value, list) else str(value)


def block(content: Any) -> Block:
    text = as_text(without_marks(content))
    return Block(hashlib.sha256(text.encode()).digest(), count_tokens(text), has_mark(content))


def loaded_tools(request: Json) -> list[Json]:
    return [tool for tool in request.get("tools", []) if not tool.get("defer_loading")]


def anthropic_blocks(request: Json) -> Iterator[Block]:
    yield from map(block, loaded_tools(request))
    for content in [request.get("system", []), *(message["content"] for message in request["messages"])]:
        yield from map(block, [{"type": "text", "text": content}] if isinstance(content, str) else content)


def responses_blocks(request: Json) -> Iterator[Block]:
    yield from map(block, [*loaded_tools(request), request.get("instructions", "")])
    for item in request["input"]:
        yield block({key: value for key, value in item.items() if key not in ("id", "status")})


CLAUDE = Vendor(
    provider="anthropic",
    model="claude-sonnet-5-6",
    protocol="anthropic",
    blocks=anthropic_blocks,
    marks_the_end=lambda request: "cache_control" in request,
    lookback=20,
    prices=lambda _: Prices(2, 0.1, 2.5, 10),
)
GPT = Vendor(
    provider="openai",
    model="gpt-6.2-sol",
    protocol="openai_responses",
    blocks=responses_blocks,
    marks_the_end=lambda request: request.get("prompt_cache_options", {}).get("mode") != "explicit",
    lookback=None,
    prices=lambda tokens: Prices(2, 0.1, 2.5, 10) if tokens <= 272_000 else Prices(4, 0.2, 5, 15),
)


@dataclass
class Bill:
    """The requests of one account. A block that is not read from the cache is `sent again` if an earlier request had it."""

    vendor: Vendor
    dollars: dict[str, float] = field(default_factory=lambda: dict.fromkeys(["first sent", "cache reads", "sent again", "output"], 0.0))
    largest_request_tokens: int = 0
    cached_prefixes: set[bytes] = field(default_factory=set)
    seen_blocks: set[bytes] = field(default_factory=set)

    @property
    def total(self) -> float:
        return sum(self.dollars.values())

    def charge(self, request: Json, output_tokens: int) -> Usage:
        blocks = list(self.vendor.blocks(request))
        read_up_to, written_up_to = self.use_cache(blocks, self.vendor.marks_the_end(request))
        tokens = [one.tokens for one in blocks]
        usage = Usage(sum(tokens[written_up_to:]), sum(tokens[:read_up_to]), sum(tokens[read_up_to:written_up_to]), output_tokens)
        prices = self.vendor.prices(usage.input)
        self.dollars["cache reads"] += usage.read * prices.read / 1e6
        self.dollars["output"] += usage.output * prices.output / 1e6
        for index, one in enumerate(blocks[read_up_to:], read_up_to):
            price = prices.written if index < written_up_to else prices.uncached
            self.dollars["sent again" if one.digest in self.seen_blocks else "first sent"] += one.tokens * price / 1e6
            self.seen_blocks.add(one.digest)
        self.largest_request_tokens = max(self.largest_request_tokens, usage.input)
        return usage

    def use_cache(self, blocks: list[Block], is_end_marked: bool) -> tuple[int, int]:
        """Returns how many blocks the cache had, and how many it has now. Entries are written only at breakpoints."""
        prefixes = list(accumulate(blocks, lambda before, one: hashlib.sha256(before + one.digest).digest(), initial=b""))
        sizes = list(accumulate((one.tokens for one in blocks), initial=0))
        marked = [length for length, one in enumerate(blocks, 1) if one.is_marked or (is_end_marked and length == len(blocks))]
        breakpoints = [length for length in marked if sizes[length] >= MIN_CACHED_TOKENS]
        lookback = self.vendor.lookback or len(blocks)
        searched = [length for end in breakpoints for length in range(end, max(end - lookback, 0), -1)]
        found = max((length for length in searched if prefixes[length] in self.cached_prefixes), default=0)
        self.cached_prefixes.update(prefixes[length] for length in breakpoints)
        return found, max(breakpoints, default=0)
