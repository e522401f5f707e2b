"""What we assume of a log on disk: an `.eval` file is a zip archive, and a finished one has `summaries.json`."""

import json
import re
import shutil
import struct
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import fsspec
from inspect_ai.event import Event
from inspect_ai.log import (
    EvalSampleReductions,
    read_eval_log,
    read_eval_log_sample,
    read_eval_log_sample_summaries,
    write_eval_log,
)

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.grouping import grouped

# The fields of a sample that hold its conversation, and are slow to read.
BULKY_FIELDS = {"messages", "events", "events_data", "attachments", "store"}
# A zip member's own header: signature, method, checksum, both sizes, and the lengths of its name and extra field.
_MEMBER_HEADER = struct.Struct("<4s4xH4xIIIHH")
_SIZES_ARE_IN_EXTRA = 0xFFFFFFFF
_KEPT_BY_A_RETRY = ("samples/", "_journal/summaries/1.json")


def read_summaries(location: str) -> list[dict[str, Any]]:
    """Each sample's summary, as JSON. Inspect's own reader validates them, which would be most of a report's time."""
    if location.endswith(".json"):  # Inspect would give those that the file had when it was last read
        return [sample.summary().model_dump() for sample in read_eval_log(location).samples or []]
    with suppress(OSError, BadZipFile, KeyError), ZipFile(location) as archive:
        summaries: list[dict[str, Any]] = json.loads(archive.read("summaries.json"))
        return summaries
    written = {(str(summary.id), summary.epoch): summary for summary in read_eval_log_sample_summaries(location)}
    for row, epoch in _samples_after_last_summary(location):
        written[row, epoch] = read_eval_log_sample(location, row, epoch).summary()
    return [summary.model_dump() for summary in written.values()]


def was_cancelled(summary: dict[str, Any]) -> bool:
    """As by Ctrl-C. The recovery of a killed run marks its unfinished samples in the same way."""
    return str(summary.get("error")).startswith("CancelledError")


def starts_scoring(event: Event) -> bool:
    """Whether the solver has ended, and the sample's scorers begin."""
    return event.event == "span_begin" and event.type == "scorers"


def _samples_after_last_summary(location: str) -> list[tuple[str, int]]:
    """Samples are written some at a time, and then their summaries. A mended log may end between the two."""
    samples: list[tuple[str, int]] = []
    with suppress(OSError, BadZipFile), ZipFile(location) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
            if member.filename.startswith("_journal/summaries/"):
                samples.clear()
            elif sample := re.fullmatch(r"samples/(.+)_epoch_(\d+)\.json", member.filename):
                samples.append((sample[1], int(sample[2])))
    return samples


class SampleCopy(NamedTuple):
    location: str
    """The `.eval` log that has the sample."""
    summary: dict[str, Any]
    changes: dict[str, Any]
    """Fields to replace, and under `metadata` the keys to add. A sample with none is copied much faster."""


def as_archive(location: str, scratch: str) -> str:
    """The log itself, or else a copy of it in the `.eval` format, in that folder."""
    if not location.endswith(".json"):
        return location
    write_eval_log(read_eval_log(location), copy := f"{scratch}/{uuid.uuid4().hex}.eval")
    return copy


def copy_samples(samples: list[SampleCopy], path: Path, reductions: list[EvalSampleReductions] | None = None) -> None:
    """Writes a log that lacks only its header. Inspect's own writer holds every sample in memory at once."""
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for of_one_log in grouped(samples, lambda sample: sample.location):
            with fsspec.open(of_one_log[0].location, expand=False) as file, ZipFile(file) as source:
                for location, summary, changes in of_one_log:
                    member = source.getinfo(f"samples/{summary['id']}_epoch_{summary['epoch']}.json")
                    content = _checked_content(source, member, location)
                    if changes:
                        content = json.dumps(_changed(json.loads(content), changes)).encode()
                    archive.writestr(member.filename, content, member.compress_type)
        summaries = [_changed(sample.summary, sample.changes) for sample in samples]
        archive.writestr("summaries.json", json.dumps(summaries))
        if reductions:
            archive.writestr("reductions.json", f"[{','.join(each.model_dump_json() for each in reductions)}]")


def _changed(sample: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return sample | changes | {"metadata": sample["metadata"] | changes.get("metadata", {})}


def refuse_if_corrupt(location: str) -> None:
    """Inspect's reader doesn't look at checksums, so it may return a reply that has changed on disk."""
    with fsspec.open(location, expand=False) as file, ZipFile(file) as archive:
        for member in archive.infolist():
            _checked_content(archive, member, location)


def _checked_content(archive: ZipFile, member: ZipInfo, location: str) -> bytes:
    try:
        return archive.read(member)
    except Exception as error:  # from zip, zlib or zstd
        cause = f"{member.filename} can't be read in {location} ({error})."
        raise MrcrError(f"{cause} Restore that log from a copy, or start a new run.") from error


def mend_archive(damaged: Path, mended: Path) -> None:
    """Copy the whole members of an archive that has lost its end, and give them a new directory."""
    size = damaged.stat().st_size
    members: dict[str, ZipInfo] = {}
    shutil.copyfile(damaged, mended)
    with mended.open("r+b") as file:
        end = 0
        while (member := _read_member(file)) and file.tell() <= size:
            if member.filename == "_journal/start.json":  # before it, a retry's log has a copy of the earlier one
                members = {name: each for name, each in members.items() if name.startswith(_KEPT_BY_A_RETRY)}
            members[member.filename] = member
            end = file.tell()
        file.seek(end)
        file.truncate()
        with ZipFile(file, "w") as archive:
            archive.filelist = list(members.values())


def _read_member(file: IO[bytes]) -> ZipInfo | None:
    """Leaves the file at the member's end."""
    offset = file.tell()
    try:
        signature, method, checksum, packed, size, name_length, extra_length = _MEMBER_HEADER.unpack(
            file.read(_MEMBER_HEADER.size)
        )
        member = ZipInfo(file.read(name_length).decode())
        extra = file.read(extra_length)
        if packed == _SIZES_ARE_IN_EXTRA:
            size, packed = struct.unpack_from("<QQ", extra, 4)
    except (struct.error, UnicodeError):
        return None
    if signature != b"PK\3\4":
        return None
    member.header_offset, member.compress_type, member.CRC = offset, method, checksum
    member.compress_size, member.file_size = packed, size
    file.seek(packed, 1)
    return member
