"""Prints weir's table of models, given pi-ai's npm archive and LiteLLM's wheel.

pi's catalogue is the fresher one, and says which efforts a model takes. LiteLLM's adds the dates of
retirement, the full context windows, and the older models.
"""

import json
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Entry = dict[str, Any]

# weir's presets, and what pi calls them. LiteLLM uses weir's names.
PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "gemini": "google",
    "deepseek": "deepseek",
    "groq": "groq",
    "mistral": "mistral",
    "openrouter": "openrouter",
}
EFFORTS = ["none", "low", "medium", "high", "xhigh", "max"]
NOT_FOR_CODING = re.compile(r"audio|realtime|search|voxtral|robotics|healthcare|-law|image|tts|live|^ft:|gpt-3|safeguard")
DATED = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d)$")


@dataclass
class Model:
    window: int
    output: int
    prices: list[float]
    efforts: list[str] | None = None
    retires: str = "-"
    step: list[float] = field(default_factory=list)

    def row(self, name: str) -> str:
        efforts = "?" if self.efforts is None else ",".join(self.efforts) or "-"
        numbers = [f"{round(number, 6):g}" for number in self.prices + self.step]
        return " ".join([name, str(self.window), str(self.output), efforts, self.retires, *numbers])


def prices(uncached: float, cached: float | None, written: float | None, output: float) -> list[float]:
    """A vendor that names no price for its cache charges the usual one."""
    return [uncached, cached or uncached, written or uncached, output]


def litellm_prices(entry: Entry, suffix: str) -> list[float]:
    keys = ["input_cost_per_token", "cache_read_input_token_cost", "cache_creation_input_token_cost", "output_cost_per_token"]
    return prices(*[entry.get(key + suffix, 0) * 1e6 for key in keys])


def from_litellm(wheel: Path) -> Iterator[tuple[str, Model]]:
    with zipfile.ZipFile(wheel) as archive:
        table: dict[str, Entry] = json.loads(archive.read("litellm/model_prices_and_context_window_backup.json"))
    for key, entry in table.items():
        provider = entry.get("litellm_provider", "")
        is_complete = all(name in entry for name in ["max_input_tokens", "max_output_tokens", "input_cost_per_token"])
        is_for_chat = entry.get("supports_function_calling") and entry["mode"] in ["chat", "responses"]
        if provider == "openrouter" or not (provider in PROVIDERS and is_complete and is_for_chat):
            continue
        model = Model(entry["max_input_tokens"], entry["max_output_tokens"], litellm_prices(entry, ""))
        model.retires = entry.get("deprecation_date", "-")
        for name in entry:
            if step := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", name):
                model.step = [int(step[2]) * 1000, *litellm_prices(entry, step[1])]
        yield f"{provider}/{key.removeprefix(provider + '/')}", model


def pi_entries(node: Entry) -> Iterator[Entry]:
    """pi groups a provider's models by their API."""
    if node.get("type") == "chat":
        yield node
    elif "id" not in node:
        for child in node.values():
            yield from pi_entries(child)


def pi_efforts(entry: Entry) -> list[str]:
    """A level that is not named is available up to `high`. One that is null is not."""
    levels = entry.get("thinkingLevelMap", {})
    if not entry["reasoning"]:
        return []
    return [effort for effort in EFFORTS if levels.get(effort.replace("none", "off"), effort not in ["xhigh", "max"])]


def pi_prices(cost: Entry) -> list[float]:
    return prices(cost["input"], cost["cacheRead"], cost["cacheWrite"], cost["output"])


def from_pi(package: Path) -> Iterator[tuple[str, Model]]:
    with tarfile.open(package) as archive:
        for provider, file_name in PROVIDERS.items():
            file = archive.extractfile(f"package/dist/providers/data/{file_name}.json")
            assert file is not None
            for entry in pi_entries(json.load(file)):
                # OpenRouter's other models are found under their vendors' names.
                if provider == "openrouter" and entry["id"] != "openrouter/auto":
                    continue
                model = Model(entry["contextWindow"], entry["maxTokens"], pi_prices(entry["cost"]), pi_efforts(entry))
                for tier in entry["cost"].get("tiers", [])[:1]:
                    model.step = [tier["inputTokensAbove"], *pi_prices(tier)]
                yield f"{provider}/{entry['id']}", model


def main(package: Path, wheel: Path) -> None:
    models = dict(from_litellm(wheel))
    for name, model in from_pi(package):
        if older := models.get(name):
            # pi gives a model's price step as its window, and counts the output in some windows.
            model.window, model.retires, model.step = older.window, older.retires, model.step or older.step
        models[name] = model
    pi_version, litellm_version = package.stem.rpartition("-")[2], wheel.name.split("-")[1]
    print(f"# Written by scripts/models from the tables of pi-ai {pi_version} and LiteLLM {litellm_version} (both MIT licence).")
    print("# Prices are US dollars for a million tokens. The second four hold for requests of more than `step` tokens.")
    print("# The efforts are - for a model that does not reason, and ? where they are not known.")
    print("# model window output efforts retires input cached cache_write output [step input cached cache_write output]")
    for name, model in sorted(models.items()):
        is_a_snapshot = DATED.sub("", name) != name and DATED.sub("", name) in models
        if not is_a_snapshot and not NOT_FOR_CODING.search(name.partition("/")[2]):
            print(model.row(name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
