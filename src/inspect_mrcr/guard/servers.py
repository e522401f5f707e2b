"""The servers that people run themselves. Most refuse a prompt that is too long, and two would answer it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx
from inspect_ai.model import ModelOutput

from inspect_mrcr._util.errors import inspect_has_changed
from inspect_mrcr.guard.requests import Request
from inspect_mrcr.log_schema import MAYBE_CUT_KEY, WINDOW_KEY
from inspect_mrcr.providers.dialects import Json
from inspect_mrcr.providers.reported_usage import counted_prompt_tokens
from inspect_mrcr.providers.table import ServerKind
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.errors import Rejection, ending_of_error, read_error
from inspect_mrcr.scoring.faults import UNCONFIRMED_FIT, Fault
from inspect_mrcr.scoring.responses import Received, note_on, overflow, read_rejection

Send = Callable[[Request], Awaitable[Received]]
PATIENCE_SECONDS, READING_SECONDS = 5, 7200
LARGEST_WINDOW = 2**30
CHARACTERS_PER_TOKEN = 4
# A chat template adds no more than this to a message.
FRAMING_TOKENS = 32
HF_ATTRIBUTES = ("model", "tokenizer", "tokenizer_call_args", "hf_chat", "do_sample")
# On these, further requests would only queue, share one window or pad each other.
ONE_AT_A_TIME = (ServerKind.OLLAMA, ServerKind.LLAMA_CPP, ServerKind.TRANSFORMERS)
# Reading the certificates takes longer than a question does, and a server is asked before each request.
_certificates = cache(httpx.create_ssl_context)


@dataclass(frozen=True)
class Address:
    base_url: str
    api_key: str | None

    async def ask(self, path: str, body: Json | None = None, seconds: float = PATIENCE_SECONDS) -> Json:
        """Empty if no JSON object comes in time."""
        url = self.base_url.rstrip("/").removesuffix("/v1") + path
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        proxy = _proxy_for(url)
        with anyio.move_on_after(seconds), suppress(Exception):
            async with httpx.AsyncClient(timeout=None, verify=_certificates(), trust_env=False, proxy=proxy) as client:
                response = await client.request("POST" if body else "GET", url, json=body, headers=headers)
            return dict(response.json())
        return {}


def _proxy_for(url: str) -> str | None:
    """Left to itself, httpx would set up every proxy in the environment, and fail on one that it can't speak to."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.hostname or "") or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@dataclass
class Server:
    """What a server has said of itself. With no kind it has said nothing, and may be a hosted API."""

    kind: ServerKind | None = None
    window: int | None = None
    loaded: str | None = None
    """The weights that it has loaded."""

    async def send(self, request: Request, answer_tokens: int, send: Send) -> Received:
        received = await send(request)
        if self.window and counted_prompt_tokens(received.output.usage) > self.window:
            self.window = None  # it has just read more than it said it could
        if self.window and self.kind is not ServerKind.LITELLM:  # which knows only what its configuration claims
            note_on(received.output, WINDOW_KEY, self.window)
        return received

    def _no_room(self, prompt_tokens: int) -> Received:
        said = f"The prompt of {prompt_tokens:,} tokens and its answer exceed the context length of {self.window:,}."
        return overflow(said, ModelOutput(model=str(self.kind)))


class Ollama(Server):
    """Ollama drops a long chat's oldest messages, and answers as if nothing had happened.

    Its count doesn't show that. Its own chat endpoint can be told not to truncate, and then says if a prompt fits.
    """

    def __init__(self, address: Address, name: str, window: int | None, digest: str | None) -> None:
        super().__init__(ServerKind.OLLAMA, window, digest)
        self._address, self._name = address, name

    async def send(self, request: Request, answer_tokens: int, send: Send) -> Received:
        # A refusal costs nothing, but a prompt that fits is read in full. So only a likely overflow is tried first.
        is_tried_first = not self.window or request.characters > CHARACTERS_PER_TOKEN * self.window
        if is_tried_first and (refusal := await self._refusal(request)):
            return refusal
        received = await super().send(request, answer_tokens, send)
        usage, window = received.output.usage, self.window
        if not (received.is_answer and window):
            return received

        # It drops no more than it must, so a cut prompt ends within one message of the window.
        counted = counted_prompt_tokens(usage)
        longest = max(len(message.text.encode(errors="replace")) for message in request.messages)
        may_be_cut = not counted or counted + longest + FRAMING_TOKENS > window
        if may_be_cut and not is_tried_first and (refusal := await self._refusal(request)):
            return refusal
        total = usage.total_tokens if usage else 0
        if total >= window and counted + answer_tokens > window:
            return self._no_room(counted)
        # Where the right answer had room, to leave the row out would hide a reply that rambled past the window.
        note_on(received.output, MAYBE_CUT_KEY, total > window)
        return received

    async def _refusal(self, request: Request) -> Received | None:
        """None only if Ollama has read the whole prompt."""
        messages = [{"role": message.role, "content": message.text} for message in request.messages]
        trial = {"model": self._name, "messages": messages, "stream": False, "truncate": False}
        answer = await self._address.ask("/api/chat", trial | {"options": {"num_predict": 1}}, READING_SECONDS)
        if "done" in answer:
            return None
        rejection, output = Rejection(None, answer), ModelOutput(model=self._name)
        if ending_of_error(rejection) is Ending.OVERFLOW:
            return overflow(rejection.quote, output)
        return Received(Fault(UNCONFIRMED_FIT, rejection.quote), output)


class Transformers(Server):
    """`hf/` runs a prompt of any length, and refuses temperature 0. This makes up for both."""

    def __init__(self, api: Any) -> None:
        if not all(hasattr(api, name) for name in HF_ATTRIBUTES):
            raise inspect_has_changed("shows the model and tokenizer behind hf/")
        # A tokenizer can't be used by two threads at once, and Inspect generates in a thread of its own.
        self._api, self._tokenizer = api, deepcopy(api.tokenizer)
        config = api.model.config.get_text_config().to_dict()
        window = config.get("max_position_embeddings") or config.get("n_positions")
        # YaRN stretches the window, and its users are told to leave `max_position_embeddings` as it was.
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        stretched = int((rope.get("factor") or 0) * (rope.get("original_max_position_embeddings") or 0))
        super().__init__(ServerKind.TRANSFORMERS, window and max(window, stretched))

    async def send(self, request: Request, answer_tokens: int, send: Send) -> Received:
        try:
            chat = self._api.hf_chat(request.messages, request.tools)
        except Exception as error:  # a chat template may raise anything
            return read_rejection(read_error(error), self._api.model_name)
        options = {"add_special_tokens": False, "verbose": False} | self._api.tokenizer_call_args
        prompt_tokens = len(self._tokenizer(chat, **options)["input_ids"])
        room = (self.window or LARGEST_WINDOW) - prompt_tokens
        if room <= answer_tokens:
            return self._no_room(prompt_tokens)

        config = request.config
        # With no limit on connections, it would wait two seconds for other requests to batch this one with.
        connections = config.max_connections or 1
        request = request.with_config(max_tokens=min(config.max_tokens or room, room), max_connections=connections)
        if config.temperature == 0:
            request = replace(request.with_config(temperature=None), model_args={"do_sample": False})
        return await super().send(request, answer_tokens, send)
