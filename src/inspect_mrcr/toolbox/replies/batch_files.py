"""Request files for the providers' batch APIs. `mrcr grade` reads what comes back."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.files import refuse_to_replace, replacing
from inspect_mrcr.data.indexing import Entry
from inspect_mrcr.providers.dialects import Json
from inspect_mrcr.providers.model_facts import has_explicit_mode, may_reason, token_ratio
from inspect_mrcr.rules.conversation import Message, merge_opening_turns
from inspect_mrcr.rules.protocols import LabProtocol

# Anthropic demands a cap, and this is the one that Inspect sends it.
ANTHROPIC_MAX_TOKENS = 32_000
# OpenAI's lowest tiers may have about this many enqueued.
SMALL_ACCOUNT_TOKENS = 1_000_000


@dataclass(frozen=True)
class Generation:
    model: str
    max_tokens: int | None
    temperature: float | None


@dataclass(frozen=True)
class BatchFormat:
    provider: str
    line: Callable[[str, list[Message], Generation], Json]
    most_bytes: int
    most_requests: int
    most_tokens: int | None = None
    """The account's limit, if the user gave it."""


def _openai(row: str, messages: list[Message], generation: Generation) -> Json:
    body = {"model": generation.model, "messages": [message._asdict() for message in messages]}
    body |= _given(temperature=generation.temperature, max_completion_tokens=generation.max_tokens)
    if has_explicit_mode(f"openai/{generation.model}"):
        body |= _given(prompt_cache_options={"mode": "explicit"})
    return {"custom_id": row, "method": "POST", "url": "/v1/chat/completions", "body": body}


def _anthropic(row: str, messages: list[Message], generation: Generation) -> Json:
    params = {"model": generation.model, "messages": [message._asdict() for message in merge_opening_turns(messages)]}
    params |= _given(temperature=generation.temperature, max_tokens=generation.max_tokens or ANTHROPIC_MAX_TOKENS)
    return {"custom_id": row, "params": params}


def _gemini(row: str, messages: list[Message], generation: Generation) -> Json:
    contents = [
        {"role": "model" if role == "assistant" else "user", "parts": [{"text": text}]} for role, text in messages
    ]
    config = _given(temperature=generation.temperature, maxOutputTokens=generation.max_tokens)
    return {"key": row, "request": {"contents": contents, "generationConfig": config}}


def _given(**settings: object) -> Json:
    return {name: value for name, value in settings.items() if value is not None}


BATCH_FORMATS = {
    "openai-batch": BatchFormat("openai", _openai, most_bytes=200 * 10**6, most_requests=50_000),
    "anthropic-batch": BatchFormat("anthropic", _anthropic, most_bytes=250 * 10**6, most_requests=100_000),
    "gemini-batch": BatchFormat("google", _gemini, most_bytes=2 * 10**9, most_requests=50_000),
}


@dataclass
class RequestFile:
    path: Path
    size: int = 0
    requests: int = 0
    tokens: int = 0
    """The most that the model may count."""

    def has_room_for(self, size: int, tokens: int, api: BatchFormat) -> bool:
        if api.most_tokens and self.tokens + tokens > api.most_tokens:
            return False
        return self.size + size <= api.most_bytes and self.requests < api.most_requests


def write_requests(
    path: Path,
    conversations: Iterable[tuple[Entry, list[Message]]],
    api: BatchFormat,
    generation: Generation,
    force: bool,
) -> list[RequestFile]:
    """What doesn't fit in `path` goes on in `NAME-2.jsonl` and so on. All the files appear, or none does."""
    files: list[RequestFile] = []
    _, most_per_token = token_ratio(generation.model)
    with ExitStack() as unfinished:
        for entry, messages in conversations:
            line = json.dumps(api.line(entry.id, messages, generation)).encode() + b"\n"
            tokens = math.ceil(entry.prompt_tokens * most_per_token)
            if not files or not files[-1].has_room_for(len(line), tokens, api):
                files.append(RequestFile(path.with_stem(f"{path.stem}-{len(files) + 1}") if files else path))
                refuse_to_replace(files[-1].path, force)
                scratch = unfinished.enter_context(replacing(files[-1].path))
                scratch.write_bytes(b"")
            with scratch.open("ab") as file:  # a small limit makes more files than may be open at once
                files[-1].size += file.write(line)
            files[-1].requests += 1
            files[-1].tokens += tokens
    return files


def generation_for(
    api: BatchFormat, model: str, max_tokens: int | None, temperature: float | None, protocol: LabProtocol
) -> Generation:
    model = model.removeprefix(f"{api.provider}/")
    if api.provider == "anthropic":
        if temperature is not None:
            notify("From version 2026-10-21, Anthropic's API refuses these requests. For it, leave out --temperature.")
    elif temperature is None and api.provider != "google" and may_reason(model):
        notify(f"No temperature is sent, since {model} may refuse one. To send one, give --temperature.")
    elif temperature is None:
        temperature = protocol.temperature
    return Generation(model, max_tokens or protocol.max_tokens, temperature)


def how_to_submit(files: list[RequestFile], api: BatchFormat) -> Iterator[str]:
    if len(files) > 1:
        when = ", each after the last has finished" if api.most_tokens else ""
        yield f"One batch can't hold them all. Submit these files{when}:"
        yield from (str(file.path) for file in files)
    for file in files:
        if api.most_tokens and file.tokens > api.most_tokens:
            yield f"The one row in {file.path} may count as {file.tokens:,} tokens, which is above the limit."
    tokens = sum(file.tokens for file in files)
    if api.provider == "openai" and not api.most_tokens and tokens > SMALL_ACCOUNT_TOKENS:
        yield (
            f"These requests hold up to {tokens:,} tokens. If your account may enqueue fewer, OpenAI refuses them, so "
            "run `mrcr export` with --batch-tokens LIMIT and --force."
        )
