"""Where OpenAI's MRCR, and any set in its format, is found: the Hub, a local path or the demo."""

import errno
import re
from collections import defaultdict
from pathlib import Path

from inspect_mrcr.data.sources import (
    Origin,
    Source,
    choose_needles,
    existing_path,
    local_source,
    published_needles,
)
from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.options import Typed, as_typed
from inspect_mrcr.rules.protocols import OPENAI_DATASET

COMMITS = {
    "fixed": "f4c69fae7cf81f7ca26b9fee34b392a50f6b8a1d",
    "original": "204b0d4e8d9ca5c0a90bf942fdb2a5969094adc0",
}
FIXED = Origin(OPENAI_DATASET, "fixed", COMMITS["fixed"])
FIXED_SHA256 = {
    2: [
        "1c297b254bf64a31856b74918cd7db889a214503e0b67daa834e84f20df6aa93",
        "a5a1dc9ccc945623253d04d33c03d89aee2d676c88955ce368da2ab16a0ce94d",
    ],
    4: [
        "4d4fa3d11ce064749de3cd039eef1a621e30a81c2c9b3e64f1df37f8afeaf312",
        "8dfdb94a208cf3eee73c4e7ac6ee8a5ccb7236c6934c13c6c5f67c0a9928cdf3",
    ],
    8: [
        "65df601a2e0ae4a3cfb56920a6ef99f26c0de37c6b1018695e8aed684e6a94c1",
        "c80b19573bff1d38e1c157d6a0bdf9cfd1a8ab6372296174c9a7015e164189e3",
    ],
}
DEMO_FOLDER = Path(__file__).with_name("demo")

_FILE_NAME = re.compile(r"(\d+)needle(?:_(\d+))?\.(?:parquet|jsonl)", re.IGNORECASE)


def parse_revision(value: Typed) -> Origin:
    text = as_typed(value).strip().lower()
    for name, commit in COMMITS.items():
        if text == name or (len(text) >= 7 and commit.startswith(text)):
            return Origin(OPENAI_DATASET, name, commit)
    if not re.fullmatch("[0-9a-f]{40}", text):
        raise MrcrError(f"revision={text} is not valid. Give fixed, original or a commit's 40-character hash.")
    return Origin(OPENAI_DATASET, text, text)


def openai_source(data: str | None, needles: int | None, origin: Origin) -> Source:
    if data is None:
        count = published_needles(needles)
        return Source(
            f"hub {origin.commit} {count}", lambda: _download(origin, count), count, origin, is_publishers=True
        )
    path = DEMO_FOLDER if data.lower() == "demo" else existing_path(data)
    if path.is_dir():
        return _folder_source(path, needles, origin)
    if path.suffix.lower() not in (".parquet", ".jsonl"):
        raise MrcrError(
            f"{path} is not a .parquet or .jsonl file. Give one of those, or a folder of them. "
            "DeepMind's CSV files go to the task deepmind_mrcr_v2."
        )
    return local_source([path])


def _folder_source(folder: Path, needles: int | None, origin: Origin) -> Source:
    found: dict[int, list[tuple[int, Path]]] = defaultdict(list)
    for path in (*folder.glob("*needle*"), *folder.glob("*needle/*")):
        if name := _FILE_NAME.fullmatch(path.name):
            found[int(name[1])].append((int(name[2] or -1), path))
    if not found:
        raise MrcrError(
            f"{folder} holds no MRCR files. A folder needs names like 4needle/4needle_0.parquet or "
            "4needle.parquet; give any other file by its own path."
        )
    count = choose_needles(needles, set(found), folder)
    split = sorted(file for file in found[count] if file[0] >= 0)
    whole = [file for file in found[count] if file[0] < 0]
    files = (whole or split) if origin.revision == "original" else (split or whole)
    if len(dict(files)) < len(files):
        names = ", ".join(str(path.relative_to(folder)) for _, path in files)
        raise MrcrError(f"{folder} holds the same rows under several names ({names}). Keep one copy.")
    return local_source([path for _, path in files], count)


def _download(origin: Origin, needles: int) -> list[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError, RevisionNotFoundError

    def fetch(*names: str) -> list[Path]:
        return [
            Path(hf_hub_download(OPENAI_DATASET, name, repo_type="dataset", revision=origin.commit)) for name in names
        ]

    try:
        if origin.revision != "original":
            try:
                return fetch(*(f"{needles}needle/{needles}needle_{part}.parquet" for part in (0, 1)))
            except RemoteEntryNotFoundError:
                if origin == FIXED:
                    raise
        return fetch(f"{needles}needle.parquet")
    except (RevisionNotFoundError, RemoteEntryNotFoundError) as error:
        raise MrcrError(
            f"The Hub has no {needles}-needle files of {OPENAI_DATASET} at revision {origin.revision}. "
            "Check the commit, or pass a local copy as data=."
        ) from error
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise MrcrError(
                f"Could not save the download: {error}. Free some space, or set HF_HOME to another folder."
            ) from error
        raise MrcrError(
            f"Could not download {OPENAI_DATASET} from the Hugging Face Hub ({type(error).__name__}). "
            "Check the network and HF_ENDPOINT, pass a local copy as data=, or run `mrcr prepare --to DIR` "
            "on a machine with a network and pass data=DIR here. data=demo needs no network."
        ) from error
