"""Makes an attempt one request, by turning off the retries of the provider's client library, and notes what arrives."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from inspect_ai.model import ModelAPI

from inspect_mrcr.inspect_adapter.patches import holding, wrapped
from inspect_mrcr.providers.dialects import Json, holds_output, in_openai_form, usage_in

_NO_GRPC_RETRIES = [("grpc.enable_retries", 0), ("grpc.service_config", "{}")]


@dataclass
class Arrived:
    """What the client saw of a response. Inspect keeps none of it if the response ends in an exception."""

    headers: Mapping[str, str] = field(default_factory=dict)
    has_output: bool = False
    usage: Json = field(default_factory=dict)


_arrived: ContextVar[Arrived | None] = ContextVar("mrcr_arrived", default=None)


def provider_client(api: ModelAPI) -> Any:
    """The provider's own client library, if it keeps one."""
    return getattr(api, "client", None)


@asynccontextmanager
async def one_request(api: Any) -> AsyncIterator[Arrived]:
    if hasattr(api, "_resolve_server_off_loop"):  # `vllm/` would make its client only as it sends
        await api._resolve_server_off_loop()
    arrived = Arrived()
    with holding(_arrived, arrived), ExitStack() as changes:
        for owner, name, wrapper in _changes_for(api):
            changes.enter_context(wrapped(owner, name, wrapper, only_in=_arrived))
        yield arrived


def _changes_for(api: Any) -> list[tuple[object, str, Callable[..., Any]]]:
    """Google's and Mistral's clients, as Inspect sets them up, make no retries."""
    client = provider_client(api)
    if hasattr(client, "_process_response_data"):  # OpenAI's, Anthropic's and Groq's are built alike
        return [(client, "request", _request_once), (client, "_process_response_data", _parse_mended)]
    provider = type(api).__name__
    if provider == "BedrockAPI":
        return [(api.session, "create_client", _botocore_client)]
    if provider == "GrokAPI":
        return [(api, "model_client", _grpc_client)]
    if provider == "AzureAIAPI":
        return [(api, "completion_params", _azure_params)]
    return []


def _request_once(request: Callable[..., Any], cast_to: type, options: Any, **others: Any) -> Any:
    """Turns off the retries of a POST. A GET only asks whether a reply is ready, and may be repeated."""
    if options.method.lower() == "post" and (arrived := _arrived.get()):
        options.max_retries = 0
        # Before its first real request, `openai/` tries a feature on two words.
        arrived.has_output, arrived.usage = False, {}
    return request(cast_to, options, **others)


def _parse_mended(parse: Callable[..., Any], *, data: object, cast_to: object, response: Any) -> Any:
    """The client makes its objects of every body, and of every chunk of a stream, in this one method."""
    data = in_openai_form(data, is_chunk="Chunk" in str(cast_to))
    if isinstance(data, dict) and (arrived := _arrived.get()):
        arrived.headers = response.headers
        arrived.has_output |= holds_output(data)
        arrived.usage |= usage_in(data)
    return parse(data=data, cast_to=cast_to, response=response)


def _botocore_client(create_client: Callable[..., Any], *, config: Any, **others: Any) -> Any:
    config.retries |= {"total_max_attempts": 1}
    return create_client(config=config, **others)


def _grpc_client(model_client: Any, *args: Any, **kwargs: Any) -> Any:
    api = copy(model_client.__self__)
    options = [*api.model_args.get("channel_options", []), *_NO_GRPC_RETRIES]
    api.model_args = api.model_args | {"channel_options": options}
    return type(api).model_client(api, *args, **kwargs)


def _azure_params(completion_params: Callable[..., Json], *args: Any) -> Json:
    return completion_params(*args) | {"retry_total": 0}
