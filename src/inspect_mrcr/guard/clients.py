"""Sends one request through a provider, with the settings that its client library needs, and reads what came back."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from inspect_ai.model import Model, ModelCall, ModelOutput
from inspect_ai.util import LimitExceededError

from inspect_mrcr._util.patches import holding, replaced
from inspect_mrcr.guard.requests import Request
from inspect_mrcr.providers import dialects
from inspect_mrcr.providers.addresses import named_address
from inspect_mrcr.providers.dialects import Json
from inspect_mrcr.providers.table import provider_facts, provider_of
from inspect_mrcr.scoring.errors import Rejection, as_status, read_error
from inspect_mrcr.scoring.faults import TIMED_OUT, Fault
from inspect_mrcr.scoring.responses import Received, body_of, read_rejection, read_reply

TIMEOUT_VARIABLE = "INSPECT_HTTP_REQUEST_TIMEOUT"
# The first is what Inspect gives most clients. Mistral's and Azure AI's would wait five minutes.
TIMEOUT_SECONDS, LONGER_TIMEOUT = 1800, 7200
_NO_GRPC_RETRIES = [("grpc.enable_retries", 0), ("grpc.service_config", "{}")]
# The response to the latest HTTP request. Inspect keeps nothing of one that ends in an exception.
_http: ContextVar[list[Any] | None] = ContextVar("mrcr_http", default=None)


async def send(model: Model, request: Request) -> Received:
    latest: list[Any] = []
    try:
        with holding(_http, latest):
            returned = await _generate(model, request)
    except LimitExceededError:
        raise
    except Exception as error:
        returned = error
    # A pooled connection keeps this context, and with the response it would keep the whole request.
    http = latest.pop() if latest else None
    output, call = returned if isinstance(returned, tuple) else (returned, None)
    if isinstance(output, Exception):
        return replace(await _read_failure(model, output, call, http, request.config.max_tokens), error=output)

    if dialects.counts_its_cache_apart(body_of(call)) and (mended := await _reply_in(body_of(call))):
        output.usage = mended.usage
    header = http.headers.get("x-ms-served-model") if http else None
    return replace(read_reply(output, call, request.config.max_tokens), model_header=header)


async def _generate(model: Model, request: Request) -> Any:
    api: Any = model.api
    # `vllm/` makes its client late, for the first address that this process used for the model's name.
    if provider_of(str(model)) == "vllm" and (address := named_address(model)) and hasattr(api, "proxy_endpoint"):
        await api.proxy_endpoint()
        api.base_url = api.client.base_url = address
    with ExitStack() as stack:
        for owner, name, value in _settings(api, provider_of(str(model))):
            if hasattr(owner, name):
                stack.enter_context(replaced(owner, name, value))
        generate = api.generate
        if request.model_args:
            vars(own := copy(api)).update(request.model_args)
            generate = partial(type(api).generate, own)
        return await generate(request.messages, request.tools, request.tool_choice, request.config)


def _settings(api: Any, provider: str) -> Iterator[tuple[object, str, object]]:
    """Above all they turn off the client's own retries, so that each request is seen. Google's makes none."""
    model_args = getattr(api, "model_args", {})
    if not getattr(api, "background", None):  # there it also retries asking for a reply that has been paid for
        yield getattr(api, "client", None), "max_retries", 0
    if hooks := getattr(getattr(api, "http_client", None), "event_hooks", None):
        ours = {"request": [*hooks["request"], _forget], "response": [*hooks["response"], _keep]}
        yield api.http_client, "event_hooks", ours
    yield api, "stream_completion", partial(_read_mended_stream, api)
    if provider == "litellm-proxy" and getattr(api, "stream", False) is None:
        yield api, "stream", False  # it ends a stream that was broken off as if it were whole
    if provider == "bedrock" and hasattr(api, "session"):
        yield api.session, "create_client", partial(_botocore_client, api.session)
    if provider == "azureai":
        options = {"retry_total": 0, "read_timeout": _timeout()}
        yield api, "completion_params", lambda *args: type(api).completion_params(api, *args) | options
    if provider == "mistral":
        yield api, "model_args", {"timeout_ms": round(1000 * _timeout()), **model_args}
    if provider == "grok":
        channel_options = [*model_args.get("channel_options", []), *_NO_GRPC_RETRIES]
        yield api, "model_args", model_args | {"channel_options": channel_options}


def _timeout() -> float:
    return float(os.environ.get(TIMEOUT_VARIABLE) or TIMEOUT_SECONDS)


async def _read_failure(model: Model, error: Exception, call: ModelCall | None, http: Any, cap: int | None) -> Received:
    rejection = read_error(error)
    if http and http.status_code == 200:
        body: Json = {}
        with suppress(Exception):  # it may be a stream, or have been broken off
            body = dict(http.json())
        if output := await _reply_in(body):
            return read_reply(output, ModelCall(request={}, response=body), cap)
        said = body.get("error")  # a gateway may send one after its headers
        status = as_status(said.get("code")) if isinstance(said, dict) else None
        rejection = Rejection(status, said or rejection.body, is_mid_reply=not status)

    received = replace(read_rejection(rejection, model.api.model_name), call=call)
    if isinstance(fault := received.ending, Fault) and fault.kind is TIMED_OUT:
        return replace(received, ending=replace(fault, advice=_how_to_wait_longer(str(model))))
    return received


def _how_to_wait_longer(model: str) -> str:
    if argument := provider_facts(model).timeout_arg:
        return f"To wait longer, run `mrcr resume LOGS -M {argument}={LONGER_TIMEOUT}`."
    return f"Most clients wait longer if you set {TIMEOUT_VARIABLE}={LONGER_TIMEOUT} and run `mrcr resume LOGS`."


async def _reply_in(body: Json) -> ModelOutput | None:
    """A reply that Inspect raised on, though it has been paid for: one that failed midway, or is oddly formed."""
    with suppress(Exception):
        if body.get("choices"):
            return await dialects.chat_output(body)
        if body.get("status") == "failed":
            return await dialects.responses_output(body)
    return None


async def _forget(request: object) -> None:
    if latest := _http.get():
        latest.clear()


async def _keep(response: object) -> None:
    if (latest := _http.get()) is not None:
        latest.append(response)


async def _read_mended_stream(api: Any, chunks: AsyncIterator[Any]) -> Any:
    bodies = ((type(chunk), chunk.to_dict(warnings=False)) async for chunk in chunks)
    mended = (kind.construct(**dialects.chunk_in_openai_form(body)) async for kind, body in bodies)
    return await type(api).stream_completion(api, mended)


def _botocore_client(session: Any, *, config: Any, **others: Any) -> Any:
    config.retries |= {"total_max_attempts": 1}
    return type(session).create_client(session, config=config, **others)
