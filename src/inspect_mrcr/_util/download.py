"""An HTTP download with progress and retries, which never leaves half a file under the final name."""

from pathlib import Path

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from inspect_mrcr._util.console import progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import cache_lock, replacing


def http_status(error: BaseException | None) -> int | None:
    """Of the response behind an error, however deep its client has wrapped it."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or http_status(error.__cause__)


def download(url: str, path: Path, cure: str) -> Path:
    with cache_lock(path):
        try:
            if not path.exists():
                _fetch(url, path)
        except httpx.HTTPError as error:
            cause = f"HTTP {status}" if (status := http_status(error)) else type(error).__name__
            raise MrcrError(f"Could not download {url} ({cause}). {cure}") from error
    return path


def _may_pass(error: BaseException) -> bool:
    status = http_status(error)
    return isinstance(error, httpx.HTTPError) and (status is None or status >= 500 or status in (408, 429))


@retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(4), wait=wait_exponential(0.5), reraise=True)
def _fetch(url: str, path: Path) -> None:
    # httpx raises if the body ends before its stated length.
    with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
        total = int(response.raise_for_status().headers.get("content-length", 0)) or None
        with replacing(path) as scratch, scratch.open("wb") as file, progress("Downloading", total) as advance:
            for chunk in response.iter_bytes(2**20):
                advance(file.write(chunk))
