"""Downloads from the Hugging Face Hub and over plain HTTP, with errors that name their cure."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from inspect_mrcr._util.console import progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import cache_lock, replacing

_ADDRESS = re.compile(r"(?:hf://(?:datasets/)?)?(\w[\w.-]*/\w[\w.-]*)(?:@([^/]+))?(?:/(.*))?")
_CANNOT_SAVE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
_QUOTED_LENGTH = 300


@contextmanager
def hub_errors(dataset: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        said = re.sub(r"\?\S+", "", " ".join(str(error).split()))  # an address may be signed
        # Xet's errors are bare, and have the system's number only in their text.
        if getattr(error, "errno", None) in _CANNOT_SAVE or any(f"(os error {n})" in said for n in _CANNOT_SAVE):
            raise MrcrError(
                f"Could not save the download: {said}. Free some space, or set HF_HOME to another folder."
            ) from error
        status = http_status(error)
        cause = f"HTTP {status}" if status else f"{type(error).__name__}: {said[:_QUOTED_LENGTH]}"
        if status == 429:
            cure = "Set HF_TOKEN, which raises the Hub's rate limit, or wait."
        elif status in (401, 403):
            cure = "Check its name, and if it is private or gated, set HF_TOKEN to a token that may read it."
        elif status == 404:
            cure = "Check its name and revision."
        elif type(error) is RuntimeError or re.search("xet|\\bCAS\\b", said, re.IGNORECASE):
            cure = "It came through Xet, which some networks block. Set HF_HUB_DISABLE_XET=1 to use plain HTTP."
        else:
            cure = "Check the network and HF_ENDPOINT."
        raise MrcrError(
            f"Could not download {dataset} from the Hugging Face Hub ({cause}). {cure} Or pass a local copy as data=, "
            "such as one from `mrcr prepare --to DIR` on a machine with a network. data=demo needs no network."
        ) from error


def fetch_address(address: str) -> Path | None:
    """The local copy of `ORG/NAME` or `hf://datasets/ORG/NAME@REVISION/PATH`. None if it is neither."""
    from huggingface_hub import snapshot_download

    if not (match := _ADDRESS.fullmatch(address)):
        return None
    dataset, revision, inside = match[1], match[2], (match[3] or "").strip("/")
    patterns = [inside, f"{inside}/*", f"{inside}.mrcr.json"] if inside else None
    with hub_errors(dataset):
        path = Path(snapshot_download(dataset, repo_type="dataset", revision=revision, allow_patterns=patterns), inside)
    if not path.exists():
        raise MrcrError(f"{dataset} on the Hub has no file or folder {inside}. Check the address.")
    return path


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
