"""Sends one request through a provider, with the settings that its client library needs, and reads what came back.

Each setting is one that the library documents. A provider that lacks the attribute is left as it is.
"""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from inspect_ai.model import Model, ModelCall, ModelOutput
from inspect_ai.util import LimitExceededError

from inspect_mrcr._util.patches import holding, replaced
from inspect_mrcr.guard.requests import Received, Request
from inspect_mrcr.guard.servers.address import proxy_advice
from inspect_mrcr.providers.dialects import Json, chat_output, counts_its_cache_apart, in_openai_form, responses_output
from inspect_mrcr.providers.model_facts import model_address, named_address
from inspect_mrcr.providers.table import TIMEOUT_VARIABLE, provider_of
from inspect_mrcr.scoring.faults import UNREACHABLE, Fault
from inspect_mrcr.scoring.responses import Rejection, as_status, body_of, read_error, read_output

# What Inspect gives most clients. Mistral's and Azure AI's would wait five minutes.
TIMEOUT_SECONDS = 1800
_NO_GRPC_RETRIES = [("grpc.enable_retries", 0), ("grpc.service_config", "{}")]
# The response to the latest HTTP request. Inspect keeps nothing of one that ends in an exception.
_http: ContextVar[list[Any] | None] = ContextVar("mrcr_http", default=None)


class Client:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._api: Any = model.api

    def caches_for_an_hour(self, request: Request) -> bool:
        return bool(request.model_args.get("cache_ttl", getattr(self._api, "cache_ttl", None)) == "1h")

    async def send(self, request: Request, is_batched: bool) -> Received:
        arguments = request.messages, request.tools, request.tool_choice, request.config
        generate = self._api.generate
        latest: list[Any] = []
        try:
            await self._connect()
            with self._settings(), holding(_http, None if is_batched else latest):
                if request.model_args:
                    api = copy(self._api)
                    vars(api).update(request.model_args)
                    generate = partial(type(api).generate, api)
                returned = await generate(*arguments)
        except LimitExceededError:
            raise
        except Exception as error:
            returned = error
        # A pooled connection keeps this context, and with the response it would keep the whole request.
        http = latest.pop() if latest else None
        output, call = returned if isinstance(returned, tuple) else (returned, None)
        if isinstance(output, Exception):
            return await self._read_failure(output, call, http, request)

        body = body_of(call)
        if counts_its_cache_apart(body) and (mended := await _reply_in(body)):
            output.usage = mended.usage
        header = http.headers.get("x-ms-served-model") if http else None
        response = read_output(output, call, request.config.max_tokens)
        return Received.of(response, output, call=call, model_header=header)

    async def _read_failure(self, error: Exception, call: ModelCall | None, http: Any, request: Request) -> Received:
        rejection = read_error(error)
        if http and http.status_code == 200:
            body = _json_of(http)
            if output := await _reply_in(body):
                call = ModelCall(request={}, response=body)
                return Received.of(read_output(output, call, request.config.max_tokens), output, call=call, error=error)
            if isinstance(said := body.get("error"), dict) and (status := as_status(said.get("code"))):
                rejection = Rejection(status, said)  # a gateway's error, which it sent after its headers
            else:
                rejection = Rejection(None, said or rejection.body, is_mid_reply=True)

        received = Received.of(rejection, ModelOutput(model=self._api.model_name), call=call, error=error)
        is_page = rejection.status and isinstance(rejection.body, str)  # a model's server sends its errors as JSON
        if isinstance(fault := received.ending, Fault) and (is_page or fault.kind is UNREACHABLE):
            url = getattr(vars(error).get("request"), "url", None) or model_address(self._model)
            return replace(received, ending=replace(fault, advice=proxy_advice(str(url))))
        return received

    async def _connect(self) -> None:
        """`vllm/` makes its client late, for the first address that this process used for the model's name."""
        api, address = self._api, named_address(self._model)
        if provider_of(str(self._model)) == "vllm" and address and hasattr(api, "proxy_endpoint"):
            await api.proxy_endpoint()
            api.base_url = api.client.base_url = address

    @contextmanager
    def _settings(self) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, name, value in self._changes():
                if hasattr(owner, name):
                    stack.enter_context(replaced(owner, name, value))
            yield

    def _changes(self) -> Iterator[tuple[object, str, object]]:
        """Above all they turn off the client's own retries, so that each request is seen. Google's makes none."""
        api, provider = self._api, provider_of(str(self._model))
        if not getattr(api, "background", None):  # there it also retries asking for a reply that has been paid for
            yield getattr(api, "client", None), "max_retries", 0
        if hooks := getattr(getattr(api, "http_client", None), "event_hooks", None):
            ours = {"request": [*hooks["request"], _forget], "response": [*hooks["response"], _keep]}
            yield api.http_client, "event_hooks", ours
        if hasattr(api, "stream_completion"):
            yield api, "stream_completion", partial(_read_mended_stream, api)
        if provider == "litellm-proxy" and getattr(api, "stream", False) is None:
            yield api, "stream", False  # it ends a stream that was broken off as if it were whole
        if provider == "bedrock" and hasattr(api, "session"):
            yield api.session, "create_client", partial(_botocore_client, api.session)
        if provider == "azureai":
            yield api, "completion_params", partial(_azure_params, api)
        model_args = getattr(api, "model_args", {})
        if provider == "mistral":
            yield api, "model_args", {"timeout_ms": round(1000 * _timeout()), **model_args}
        if provider == "grok":
            options = [*model_args.get("channel_options", []), *_NO_GRPC_RETRIES]
            yield api, "model_args", model_args | {"channel_options": options}


async def _forget(request: object) -> None:
    if latest := _http.get():
        latest.clear()


async def _keep(response: object) -> None:
    if (latest := _http.get()) is not None:
        latest.append(response)


def _json_of(http: Any) -> Json:
    """Empty for a stream, or a body that was broken off."""
    with suppress(Exception):
        return dict(http.json())
    return {}


async def _reply_in(body: Json) -> ModelOutput | None:
    """A reply that Inspect raised on, though it has been paid for: one that failed midway, or is oddly formed."""
    with suppress(Exception):
        if body.get("choices"):
            return await chat_output(body)
        if body.get("status") == "failed":
            return await responses_output(body)
    return None


async def _read_mended_stream(api: Any, chunks: AsyncIterator[Any]) -> Any:
    mended = (
        type(chunk).construct(**in_openai_form(chunk.to_dict(warnings=False), is_chunk=True)) async for chunk in chunks
    )
    return await type(api).stream_completion(api, mended)


def _botocore_client(session: Any, *, config: Any, **others: Any) -> Any:
    config.retries |= {"total_max_attempts": 1}
    return type(session).create_client(session, config=config, **others)


def _azure_params(api: Any, *args: Any) -> Any:
    return type(api).completion_params(api, *args) | {"retry_total": 0, "read_timeout": _timeout()}


def _timeout() -> float:
    return float(os.environ.get(TIMEOUT_VARIABLE) or TIMEOUT_SECONDS)
