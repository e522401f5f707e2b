"""What the package assumes of Inspect beyond its documented interface. An upgrade should fail here first."""

import asyncio
import time
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZipFile

import anyio
import inspect_ai
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import (
    RecoveryNotAvailable,
    list_eval_logs,
    read_eval_log,
    read_eval_log_sample_summaries,
    recover_eval_log,
    write_eval_log,
)
from inspect_ai.util import EarlyStop
from support.processes import Command, shell
from support.rows import task_of
from support.running import panel, run
from support.servers import HANG, TOO_LONG

from inspect_mrcr._util.log_archive import SampleCopy, copy_samples, mend_archive, read_summaries
from inspect_mrcr.guard.optional import header_of, start_epochs_together
from inspect_mrcr.guard.servers import HF_ATTRIBUTES


def test_a_finished_log_is_a_zip_archive_with_its_summaries_and_can_be_mended():
    location = run(task_of(2)).location
    assert "summaries.json" in ZipFile(location).namelist()
    for ours, inspects in zip(read_summaries(location), read_eval_log_sample_summaries(location), strict=True):
        assert type(inspects).model_validate(ours) == inspects
    Path("cut.eval").write_bytes(Path(location).read_bytes()[:-200])
    mend_archive(Path("cut.eval"), Path("mended.eval"))
    assert read_eval_log("mended.eval").samples == read_eval_log(location).samples

    summary = next(member for member in ZipFile(location).infolist() if "/summaries/" in member.filename)
    Path("cut.eval").write_bytes(Path(location).read_bytes()[: summary.header_offset])
    mend_archive(Path("cut.eval"), Path("mended.eval"))
    assert read_eval_log_sample_summaries("mended.eval") == []
    assert read_summaries("mended.eval")[0]["scores"]


def test_recovery_says_still_running_of_a_live_run(server):
    server.script = lambda request: HANG
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", "-T", "data=demo", "--limit", 1, *server.flags())
    try:
        process.wait_until(lambda: server.requests)
        with pytest.raises(RecoveryNotAvailable, match="still running"):
            recover_eval_log(list_eval_logs("logs")[0].name.removeprefix("file://"), allow_no_buffer=True)
    finally:
        process.stop()


class Manager:
    """It skips the row that it is given, and makes each other row wait."""

    def __init__(self, skipped=None, wait=0):
        self.skipped, self.wait, self.scheduled = skipped, wait, []

    async def start_task(self, task, samples, epochs):
        return "theirs"

    async def schedule_sample(self, id, epoch):
        self.scheduled.append((id, epoch))
        await anyio.sleep(self.wait)
        return EarlyStop(id=id, epoch=epoch) if id == self.skipped else None

    async def complete_sample(self, id, epoch, scores):
        pass

    async def complete_task(self):
        return {}


def test_a_samples_clock_starts_after_it_is_scheduled():
    started = time.monotonic()
    [sample] = run(Task([Sample("Hello.")], early_stopping=Manager(wait=1))).samples
    assert sample.total_time <= time.monotonic() - started - 1


def test_every_first_epoch_is_scheduled_before_any_second():
    manager = Manager()
    run(Task([Sample("One."), Sample("Two.")], early_stopping=manager), epochs=2, max_samples=1)
    assert manager.scheduled == [(1, 1), (2, 1), (1, 2), (2, 2)]


def test_as_a_task_starts_its_log_has_a_header_its_rows_can_be_ordered_and_its_async_task_outlasts_the_log():
    seen = []

    class Watcher(Manager):
        async def start_task(self, task, samples, epochs):
            header = await header_of(task)
            location = header.location
            seen.append(header.status)
            asyncio.current_task().add_done_callback(lambda _: seen.append(ZipFile(location).namelist()))
            assert start_epochs_together(0, ExitStack())
            return "watcher"

    manager = Watcher()
    run(Task([Sample("One."), Sample("Two.")], early_stopping=manager), epochs=2, max_samples=1)
    assert manager.scheduled == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert seen[0] == "started"
    assert "header.json" in seen[1]


def test_a_sample_inherits_the_context_of_its_runs_start():
    assert panel(run(task_of(3), limit=2))["rows_selected"] == 2


def test_a_solvers_argument_is_logged_by_its_name_attribute():
    assert run(task_of(1)).plan.steps[0].params["rows"] == "Rows"


def test_extensions_are_imported_before_inspect_moves_to_a_task_files_folder(tmp_path):
    Path("tasks").mkdir()
    Path("tasks/where.py").write_text(
        "import os\nfrom inspect_ai import task\n"
        "from inspect_mrcr.options.typed_paths import likely_folders\n"
        "@task\ndef where():\n    raise SystemExit(f'{likely_folders(None)}')\n",
        "utf-8",
    )
    _, output = shell("inspect", "eval", "tasks/where.py", "--model", "mrcr/oracle")
    assert str([str(tmp_path / "tasks"), str(tmp_path)]) in output


def test_the_hf_provider_keeps_its_model_and_tokenizer_as_attributes():
    """Importing it needs PyTorch, so it is run only by tests/real_servers."""
    source = Path(inspect_ai.__file__).with_name("model").joinpath("_providers/hf.py").read_text("utf-8")
    assert [name for name in HF_ATTRIBUTES if f"self.{name}" not in source] == []


@pytest.mark.parametrize("new_metadata", [{}, {"weight": 9}])
def test_inspect_reads_a_log_whose_members_were_copied_from_another(server, new_metadata):
    server.script = lambda request: TOO_LONG if request.prefix.endswith("1") else request.answer + " é\u2028😀"
    log = read_eval_log(run(task_of(2), **server.model()).location)
    copies = [
        SampleCopy(log.location, summary, new_metadata and {"metadata": new_metadata})
        for summary in read_summaries(log.location)
    ]
    copy_samples(copies, Path("joined.eval"), log.reductions)
    write_eval_log(log, "joined.eval", header_only=True)
    for sample in log.samples:
        sample.metadata |= new_metadata
    assert read_eval_log("joined.eval").model_dump_json() == log.model_dump_json()
    assert ZipFile("joined.eval").testzip() is None
    assert len(read_eval_log_sample_summaries("joined.eval")) == 2


def test_eval_set_cuts_a_log_back_to_the_rows_of_its_command_which_is_why_a_widened_one_is_not_its_own():
    inspect_ai.eval_set(task_of(3), "logs", model="mrcr/oracle")
    inspect_ai.eval_set(task_of(3), "logs", model="mrcr/oracle", limit=1, epochs=2)
    [log] = list_eval_logs("logs")
    assert len({summary.id for summary in read_eval_log_sample_summaries(log)}) == 1
