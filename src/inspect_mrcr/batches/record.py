"""The batches that a run has sent, in a file beside its log, so that a later process can collect them."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from fsspec.core import url_to_fs
from inspect_ai.log import EvalSpec, list_eval_logs, read_eval_log
from pydantic import BaseModel

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.files import folder_of, replacing_anywhere, writing_errors
from inspect_mrcr._util.log_archive import read_summaries, was_cancelled
from inspect_mrcr.guard.live_run import Steering
from inspect_mrcr.log_schema import resume_record_in
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.trust.own_runs import OwnRun, own_run, remember_run

FORMAT = 1
FOLDER = "mrcr-batches"


class SentRequest(NamedTuple):
    row: str
    epoch: int
    fingerprint: str
    """A hash of what it asked, and the endpoint if the provider has several."""


class SentBatch(BaseModel):
    id: str | None = None
    """The provider's. A batch is recorded before it is sent, so one that was stopped on its way has none."""
    sent_at: datetime
    requests: dict[str, SentRequest]
    """By their ids in the batch."""


class BatchRecord(BaseModel):
    format: int
    batches: list[SentBatch] = []
    given_up: list[str] = []
    """The requests, of this log or an earlier one, that the provider failed, or that a resume has left behind."""


class OpenRecord:
    """The record of a run that is going."""

    def __init__(self, spec: EvalSpec, location: str, steering: Steering | None) -> None:
        """`location` is that of its log. A resume's record goes beside the log that it retries."""
        logs = steering.logs if steering else _with_logs_beside(location)
        home = folder_of(logs[0])
        home = home if "://" in home else Path(home).absolute().as_posix()
        self._location = f"{home}/{FOLDER}/{spec.task_id}-{spec.eval_id}.json"  # Inspect's retry keeps the task's id
        self._record = BatchRecord(format=FORMAT)
        self._write()  # even an empty one tells a resume that no batch is missing
        remember_run(spec.task_id, OwnRun(log_folders=[home]))
        resume = resume_record_in(spec.metadata, spec.task_id)
        task_ids = [spec.task_id, *(resume.continues if resume else ())]
        self.uncollected = uncollected_batches(logs, task_ids)
        if steering:  # the samples that it replaces will be in no log
            self.give_up(name for name, key in _logged_requests(logs, task_ids) if key in steering.missing)

    def add(self, batch: SentBatch) -> None:
        self._record.batches.append(batch)
        self._write()

    def give_up(self, names: Iterable[str]) -> None:
        """This also saves a new batch's id. If it can't, the batch is still collected by this process."""
        self._record.given_up += names
        with suppress(MrcrError):
            self._write()

    def _write(self) -> None:
        cure = "No batch is sent without its record, so free some space."
        with writing_errors(self._location, cure), replacing_anywhere(self._location) as scratch:
            scratch.write_text(self._record.model_dump_json(), encoding="utf-8")


def read_records(log_folders: Iterable[str], task_ids: Collection[str]) -> list[BatchRecord]:
    """A run's may be where it first logged to, as after `eval-retry`."""
    records = {name: record for folder in log_folders for name, record in _records_in(folder, task_ids)}
    for folder in {folder for task_id in task_ids for folder in own_run(task_id).log_folders}:
        with suppress(Exception):  # a bucket that the logs were copied from may be out of reach
            records = dict(_records_in(folder, task_ids)) | records
    return list(records.values())


def _records_in(log_folder: str, task_ids: Collection[str]) -> Iterator[tuple[str, BatchRecord]]:
    system, path = url_to_fs(f"{log_folder}/{FOLDER}")
    system.invalidate_cache()
    for file in system.ls(path, detail=False) if system.exists(path) else []:
        name = file.rpartition("/")[2]
        if name.endswith(".json") and name.startswith(tuple(task_ids)):
            yield name, _parsed(system.cat_file(file), f"{log_folder}/{FOLDER}/{name}")


def _parsed(content: bytes, location: str) -> BatchRecord:
    try:
        check_format(json.loads(content)["format"], FORMAT, location)
        return BatchRecord.model_validate_json(content)
    except (ValueError, KeyError, TypeError) as error:
        raise MrcrError(
            f"{location} is damaged, so the batches that it lists can't be collected. Restore it, or else delete it "
            "and run `mrcr resume LOGS --force` to buy their rows again."
        ) from error


def uncollected_batches(logs: list[str], task_ids: Collection[str]) -> list[SentBatch]:
    """Oldest first, each with only the requests that may have a result which no log has."""
    records = read_records(dict.fromkeys(map(folder_of, logs)), task_ids)
    batches = sorted((batch for record in records for batch in record.batches), key=lambda batch: batch.sent_at)
    if not batches:
        return []
    settled = {name for record in records for name in record.given_up}
    settled |= {name for name, _ in _logged_requests(logs, task_ids)}
    for batch in batches:
        batch.requests = {name: request for name, request in batch.requests.items() if name not in settled}
    return [batch for batch in batches if batch.requests]


def _with_logs_beside(location: str) -> list[str]:
    """When Inspect retries a run, its earlier logs are among these."""
    beside = [log.name for log in list_eval_logs(folder_of(location), recursive=False)]
    return list(dict.fromkeys(each.removeprefix("file://") for each in (location, *beside)))


def _logged_requests(logs: list[str], task_ids: Collection[str]) -> Iterator[tuple[str, Key]]:
    for location in logs:
        with suppress(Exception):  # the rows of a damaged log are collected again, which is free
            if read_eval_log(location, header_only=True).eval.task_id not in task_ids:
                continue
            for summary in read_summaries(location):
                if not was_cancelled(summary):
                    key = summary["id"], summary["epoch"]
                    yield from ((name, key) for name in summary["metadata"].get("batch_requests", []))
