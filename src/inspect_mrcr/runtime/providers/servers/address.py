"""Small questions to a model's server. Whatever goes wrong, the answer is empty."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx

SMALLEST_WINDOW, LARGEST_WINDOW = 256, 2**30
PATIENCE_SECONDS = 5
# Reading the certificates takes longer than a question does, and one is asked for each row.
_certificates = cache(httpx.create_ssl_context)


@dataclass(frozen=True)
class Address:
    base_url: str
    api_key: str | None

    async def get(self, path: str) -> dict[str, Any]:
        return await self._ask("GET", path, None, PATIENCE_SECONDS)

    async def post(self, path: str, body: object, seconds: float = PATIENCE_SECONDS) -> dict[str, Any]:
        return await self._ask("POST", path, body, seconds)

    async def _ask(self, method: str, path: str, body: object, seconds: float) -> dict[str, Any]:
        url = self.base_url.rstrip("/").removesuffix("/v1") + path
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        try:
            async with httpx.AsyncClient(timeout=seconds, follow_redirects=False, verify=_certificates()) as client:
                answer = (await client.request(method, url, json=body, headers=headers)).json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError):
            return {}
        return answer if isinstance(answer, dict) else {}


def listed(answer: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = answer.get(key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def as_window(said: object) -> int | None:
    return said if isinstance(said, int) and SMALLEST_WINDOW <= said <= LARGEST_WINDOW else None
