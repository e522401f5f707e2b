"""What we assume of a log on disk: an `.eval` file is a zip archive, and a finished one has `summaries.json`."""

import json
import os
import re
import shutil
import struct
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import fsspec
from inspect_ai.log import EvalLog, read_eval_log, read_eval_log_sample, read_eval_log_sample_summaries
from pydantic import BaseModel

# The fields of a sample that hold its conversation, and are slow to read.
BULKY_FIELDS = {"messages", "events", "events_data", "attachments", "store"}
# A zip member's own header: signature, method, checksum, both sizes, and the lengths of its name and extra field.
_MEMBER_HEADER = struct.Struct("<4s4xH4xIIIHH")
_SIZES_ARE_IN_EXTRA = 0xFFFFFFFF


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
    new_metadata: dict[str, Any]


def copy_samples(samples: list[SampleCopy], header: EvalLog, path: Path) -> None:
    """Writes a log of these samples. Inspect's own writer holds them all in memory, which takes gigabytes."""
    with ExitStack() as stack, path.open("wb") as file:
        locations = {sample.location for sample in samples}
        sources = {location: stack.enter_context(fsspec.open(location, expand=False)) for location in locations}
        archives = {location: ZipFile(source) for location, source in sources.items()}
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            # In Inspect's order, so that a file that loses its end can be mended.
            archive.writestr("_journal/start.json", _as_json(header, include={"version", "eval", "plan"}))
            for location, summary, new_metadata in samples:
                member = archives[location].getinfo(f"samples/{summary['id']}_epoch_{summary['epoch']}.json")
                content = archives[location].read(member)
                if new_metadata:
                    sample = json.loads(content)
                    content = json.dumps(sample | {"metadata": sample["metadata"] | new_metadata}).encode()
                archive.writestr(member.filename, content, member.compress_type)
            summaries = [each.summary | {"metadata": each.summary["metadata"] | each.new_metadata} for each in samples]
            archive.writestr("summaries.json", json.dumps(summaries))
            archive.writestr("reductions.json", f"[{','.join(map(_as_json, header.reductions or []))}]")
            archive.writestr("header.json", _as_json(header, exclude={"samples", "reductions"}))
        file.flush()
        os.fsync(file.fileno())  # the logs that it came from are deleted next


def _as_json(model: BaseModel, **fields: Any) -> str:
    """Through `json`, since Pydantic would write the NaN of an unscored row as null."""
    return json.dumps(model.model_dump(mode="json", exclude_none=True, **fields))


def mend_archive(damaged: Path, mended: Path) -> None:
    """Copy the whole members of an archive that has lost its end, and give them a new directory."""
    size = damaged.stat().st_size
    members: dict[str, ZipInfo] = {}
    shutil.copyfile(damaged, mended)
    with mended.open("r+b") as file:
        end = 0
        while (member := _read_member(file)) and file.tell() <= size:
            if member.filename == "_journal/start.json":  # a retry's log begins as a copy of the earlier one
                members = {name: each for name, each in members.items() if name.startswith("samples/")}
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
