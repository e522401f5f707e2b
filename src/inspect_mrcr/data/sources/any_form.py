"""A set in any form that the `datasets` library reads.

Its rows are written to the cache as JSON Lines, in one spelling, so the same rows have the same hash in every form.
"""

import gc
import json
import tempfile
from pathlib import Path
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import CACHE_CURE, cache_folder, file_sha256, writing_errors
from inspect_mrcr.data.sources.source import Source, local_source, stamp_of

SUFFIXES = (".json", ".json.gz", ".jsonl.gz", ".ndjson.gz", ".arrow")
_SAVED = ("state.json", "dataset_dict.json")


def is_dataset(path: Path) -> bool:
    if not path.is_dir():
        return path.name.lower().endswith(SUFFIXES)
    return any(any(path.glob(pattern)) for pattern in (*_SAVED, "*-of-*.parquet", "*/*-of-*.parquet"))


def source_of_object(dataset: Any) -> Source:
    return local_source([_written(dataset, "The dataset")])


def source_at(path: Path) -> Source:
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return Source(str(path), lambda: [_converted(path)], stamp=stamp_of(files))


def _converted(path: Path) -> Path:
    # The library's own cache would go on serving a file that changed within the same modification time.
    with writing_errors(cache_folder(), CACHE_CURE), _scratch_folder() as scratch:
        written = _written(_loaded(path, scratch), str(path))
        gc.collect()  # the dataset maps files of that folder into memory, and Windows can't delete such a file
    return written


def _loaded(path: Path, cache: str) -> Any:
    import datasets

    try:
        if any((path / name).exists() for name in _SAVED):
            return datasets.load_from_disk(str(path))
        if path.is_dir():
            return datasets.load_dataset(str(path), cache_dir=cache)
        return datasets.load_dataset(str(path.parent), data_files=path.name, cache_dir=cache)
    except Exception as error:  # each of its formats has errors of its own
        raise MrcrError(
            f"The datasets library could not read {path}: {str(error.__cause__ or error)[:300].strip()} "
            "Fix it, or give one file of it as data=."
        ) from error


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=cache_folder(), prefix=".scratch-", ignore_cleanup_errors=True)


def _written(dataset: Any, name: str) -> Path:
    if isinstance(dataset, dict):
        if len(dataset) != 1:
            raise MrcrError(
                f"{name} has the splits {', '.join(dataset)}. Give data= one of them, or its file or folder."
            )
        [dataset] = dataset.values()
    with writing_errors(cache_folder(), CACHE_CURE), _scratch_folder() as scratch:
        written = Path(scratch, "rows.jsonl")
        with written.open("w", encoding="ascii", newline="") as file:
            for row in dataset.with_format(None):
                file.write(json.dumps(row, sort_keys=True, default=str) + "\n")
        path = cache_folder() / "sets" / file_sha256(written)[:32] / written.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (path.exists() and file_sha256(path).startswith(path.parent.name)):
            written.replace(path)
    return path
