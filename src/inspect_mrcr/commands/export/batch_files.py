"""Request files for the providers' batch APIs. `mrcr grade` reads what comes back."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_mrcr._util.files import refuse_to_replace, replacing
from inspect_mrcr.commands.export.records import Records
from inspect_mrcr.rules.conversation import Message, merge_opening_turns
from inspect_mrcr.runtime.providers.caching import bills_unasked_writes

# Anthropic demands a cap, and this is the one that Inspect sends it.
ANTHROPIC_MAX_TOKENS = 32_000
Line = dict[str, Any]


@dataclass(frozen=True)
class Generation:
    model: str
    max_tokens: int | None
    temperature: float | None


@dataclass(frozen=True)
class BatchApi:
    provider: str
    line: Callable[[str, list[Message], Generation], Line]
    most_bytes: int
    most_requests: int


def _openai(row: str, messages: list[Message], generation: Generation) -> Line:
    body = {"model": generation.model, "messages": [message._asdict() for message in messages]}
    body |= _given(temperature=generation.temperature, max_completion_tokens=generation.max_tokens)
    if bills_unasked_writes(f"openai/{generation.model}"):
        body |= _given(prompt_cache_options={"mode": "explicit"})
    return {"custom_id": row, "method": "POST", "url": "/v1/chat/completions", "body": body}


def _anthropic(row: str, messages: list[Message], generation: Generation) -> Line:
    params = {"model": generation.model, "messages": [message._asdict() for message in merge_opening_turns(messages)]}
    params |= _given(temperature=generation.temperature, max_tokens=generation.max_tokens or ANTHROPIC_MAX_TOKENS)
    return {"custom_id": row, "params": params}


def _gemini(row: str, messages: list[Message], generation: Generation) -> Line:
    contents = [
        {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]} for role, text in messages
    ]
    config = _given(temperature=generation.temperature, maxOutputTokens=generation.max_tokens)
    return {"key": row, "request": {"contents": contents, "generationConfig": config}}


def _given(**settings: object) -> Line:
    return {name: value for name, value in settings.items() if value is not None}


BATCH_APIS = {
    "openai-batch": BatchApi("openai", _openai, most_bytes=200 * 10**6, most_requests=50_000),
    "anthropic-batch": BatchApi("anthropic", _anthropic, most_bytes=250 * 10**6, most_requests=100_000),
    "gemini-batch": BatchApi("google", _gemini, most_bytes=2 * 10**9, most_requests=50_000),
}


def write_requests(path: Path, records: Records, api: BatchApi, generation: Generation, force: bool) -> list[Path]:
    """What doesn't fit in `path` goes on in `NAME-2.jsonl` and so on. All the files appear, or none does."""
    paths: list[Path] = []
    size, requests = api.most_bytes, 0
    with ExitStack() as files:
        for line in _lines(records, api, generation):
            if size + len(line) > api.most_bytes or requests == api.most_requests:
                paths.append(path.with_stem(f"{path.stem}-{len(paths) + 1}") if paths else path)
                refuse_to_replace(paths[-1], force)
                file = files.enter_context(files.enter_context(replacing(paths[-1])).open("wb"))
                size = requests = 0
            size += file.write(line)
            requests += 1
    return paths


def _lines(records: Records, api: BatchApi, generation: Generation) -> Iterator[bytes]:
    for entry, messages in records.conversations():
        yield json.dumps(api.line(entry.id, messages, generation)).encode() + b"\n"
