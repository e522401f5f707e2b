"""Reaching a model's server: its key, any proxy, and short requests that give an empty answer if they fail."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx

SMALLEST_WINDOW, LARGEST_WINDOW = 256, 2**30
PATIENCE_SECONDS, MOST_BYTES = 5, 4 * 2**20
# Reading the certificates takes longer than a question does, and one is asked for each row.
_certificates = cache(httpx.create_ssl_context)
# Inspect works out the variable's name from the account's.
ADDRESS_ACCOUNT, KEY_VARIABLE = "openai-api/mrcr-server", "MRCR_SERVER_API_KEY"


@dataclass(frozen=True)
class Address:
    base_url: str
    api_key: str | None

    async def get(self, path: str) -> dict[str, Any]:
        return await self._ask("GET", path, None, PATIENCE_SECONDS)

    async def post(self, path: str, body: object, seconds: float = PATIENCE_SECONDS) -> dict[str, Any]:
        return await self._ask("POST", path, body, seconds)

    async def _ask(self, method: str, path: str, body: object, seconds: float) -> dict[str, Any]:
        answer = None
        # httpx's own timeout starts again with every byte.
        with anyio.move_on_after(seconds), suppress(Exception):
            answer = json.loads(await self._read(method, path, body))
        return answer if isinstance(answer, dict) else {}

    async def _read(self, method: str, path: str, body: object) -> bytearray:
        url = self.base_url.rstrip("/").removesuffix("/v1") + path
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        content = bytearray()
        # Left to itself, httpx would set up every proxy in the environment, and fail on one that it can't speak to.
        client = httpx.AsyncClient(
            timeout=None, follow_redirects=False, verify=_certificates(), trust_env=False, proxy=_proxy_for(url)
        )
        async with client, client.stream(method, url, json=body, headers=headers) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MOST_BYTES:
                    raise ValueError("The answer is too long.")
        return content


def _proxy_for(url: str) -> str | None:
    """The one that a variable such as HTTP_PROXY names for this address, unless NO_PROXY exempts it."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not (proxy and parts.hostname) or proxy_bypass(parts.hostname) or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def proxy_advice(url: str) -> str:
    if not (proxy := _proxy_for(url)):
        return ""
    without_password = proxy.split("://", 1)[1].rpartition("@")[2].rstrip("/")
    return (
        f"The request went through the proxy {without_password}. "
        f"If it shouldn't, add {urlsplit(url).hostname} to NO_PROXY."
    )


def listed(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = answer.get(key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def field_of(answer: dict[str, Any], part: str, key: str) -> object:
    fields = answer.get(part)
    return fields.get(key) if isinstance(fields, dict) else None


def as_window(said: object) -> int | None:
    return said if isinstance(said, int) and SMALLEST_WINDOW <= said <= LARGEST_WINDOW else None


def server_key() -> str:
    """For a server that was given only by its address. Most take any key, but Inspect must have one."""
    return os.environ.get(KEY_VARIABLE) or "none"


@contextmanager
def only_the_servers_key() -> Iterator[None]:
    """For making its client, which would add headers from variables such as OPENAI_CUSTOM_HEADERS."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    os.environ[KEY_VARIABLE] = server_key()
    try:
        yield
    finally:
        os.environ.update(hidden)
