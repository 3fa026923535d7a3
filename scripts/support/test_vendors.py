"""The requests of each hosted protocol, checked against the request types of the vendor's own SDK."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field
from typing import get_args

from anthropic.types import AnthropicBetaParam
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from groq.types.chat.completion_create_params import CompletionCreateParams as GroqRequest
from hosted import Reply, Usage, stream
from mistralai.client.models import ChatCompletionStreamRequestTypedDict
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from peers import Gateway, Request
from scripted import Json, Scratch
from sdk_types import problems

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
THOUGHT = "The file should tell."
EFFORTS = [None, "none", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class Api:
    model: str
    request_type: type
    settings: Json = field(default_factory=dict)
    reasoning_field: str | None = "reasoning"
    """Where a Chat Completions server streams the reasoning, or `None` if it keeps it to itself."""


ANTHROPIC = Api("anthropic/claude-sonnet-5-6", MessageCreateParamsStreaming)
RESPONSES = Api("openai/gpt-6.2-sol", ResponseCreateParamsStreaming)
CHAT = Api("openai/gpt-6.2-sol", CompletionCreateParamsStreaming, {"protocol": "openai_chat"}, reasoning_field=None)
MISTRAL = Api("mistral/mistral-large-latest", ChatCompletionStreamRequestTypedDict, reasoning_field="content")
GROQ = Api("groq/openai/gpt-oss-120b", GroqRequest)


class Vendors(Scratch):
    def converse(self, api: Api, paths: list[str], effort: str | None = None) -> list[Request]:
        """Has the model read these files. It then runs out of steps, so that the last request forbids calls."""
        (self.scratch / "work/note.txt").write_text("a note\n")
        (self.scratch / "work/pixel.png").write_bytes(base64.b64decode(PIXEL))
        reasoning = {"reasoning": THOUGHT, "reasoning_field": api.reasoning_field} if api.reasoning_field else {}
        replies = iter([Reply("I will read it.", ("read_file", {"path": path}), **reasoning) for path in paths])

        def answer(request: Request):
            if request.method == "GET":
                return 404, ""
            return 200, stream(request.path, api.model, next(replies, Reply("done")), Usage())

        with Gateway(answer) as server:
            url, provider = f"{server.url}/v1", api.model.partition("/")[0]
            # Only these two presets take their address from the environment. weir knows the others by name.
            settings = api.settings if provider in ("anthropic", "openai") else api.settings | {"url": url}
            config = {"model": api.model, "providers": {provider: settings} if settings else {}}
            (self.scratch / "config.yaml").write_text(json.dumps(config))
            env = {f"{provider.upper()}_BASE_URL": url, f"{provider.upper()}_API_KEY": "scripted-key", "HTTPS_PROXY": server.url}
            done = self.command("-p", "--max-steps", str(len(paths)), *(["--effort", effort] if effort else []), "go", **env)
        requests = [request for request in server.requests if request.method == "POST"]
        self.assertEqual(len(requests), len(paths) + 1, done.stderr)
        return requests

    def assert_valid(self, api: Api, requests: list[Request]) -> None:
        found = {one for request in requests for one in problems(json.loads(request.body), api.request_type)}
        self.assertEqual(sorted(found), [])

    def check(self, api: Api) -> None:
        requests = []
        for effort in EFFORTS:
            requests += self.converse(api, ["note.txt", "pixel.png", "missing.txt"], effort)
            for part in ["a note", PIXEL, "tool_choice", *([THOUGHT] if api.reasoning_field else [])]:
                self.assertIn(part, requests[-1].body.decode())
        self.assert_valid(api, requests)

    def test_anthropic(self) -> None:
        self.check(ANTHROPIC)

    def test_openai_responses(self) -> None:
        self.check(RESPONSES)

    def test_openai_chat(self) -> None:
        self.check(CHAT)

    def test_mistral(self) -> None:
        self.check(MISTRAL)

    def test_groq(self) -> None:
        self.check(GROQ)

    def test_requests_with_dropped_results(self) -> None:
        paths = [f"long{number}.txt" for number in range(24)]
        for path in paths:
            (self.scratch / "work" / path).write_text(f"a line of {path}, which is long enough to be dropped\n" * 500)
        for api in (ANTHROPIC, RESPONSES):
            last = self.converse(api, paths)[-1]
            self.assertNotIn(f"a line of {paths[0]}", last.body.decode())
            self.assert_valid(api, [last])

    def test_anthropic_knows_each_beta_that_weir_asks_for(self) -> None:
        _any_text, named = get_args(AnthropicBetaParam)
        asked = self.converse(ANTHROPIC, ["note.txt"])[0].headers["anthropic-beta"].split(",")
        self.assertEqual(set(asked) - set(get_args(named)), set())

    def test_a_wrong_request_is_noticed(self) -> None:
        for api in (ANTHROPIC, RESPONSES, CHAT, MISTRAL, GROQ):
            body = self.converse(api, ["note.txt", "pixel.png"], "low")[-1].body.decode()
            before = problems(json.loads(body), api.request_type)
            for right, wrong in [
                ('"stream":true', '"stream":true,"unknown":1'),
                ('"stream":true', '"stream":"yes"'),
                ('"low"', '"least"'),
                ('"name":"read_file",', ""),
                ('"role":"user"', '"role":"human"'),
                ('"type":"image', '"unknown":1,"type":"image') if api is not RESPONSES else ('"detail"', '"details"'),
            ]:
                with self.subTest(model=api.model, right=right, wrong=wrong):
                    after = problems(json.loads(body.replace(right, wrong)), api.request_type)
                    self.assertGreater(len(after), len(before))
