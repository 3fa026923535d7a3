"""A real LiteLLM proxy between weir and a scripted model, in each protocol that the proxy serves."""

from __future__ import annotations

import contextlib
import json
import tempfile
from pathlib import Path

from hosted import Reply, Usage, stream
from peers import PACKAGES, Gateway, Request, Verdict, listening
from scripted import Json, Scratch

PORT = 3301
KEY = "sk-scripted-proxy-key-0123456789abcdef"
CLAUDE, GPT = "claude-sonnet-5-6", "gpt-6.2-sol"
NOTE = "the note says 42"


def read_the_note(request: Request) -> Verdict:
    """Answers only once the result of its call has come back."""
    if request.method == "GET":
        return 404, ""
    if NOTE.encode() in request.body:
        reply = Reply("It is 42.")
    else:
        reply = Reply("I will read it.", ("read_file", {"path": "note.txt"}), reasoning="The note should tell.")
    return 200, stream(request.path, json.loads(request.body)["model"], reply, Usage())


class LiteLlm(Scratch):
    @classmethod
    def setUpClass(cls) -> None:
        servers = contextlib.ExitStack()
        cls.addClassCleanup(servers.close)
        cls.vendor = servers.enter_context(Gateway(read_the_note))
        home = servers.enter_context(tempfile.TemporaryDirectory())
        models = [
            {"model_name": name, "litellm_params": {"model": f"{provider}/{name}", "api_base": url, "api_key": "scripted-key"}}
            for provider, name, url in [("anthropic", CLAUDE, cls.vendor.url), ("openai", GPT, f"{cls.vendor.url}/v1")]
        ]
        config = Path(home, "litellm.yaml")
        config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": KEY}}))
        command = [str(PACKAGES / "litellm/bin/litellm"), "--config", str(config), "--host", "127.0.0.1", "--port", str(PORT)]
        offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
        servers.enter_context(listening(command, PORT, HOME=home, **offline))

    def complete_a_call(self, protocol: str, model: str) -> Json:
        """Returns the last request that reached the vendor."""
        (self.scratch / "work/note.txt").write_text(NOTE)
        self.vendor.requests.clear()
        with Gateway(lambda _: PORT) as front:
            provider = {"url": f"{front.url}/v1", "protocol": protocol, "api_key": KEY}
            (self.scratch / "config.yaml").write_text(json.dumps({"model": f"proxy/{model}", "providers": {"proxy": provider}}))
            done = self.command("-p", "--json", "--max-steps", "3", "go")
        report = json.loads(done.stdout)
        outcomes = [call["outcome"] for call in report["calls"]]
        self.assertEqual((done.returncode, outcomes, report["answer"]), (0, ["ok"], "It is 42."), done.stderr)
        # A third request would mean that the proxy rejected one, and that weir adapted to it.
        self.assertEqual([request.method for request in front.requests].count("POST"), 2, done.stderr)
        return json.loads(self.vendor.requests[-1].body)

    def assert_is_marked_for_the_cache(self, request: Json) -> None:
        """A mark at the end of the conversation covers everything before it."""
        self.assertTrue("cache_control" in request or "cache_control" in json.dumps(request["messages"][-1]), request["messages"])

    def test_claude_through_messages(self) -> None:
        self.assert_is_marked_for_the_cache(self.complete_a_call("anthropic", CLAUDE))

    def test_claude_through_chat_completions(self) -> None:
        self.assert_is_marked_for_the_cache(self.complete_a_call("openai_chat", CLAUDE))

    def test_claude_through_responses(self) -> None:
        self.assert_is_marked_for_the_cache(self.complete_a_call("openai_responses", CLAUDE))

    def test_gpt_through_messages(self) -> None:
        self.complete_a_call("anthropic", GPT)

    def test_gpt_through_chat_completions(self) -> None:
        self.complete_a_call("openai_chat", GPT)

    def test_gpt_through_responses(self) -> None:
        self.complete_a_call("openai_responses", GPT)
