"""DeepMind's MRCR v2: its columns, its public bucket, and files with its names."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import cache_folder, text_sha256
from inspect_mrcr._util.tables import Cells
from inspect_mrcr.data.sources.source import (
    BadCellError,
    Counts,
    Lab,
    Origin,
    Source,
    SourceRow,
    choose_needles,
    local_source,
    number_cell,
    positive_cell,
    published_needles,
    text_cell,
)
from inspect_mrcr.options.task_options import Options
from inspect_mrcr.rules.bins import Bin, K, M, bins_between
from inspect_mrcr.rules.conversation import Message
from inspect_mrcr.rules.protocols import DEEPMIND_DATASET, DEEPMIND_TASK

BUCKET = "https://storage.googleapis.com/mrcr_v2"
BANDS = bins_between(4 * K, 8 * M)
PREFIX_LENGTH = 12
BY_BAND = Origin(DEEPMIND_DATASET, "v2p1")
# Its rows are numbered differently from the bands', so results on the two are not merged.
UP_TO_128K = Origin(DEEPMIND_DATASET, "v2p1-upto_128K")

_FILE_NAME = re.compile(r"mrcr_v2p1_(\d+)needle_(?:upto_128K|in_\(\d+,(\d+)\))_dynamic_fewshot_text_style_fast\.csv")


def _read_row(cells: Cells) -> SourceRow:
    transcript, answer = text_cell(cells, "queries"), text_cell(cells, "answer")
    length, needles = positive_cell(cells, "context_len"), number_cell(cells, "num_relevant")
    if not (prefix := answer.strip()[:PREFIX_LENGTH]):
        raise BadCellError("answer is blank")
    if cells.get("view_ops", "") is None and cells.get("num_relevant", "") is None:
        raise BadCellError("it ends early, as if the file were cut off")
    return SourceRow(
        prompt=json.dumps([{"role": "user", "content": transcript}]),
        messages=[Message("user", transcript)],
        answer=answer,
        prefix=prefix,
        needles=needles,
        counts=Counts(length, length, number_cell(cells, "answer_token_count") or 0, words=0),
        declared={"n_needles": needles, "view_ops": (cells.get("view_ops") or "")[-1000:] or None},
    )


def _files_at(path: Path) -> list[Path]:
    # DeepMind's own download script writes to a subfolder.
    return sorted([*path.glob("*"), *path.glob("mrcr_v2/*")]) if path.is_dir() else [path]


def _find(path: Path, options: Options) -> Source | None:
    found: dict[int, dict[Bin | None, Path]] = defaultdict(dict)
    for file in _files_at(path):
        if name := _FILE_NAME.fullmatch(file.name):
            found[int(name[1])][Bin.of(int(name[2])) if name[2] else None] = file
    if not found:
        tables = [file for file in _files_at(path) if file.suffix.lower() in (".csv", ".jsonl", ".parquet")]
        return local_source(tables) if len(tables) == 1 else None

    count, bins = choose_needles(options.needles, set(found), path), options.selection.bins
    bands = {band: file for band, file in found[count].items() if band}
    wanted = sorted(band for band in bands if bins is None or band in bins)
    if None in found[count] and not any(band.top <= 128 * K for band in bands):
        if not wanted:
            return local_source([found[count][None]], count, UP_TO_128K)
        if bins is None or bins[0].top <= 128 * K:
            raise MrcrError(
                f"{path} has the upto_128K file and files of longer rows, which are separate measurements. "
                "Run bins=4k-128k and the longer bins one after the other."
            )
    wanted = wanted or sorted(bands)  # the selection will say which bins there are
    return local_source([bands[b] for b in wanted], count, BY_BAND, {bands[b].name: b for b in wanted})


def _published(options: Options) -> Source:
    needles, bins = published_needles(options.needles), options.selection.bins or BANDS
    if bins[-1] > BANDS[-1]:
        raise MrcrError(f"DeepMind's set ends at the bin {BANDS[-1].label}. Set bins within 4k-8m.")
    bucket = os.environ.get("MRCR_DEEPMIND_URL", BUCKET).rstrip("/")
    bands = {
        f"mrcr_v2p1_{needles}needle_in_({bin.bottom},{bin.top})_dynamic_fewshot_text_style_fast.csv": bin
        for bin in bins
    }

    def fetch() -> list[Path]:
        from inspect_mrcr.data.sources.downloads import download

        folder = cache_folder() / "deepmind" / text_sha256(bucket)[:8]
        cure = "Check the network, or pass a local copy, or a folder from `mrcr prepare --to DIR`, as data=."
        return [download(f"{bucket}/{name}", folder / name, cure) for name in bands]

    return Source(f"{bucket} {list(bands)}", fetch, needles, BY_BAND, bands=bands, is_publishers=bucket == BUCKET)


LAB = Lab(
    task=DEEPMIND_TASK,
    columns=("queries", "answer", "context_len"),
    read_row=_read_row,
    published=_published,
    find=_find,
    has_names=lambda folder: any(_FILE_NAME.fullmatch(file.name) for file in _files_at(folder)),
    prepared_path=lambda file, needles, part: Path(file.name),
)
