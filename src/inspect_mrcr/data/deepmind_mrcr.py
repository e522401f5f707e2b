"""Where DeepMind's MRCR v2 is found: its public bucket, or a local CSV file or folder."""

import os
import re
from collections import defaultdict
from pathlib import Path

from inspect_mrcr.data.disk import cache_folder, text_sha256
from inspect_mrcr.data.sources import (
    Origin,
    Source,
    choose_needles,
    existing_path,
    local_source,
    published_needles,
)
from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, K, M, bins_between
from inspect_mrcr.rules.protocols import DEEPMIND_DATASET

BUCKET = "https://storage.googleapis.com/mrcr_v2"
BANDS = bins_between(4 * K, 8 * M)
DEFAULT_BINS = "4k-128k"
BY_BAND = Origin(DEEPMIND_DATASET, "v2p1")
# Its rows are numbered differently from the bands', so results on the two are not merged.
UP_TO_128K = Origin(DEEPMIND_DATASET, "v2p1-upto_128K")

_FILE_NAME = re.compile(r"mrcr_v2p1_(\d+)needle_(?:upto_128K|in_\(\d+,(\d+)\))_dynamic_fewshot_text_style_fast\.csv")


def deepmind_source(data: str | None, needles: int | None, bins: tuple[Bin, ...] | None) -> Source:
    if data is None:
        return _bucket_source(published_needles(needles), bins or BANDS)
    if data.lower() == "demo":
        raise MrcrError("The demo is in OpenAI's format. Run it with the task mrcr, or give a CSV file as data=.")
    path = existing_path(data)
    if not path.is_dir() and path.suffix.lower() != ".csv":
        raise MrcrError(f"{path} is not a .csv file. Sets in OpenAI's format go to the task mrcr.")

    files = sorted(path.glob("*.csv")) if path.is_dir() else [path]
    found: dict[int, dict[Bin | None, Path]] = defaultdict(dict)
    for file in files:
        if name := _FILE_NAME.fullmatch(file.name):
            found[int(name[1])][Bin.of(int(name[2])) if name[2] else None] = file
    if not found and len(files) == 1:
        return local_source(files)
    if not found:
        raise MrcrError(f"{path} holds no files with DeepMind's names. Give one CSV file by its own path.")

    count = choose_needles(needles, set(found), path)
    bands = {band: file for band, file in found[count].items() if band}
    wanted = sorted(band for band in bands if bins is None or band in bins)
    if None in found[count] and not any(band.top <= 128 * K for band in bands):
        if not wanted:
            return local_source([found[count][None]], count, UP_TO_128K)
        if bins is None or bins[0].top <= 128 * K:
            raise MrcrError(
                f"{path} has the upto_128K file and longer bands, which are separate measurements. "
                "Run bins=4k-128k and the longer bins one after the other."
            )
    wanted = wanted or sorted(bands)  # the selection will say which bins there are
    return local_source([bands[b] for b in wanted], count, BY_BAND, {bands[b].name: b for b in wanted})


def _bucket_source(needles: int, bins: tuple[Bin, ...]) -> Source:
    if bins[-1] > BANDS[-1]:
        raise MrcrError(f"DeepMind's set ends at the bin {BANDS[-1].label}. Set bins within 4k-8m.")
    bucket = os.environ.get("MRCR_DEEPMIND_URL", BUCKET).rstrip("/")
    bands = {
        f"mrcr_v2p1_{needles}needle_in_({bin.bottom},{bin.top})_dynamic_fewshot_text_style_fast.csv": bin
        for bin in bins
    }

    def fetch() -> list[Path]:
        from inspect_mrcr.data.download import download

        folder = cache_folder() / "deepmind" / text_sha256(bucket)[:8]
        cure = "Check the network, or pass a local copy, or a folder from `mrcr prepare --to DIR`, as data=."
        return [download(f"{bucket}/{name}", folder / name, cure) for name in bands]

    return Source(f"{bucket} {list(bands)}", fetch, needles, BY_BAND, bands=bands, is_publishers=bucket == BUCKET)
