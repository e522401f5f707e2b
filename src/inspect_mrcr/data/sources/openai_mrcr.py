"""OpenAI's MRCR: its columns, its files on the Hub, and folders laid out as they are."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import Cells
from inspect_mrcr.data.sources.source import (
    BadCellError,
    Lab,
    Origin,
    Source,
    SourceRow,
    choose_needles,
    local_source,
    number_cell,
    parse_messages,
    positive_cell,
    published_needles,
    text_cell,
)
from inspect_mrcr.options.task_options import Options
from inspect_mrcr.rules.protocols import OPENAI_COMMITS, OPENAI_DATASET, OPENAI_TASK

FIXED = Origin(OPENAI_DATASET, "fixed", OPENAI_COMMITS["fixed"])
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

_ROLES = ("user", "assistant", "system")
_FILE_NAME = re.compile(r"(\d+)needle(?:_(\d+))?\.(?:parquet|jsonl|ndjson|csv|tsv)", re.IGNORECASE)


def _read_row(cells: Cells) -> SourceRow:
    prompt = cells["prompt"]
    try:
        prompt = prompt if isinstance(prompt, str) else json.dumps(prompt)
        messages = parse_messages(prompt)
    except (ValueError, TypeError, KeyError, RecursionError):
        messages = []
    if not messages or not all(role in _ROLES and isinstance(content, str) for role, content in messages):
        raise BadCellError('prompt is not a JSON list of {"role", "content"} messages')
    needles, date = positive_cell(cells, "n_needles"), cells.get("date_added")
    declared: Cells = {name: number_cell(cells, name) for name in ("desired_msg_index", "total_messages", "n_chars")}
    declared |= {"n_needles": needles, "date_added": None if date is None else str(date)}
    prefix = text_cell(cells, "random_string_to_prepend")
    return SourceRow(prompt, messages, text_cell(cells, "answer"), prefix, needles, declared=declared)


def _revision(options: Options) -> str:
    return options.revision or options.protocol.revision or FIXED.revision


def _published(options: Options) -> Source:
    needles, revision = published_needles(options.needles), _revision(options)
    origin = Origin(OPENAI_DATASET, revision, OPENAI_COMMITS.get(revision, revision))
    name = f"hub {origin.commit} {needles}"
    return Source(name, lambda: _download(origin, needles), needles, origin, is_publishers=True)


def _download(origin: Origin, needles: int) -> list[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    from inspect_mrcr.data.sources.downloads import hub_errors

    def fetch(*names: str) -> list[Path]:
        return [Path(hf_hub_download(OPENAI_DATASET, n, repo_type="dataset", revision=origin.commit)) for n in names]

    halves = [f"{needles}needle/{needles}needle_{part}.parquet" for part in (0, 1)]
    with hub_errors(OPENAI_DATASET):
        if origin == FIXED:
            return fetch(*halves)
        if origin.revision != "original":  # another commit may have either layout
            with suppress(EntryNotFoundError):
                return fetch(*halves)
        return fetch(f"{needles}needle.parquet")


def _named_files(folder: Path) -> dict[int, list[tuple[int, Path]]]:
    """By needle count, each file with the number of its part, or -1 if it is the whole."""
    found = defaultdict(list)
    for path in (*folder.glob("*needle*"), *folder.glob("*needle/*")):
        if name := _FILE_NAME.fullmatch(path.name):
            found[int(name[1])].append((int(name[2] or -1), path))
    return found


def _find(folder: Path, options: Options) -> Source | None:
    if not (found := _named_files(folder)):
        return None
    count = choose_needles(options.needles, set(found), folder)
    split = sorted(file for file in found[count] if file[0] >= 0)
    whole = [file for file in found[count] if file[0] < 0]
    files = (whole or split) if _revision(options) == "original" else (split or whole)
    if len(dict(files)) < len(files):
        names = ", ".join(str(path.relative_to(folder)) for _, path in files)
        raise MrcrError(f"{folder} holds the same rows under several names ({names}). Keep one copy.")
    return local_source([path for _, path in files], count)


LAB = Lab(
    task=OPENAI_TASK,
    columns=("prompt", "answer", "random_string_to_prepend", "n_needles"),
    read_row=_read_row,
    published=_published,
    find=_find,
    has_names=lambda folder: bool(_named_files(folder)),
    prepared_path=lambda file, needles, part: Path(f"{needles}needle/{needles}needle_{part}{file.suffix.lower()}"),
    verified=FIXED,
    checksums=FIXED_SHA256,
    demo=DEMO_FOLDER,
)
