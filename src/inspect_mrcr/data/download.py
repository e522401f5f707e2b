"""A plain HTTP download with progress and retries, which never leaves half a file under the final name."""

import time
from pathlib import Path

import httpx

from inspect_mrcr.data.disk import cache_lock, replacing
from inspect_mrcr.data.progress import notify, progress
from inspect_mrcr.errors import MrcrError

ATTEMPTS = 4


def download(url: str, path: Path, cure: str) -> Path:
    with cache_lock(path):
        for attempt in range(1, ATTEMPTS + 1):
            if path.exists():
                break
            try:
                _fetch(url, path)
            except httpx.HTTPError as error:
                status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
                cause = f"HTTP {status}" if status else type(error).__name__
                if attempt == ATTEMPTS or (status and status < 500 and status not in (408, 429)):
                    raise MrcrError(f"Could not download {url} ({cause}). {cure}") from error
                notify(f"The download failed ({cause}); trying again.")
                time.sleep(0.25 * 2**attempt)
    return path


def _fetch(url: str, path: Path) -> None:
    # httpx raises if the body ends before its stated length.
    with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
        response.raise_for_status()
        total = int(response.headers.get("content-length", 0)) or None
        with (
            replacing(path) as scratch,
            scratch.open("wb") as file,
            progress("Downloading", total) as advance,
        ):
            for chunk in response.iter_bytes(2**20):
                file.write(chunk)
                advance(len(chunk))
