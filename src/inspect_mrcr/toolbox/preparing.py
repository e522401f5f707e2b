"""Get data ready ahead of a run: in the cache, or in a folder to carry to a machine with no network."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from inspect_mrcr._util.console import counts_grid
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import file_sha256, replacing, writing_errors
from inspect_mrcr._util.tables import TABLE_SUFFIXES
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.data.provenance import Prepared, write_prepared
from inspect_mrcr.data.sources.source import Counts
from inspect_mrcr.options.task_options import Data
from inspect_mrcr.options.values import Typed


@dataclass(frozen=True)
class PreparedData:
    dataset: str
    revision: str
    sha256: str
    needles: int
    rows: dict[str, int]
    """By bin."""


def prepare_data(
    *,
    task: str | None = None,
    data: Data = None,
    needles: Typed = None,
    revision: str | None = None,
    bins: Typed = None,
    to: str | Path | None = None,
) -> PreparedData:
    """Download and index one needle count, so that a run needs no network but the model's.

    The arguments are the flags that `mrcr prepare --help` explains.
    """
    rows = rows_for(task, data=data, needles=needles, revision=revision, bins=bins)
    for entry in rows.in_source:  # a damaged row is mended now, while there is still a network
        rows.store.messages(entry)
    provenance = rows.store.provenance
    if to is not None:
        _write_folder(rows, Path(to).expanduser())
    return PreparedData(provenance.dataset, provenance.revision, provenance.sha256, rows.needles, rows.source_counts)


def _write_folder(rows: SelectedRows, folder: Path) -> None:
    """Copy the source's files as they are, each with its token counts and origin beside it."""
    store, hashes = rows.store, rows.store.provenance.files
    files = store.source.files()
    copies = [folder / store.lab.prepared_path(path, rows.needles, part) for part, path in enumerate(files)]
    # What is there already is either this same data, or something that would be lost or mixed in.
    expected = {copy: hashes[path.name] for path, copy in zip(files, copies, strict=True)}
    same_count = [path for path in folder.glob(f"{rows.needles}needle/*") if path.suffix in TABLE_SUFFIXES]
    for old in (*copies, *same_count):
        if old.exists() and file_sha256(old) != expected.get(old):
            raise MrcrError(f"{old} already holds other data. Remove it, or choose another folder for --to.")

    for path, copy in zip(files, copies, strict=True):
        entries = [entry for entry in store.entries if entry.file == path.name]
        counts = [Counts(e.length, e.prompt_tokens, e.answer_tokens, e.words) for e in entries]
        needs = [] if store.source.bands else list(hashes.values())
        write_prepared(copy, expected[copy], Prepared(store.provenance.origin, counts, needs))
        if not copy.exists():
            with writing_errors(copy), replacing(copy) as scratch:
                shutil.copyfile(path, scratch)


def prepared_text(prepared: PreparedData, folder: str | None) -> str:
    done = f"Copy {folder} over, and run with -T data= set to it." if folder else "Ready: a run needs only the model."
    title = f"{prepared.dataset} (revision {prepared.revision}), {prepared.needles} needles, SHA-256 {prepared.sha256}"
    return f"{title}\n{counts_grid(prepared.rows)}\n{done}\n"
