"""What we assume when we write a log: of a killed run, or from the samples of several logs.

The second copies the members of the `.eval` archives. Inspect's own writer and its retry build every sample in memory,
which for a full run takes minutes and gigabytes.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from fsspec.core import url_to_fs
from inspect_ai.log import EvalLog, RecoveryNotAvailable, read_eval_log, recover_eval_log, write_eval_log
from pydantic import BaseModel

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import remove_abandoned, replacing_anywhere
from inspect_mrcr._util.log_archive import read_member


class SampleCopy(NamedTuple):
    location: str
    """The log that has the sample."""
    summary: dict[str, Any]
    """Its summary for the new log."""
    new_metadata: dict[str, Any]
    """Keys to change. If there are none, the sample is copied as it is, still compressed."""


def write_joined_log(location: str, header: EvalLog, samples: list[SampleCopy]) -> None:
    """The file there is replaced whole or not at all. It may be one of those that the samples come from."""
    is_local = "://" not in location
    if is_local:
        remove_abandoned(Path(location))
    with replacing_anywhere(location) as scratch, tempfile.TemporaryDirectory() as folder:
        if location.endswith(".json"):
            _write_archive(Path(folder, "joined.eval"), header, samples, folder)
            write_eval_log(read_eval_log(Path(folder, "joined.eval")), scratch, format="json")
        else:
            _write_archive(scratch, header, samples, folder)
        if is_local:
            with suppress(FileNotFoundError):
                shutil.copymode(location, scratch)


def _write_archive(path: Path, header: EvalLog, samples: list[SampleCopy], folder: str) -> None:
    with path.open("wb") as file, ExitStack() as stack:
        locations = {sample.location for sample in samples}
        sources = {location: stack.enter_context(_opened(location, folder)) for location in locations}
        with ZipFile(file, "w", ZIP_DEFLATED) as archive:
            # In Inspect's order, so that a file that loses its end can be mended.
            archive.writestr("_journal/start.json", _as_json(header, include={"version", "eval", "plan"}))
            for sample in samples:
                _copy_sample(sample, *sources[sample.location], archive, file)
            archive.writestr("summaries.json", json.dumps([sample.summary for sample in samples]))
            if header.reductions:
                archive.writestr("reductions.json", f"[{','.join(map(_as_json, header.reductions))}]")
            archive.writestr("header.json", _as_json(header, exclude={"samples", "reductions"}))
        file.flush()
        os.fsync(file.fileno())  # the other logs are deleted next


@contextmanager
def _opened(location: str, folder: str) -> Iterator[tuple[ZipFile, IO[bytes]]]:
    if location.endswith(".json"):
        log, location = read_eval_log(location), f"{tempfile.mkdtemp(dir=folder)}/converted.eval"
        write_eval_log(log, location)
    system, path = url_to_fs(location)
    with system.open(path, "rb") as file, ZipFile(file) as archive:
        yield archive, file


def _copy_sample(
    sample: SampleCopy, source: ZipFile, source_file: IO[bytes], archive: ZipFile, file: IO[bytes]
) -> None:
    member = source.getinfo(f"samples/{sample.summary['id']}_epoch_{sample.summary['epoch']}.json")
    if sample.new_metadata:
        content = json.loads(source.read(member))
        content["metadata"] |= sample.new_metadata
        archive.writestr(member.filename, json.dumps(content), member.compress_type)
        return
    copied = copy(member)
    copied.header_offset = file.tell()
    file.write(_stored_bytes(member, source_file))
    archive.filelist.append(copied)
    archive.start_dir = file.tell()


def _stored_bytes(member: ZipInfo, file: IO[bytes]) -> bytes:
    """A member of the archive as it is on disk, with its own header."""
    file.seek(member.header_offset)
    read_member(file)
    size = file.tell() - member.header_offset
    file.seek(member.header_offset)
    return file.read(size)


def _as_json(model: BaseModel, **fields: Any) -> str:
    """Through `json`, since Pydantic would write the NaN of an unscored row as null."""
    return json.dumps(model.model_dump(mode="json", exclude_none=True, **fields))


def recover_killed(location: str, output: str | None, if_still_going: MrcrError) -> list[str]:
    """Writes a log that also has the rows in Inspect's live buffer, and lists it, unless that was done before."""
    try:
        return [recover_eval_log(location, output, cleanup=output is None, allow_no_buffer=True).location]
    except RecoveryNotAvailable as error:
        if "still running" in str(error):
            raise if_still_going from error
        return []
