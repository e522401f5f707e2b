"""What a set of files is, judged by its content, and the counts that a prepared folder carries."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.files import file_sha256, joint_sha256, text_sha256, write_text
from inspect_mrcr._util.tables import parquet_footer
from inspect_mrcr.data.sources.source import Counts, Lab, Origin, Source, counts_file
from inspect_mrcr.rules.protocols import CUSTOM_DATASET

# Users keep prepared folders and generated sets, so every later release must read these formats.
PREPARED_FORMAT, SET_FORMAT = 1, 1
RECIPE_KEY = b"inspect_mrcr"


@dataclass(frozen=True)
class Provenance:
    dataset: str
    revision: str
    commit: str | None
    sha256: str
    files: dict[str, str]
    recipe: dict[str, Any] | None
    """How `mrcr generate` made the set, if it did."""
    caveat: str | None
    """Why files that look official are not recorded as such."""

    @property
    def origin(self) -> Origin:
        return Origin(self.dataset, self.revision, self.commit)


@dataclass(frozen=True)
class Prepared:
    origin: Origin
    counts: list[Counts]
    needs: list[str]
    """The hashes of all the files that make up the set."""


def identify(lab: Lab, source: Source, files: list[Path]) -> tuple[Provenance, dict[Path, Prepared]]:
    try:
        hashes = [file_sha256(path) for path in files]
    except OSError as error:
        raise MrcrError(f"Could not read {error.filename}: {error.strerror}. Check its permissions.") from error
    sha256 = joint_sha256(hashes)
    prepared = {
        path: _read_prepared(path, digest)
        for path, digest in zip(files, hashes, strict=True)
        if counts_file(path).exists()
    }
    for path, notes in prepared.items():
        if not set(notes.needs) <= set(hashes):
            raise MrcrError(
                f"{path} is one part of a prepared set, and another part is missing. "
                "Copy the whole folder that `mrcr prepare --to` wrote, and pass that folder as data=."
            )

    recipe = _read_recipe(files[0])
    custom = Origin(CUSTOM_DATASET, (recipe or {}).get("revision") or sha256[:12])
    origins, caveat = {notes.origin for notes in prepared.values()}, None
    if lab.verified and hashes in lab.checksums.values():
        origin = lab.verified
    elif lab.verified and source.origin == lab.verified:
        origin = custom
        caveat = (
            f"The files from the Hub ({files[0].parent}) don't have the official SHA-256, so they are "
            "recorded as a custom set. Check HF_ENDPOINT, then delete them and this package's cache."
        )
    elif len(prepared) == len(files) and len(origins) == 1:
        origin = origins.pop()
    else:
        origin = source.origin or custom
        if any(digest in official for digest in hashes for official in lab.checksums.values()):
            caveat = "Only half of the official set is here, so it is recorded as a custom set. Add the other file."
    names = {path.name: digest for path, digest in zip(files, hashes, strict=True)}
    return Provenance(**asdict(origin), sha256=sha256, files=names, recipe=recipe, caveat=caveat), prepared


def _read_recipe(path: Path) -> dict[str, Any] | None:
    footer = parquet_footer(path)
    if not (footer and footer.metadata and RECIPE_KEY in footer.metadata):
        return None
    recipe: dict[str, Any] = json.loads(footer.metadata[RECIPE_KEY])
    check_format(recipe.get("format"), SET_FORMAT, path)
    return recipe


def as_damaged(lab: Lab, provenance: Provenance) -> Provenance:
    """Records a set with unsolvable rows as a custom one, unless its hashes prove that it is the published set."""
    if provenance.dataset == CUSTOM_DATASET or list(provenance.files.values()) in lab.checksums.values():
        return provenance
    caveat = f"Some rows have no question or needles, so this is recorded as a custom set, not {provenance.dataset}."
    return replace(provenance, dataset=CUSTOM_DATASET, revision=provenance.sha256[:12], commit=None, caveat=caveat)


def write_prepared(path: Path, sha256: str, prepared: Prepared) -> None:
    notes = {"format": PREPARED_FORMAT, "sha256": sha256, **asdict(prepared)}
    write_text(counts_file(path), json.dumps({**notes, "checksum": _checksum(notes)}) + "\n")


def _checksum(notes: dict[str, Any]) -> str:
    return text_sha256(json.dumps(notes, sort_keys=True))


def _read_prepared(path: Path, sha256: str) -> Prepared:
    notes_path = counts_file(path)
    cure = f"Copy the folder again, or delete {notes_path.name} to have the tokens counted anew."
    try:
        notes = json.loads(notes_path.read_bytes())
        check_format(notes["format"], PREPARED_FORMAT, notes_path)
        if notes.pop("checksum") != _checksum(notes):
            raise ValueError("wrong checksum")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MrcrError(f"{notes_path} is damaged. {cure}") from error
    if notes["sha256"] != sha256:
        raise MrcrError(f"{path} has changed since it was prepared, or is cut off. {cure}")
    return Prepared(Origin(**notes["origin"]), [Counts(*row) for row in notes["counts"]], notes["needs"])
