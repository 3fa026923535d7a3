"""A scripted reply as a hosted model streams it, in each of the three hosted protocols."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from scripted import Json


@dataclass(frozen=True)
class Usage:
    """A request's tokens. No token is counted in two fields."""

    uncached: int = 10
    read: int = 0
    written: int = 0
    output: int = 10

    @property
    def input(self) -> int:
        return self.uncached + self.read + self.written


@dataclass(frozen=True)
class Reply:
    text: str
    call: tuple[str, Json | str] | None = None
    """A tool's name and arguments. Only Responses has tools that take plain text."""
    reasoning: str = ""
    reasoning_field: str = "reasoning"
    """Where a Chat Completions server puts the reasoning. Mistral's `content` is a list of parts."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:24])


def stream(path: str, model: str, reply: Reply, usage: Usage) -> str:
    """Returns the server-sent events that answer a request to `path`."""
    if endpoint(path) == "completions":
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chat_chunks(model, reply, usage)) + "data: [DONE]\n\n"
    events = {"messages": anthropic_events, "responses": responses_events}[endpoint(path)](model, reply, usage)
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def endpoint(path: str) -> str:
    """Returns the last part of a request's path, which tells the protocols apart."""
    return path.partition("?")[0].rpartition("/")[2]


def anthropic_events(model: str, reply: Reply, usage: Usage) -> Iterator[Json]:
    blocks: list[tuple[Json, list[Json]]] = []
    if reply.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": reply.reasoning}, {"type": "signature_delta", "signature": reply.id}]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]))
    if reply.call:
        name, arguments = reply.call
        call = {"type": "tool_use", "id": f"toolu_{reply.id}", "name": name, "input": {}}
        blocks.append((call, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))

    counts = {"input_tokens": usage.uncached, "cache_read_input_tokens": usage.read, "cache_creation_input_tokens": usage.written}
    message = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": message | {"usage": counts | {"output_tokens": 1}}}
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if reply.call else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": counts | {"output_tokens": usage.output}}
    yield {"type": "message_stop"}


def responses_items(reply: Reply) -> Iterator[Json]:
    if reply.reasoning:
        yield {"type": "reasoning", "id": f"rs_{reply.id}", "summary": [], "encrypted_content": reply.reasoning}
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    yield {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "status": "completed", "content": content}
    if reply.call:
        name, arguments = reply.call
        call = {"call_id": f"call_{reply.id}", "name": name, "status": "completed"}
        if isinstance(arguments, str):
            yield call | {"type": "custom_tool_call", "id": f"ctc_{reply.id}", "input": arguments}
        else:
            yield call | {"type": "function_call", "id": f"fc_{reply.id}", "arguments": json.dumps(arguments)}


def responses_events(model: str, reply: Reply, usage: Usage) -> Iterator[Json]:
    response = {"id": f"resp_{reply.id}", "object": "response", "created_at": 0, "model": model}
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": []}}
    items = list(responses_items(reply))
    for index, item in enumerate(items):
        place = {"item_id": item["id"], "output_index": index}
        not_yet_streamed = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | not_yet_streamed}
        if item["type"] == "message":
            yield {"type": "response.output_text.delta", "content_index": 0, "delta": reply.text} | place
        if item["type"] == "function_call":
            yield {"type": "response.function_call_arguments.delta", "delta": item["arguments"]} | place
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": usage.read, "cache_write_tokens": usage.written},
        "output_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }
    yield {"type": "response.completed", "response": response | {"status": "completed", "output": items, "usage": counts}}


def chat_chunks(model: str, reply: Reply, usage: Usage) -> Iterator[Json]:
    deltas: list[Json] = [{"role": "assistant"}]
    if reply.reasoning and reply.reasoning_field == "content":
        deltas.append({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": reply.reasoning}]}]})
    elif reply.reasoning:
        deltas.append({reply.reasoning_field: reply.reasoning})
    deltas.append({"content": reply.text})
    if reply.call:
        function = {"name": reply.call[0], "arguments": json.dumps(reply.call[1])}
        deltas.append({"tool_calls": [{"index": 0, "id": f"call_{reply.id}", "type": "function", "function": function}]})

    chunk: Json = {"id": f"chatcmpl-{reply.id}", "object": "chat.completion.chunk", "created": 0, "model": model}
    for delta in deltas:
        yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.input + usage.output}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if reply.call else "stop"}], "usage": counts}
