"""What a killed run or a damaged log paid for is kept, and nothing is bought twice."""

import io
import re
import shutil
import signal
import threading
from pathlib import Path
from zipfile import ZipFile

import pytest
from inspect_ai import Task, score
from inspect_ai.log import list_eval_logs, read_eval_log, recover_eval_log, write_eval_log
from inspect_ai.scorer import includes
from support.api_bodies import Reply
from support.processes import Command, python
from support.rows import rows_in_bins, write_rows
from support.running import (
    ROOT,
    mrcr_command,
    only_log,
    resume_without_joining,
    run,
    run_with_row_1_failing,
    spoil_a_checksum,
    standing,
)
from support.servers import BAD_LUCK, HANG

from inspect_mrcr import MrcrError, mrcr, report_rows, resume_runs


def test_a_run_that_is_alive_on_another_machine_is_not_bought(server, monkeypatch):
    server.script = lambda request: HANG
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", "-T", "data=demo", "--limit", 1, *server.flags())
    process.wait_until(lambda: server.requests)
    shutil.copytree("logs", "mounted")
    monkeypatch.setenv("MRCR_CACHE_DIR", str(Path("other").absolute()))
    server.fail_rows()
    with pytest.raises(MrcrError, match="still going"):  # its live buffer shows that
        resume_runs("logs", force=True)
    process.stop()
    for _ in range(2):
        with pytest.raises(MrcrError, match="--force"):
            resume_runs("mounted")
    assert server.requests == []
    assert resume_runs("mounted", force=True)[0].lacking == 0
    assert resume_runs("mounted", epochs=2)[0].requests == 1


def test_rows_that_a_limit_stopped_are_run_and_ungraded_ones_are_graded(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2])))
    run(task, **server.model(), message_limit=3, log_dir="limited")
    run(task, **server.model(), score=False, log_dir="ungraded")
    server.fail_rows()
    assert [resume_runs(logs)[0].requests for logs in ("limited", "ungraded")] == [2, 0]
    assert len(server.requests) == 2
    assert standing("limited") == [[2, 1, False, False]]
    assert standing("ungraded") == [[2, 1, False, False]]


def test_a_killed_run_of_the_root_file_is_finished_by_two_resumes_at_once(server):
    server.script = lambda request: HANG if len(server.requests) > 3 else request.answer
    data = write_rows("rows.jsonl", rows_in_bins([6]))
    process = Command(
        "inspect", "eval", ROOT / "mrcr.py", "-T", f"data={data}", *server.flags(), "--max-connections", 1
    )
    process.wait_until(lambda: len(server.requests) == 4)
    assert "still going" in mrcr_command("resume", "logs").stderr
    process.stop()
    assert resume_runs("logs", dry_run=True)[0].requests == 3
    assert len(list_eval_logs("logs")) == 1

    second_is_waiting = threading.Event()
    server.script, server.requests = lambda request: second_is_waiting.wait(120) and request.answer, []
    first = Command("mrcr", "resume", Path("logs").absolute(), cwd="/")
    first.wait_until(lambda: server.requests)
    second = Command("mrcr", "resume", "logs")
    second.wait_until(lambda: "Waiting" in second.output)
    second_is_waiting.set()
    assert [resume.finish()[0] for resume in (first, second)] == [0, 0]
    assert server.rows_sent == [3, 4, 5]
    assert standing() == [[6, 1, False, False]]


@pytest.mark.parametrize("models", [["m"], ["another", "m"]])
def test_scores_that_the_user_gave_a_recovered_log_are_kept(server, models):
    server.script = lambda request: HANG if len(server.requests) == 3 else request.answer
    flags = ["-T", f"data={write_rows('rows.jsonl', rows_in_bins([3]))}", *server.flags(), "--max-connections", 1]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *flags, "--log-buffer", 1, "--no-log-realtime")
    process.wait_until(lambda: len(server.requests) == 3 and report_rows("logs")["official"].count() == 2)
    process.stop()
    recovered = read_eval_log(recover_eval_log(list_eval_logs("logs")[0].name, allow_no_buffer=True).location)
    write_eval_log(score(recovered, includes(), action="append", model="mrcr/oracle"), recovered.location)
    for model in models:
        server.script = lambda request, model=model: Reply(request.answer, model=model)
        assert mrcr_command("resume", "logs").exit_code == (0 if model == "m" else 2)
    assert ["includes" in sample.scores for sample in only_log().samples] == [True] * 3


def test_a_live_run_without_a_realtime_log_is_left_alone(server, monkeypatch):
    server.script = lambda request: HANG
    flags = ["-T", "data=demo", "--limit", 1, "--no-log-realtime", *server.flags()]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *flags)
    process.wait_until(lambda: server.requests)
    server.fail_rows()
    assert "still going" in mrcr_command("resume", "logs").stderr
    with monkeypatch.context() as another_machine:
        another_machine.setenv("MRCR_CACHE_DIR", str(Path("other").absolute()))
        assert "add --force" in mrcr_command("resume", "logs").stderr
    assert server.requests == []
    process.stop()
    assert mrcr_command("resume", "logs").exit_code == 0
    assert len(server.requests) == 1


def with_zeros_for_its_directory(content):
    """As a power cut can leave a file."""
    return content[: ZipFile(io.BytesIO(content)).start_dir].ljust(len(content), b"\0")


@pytest.mark.parametrize("spoil", [lambda content: content[:-200], with_zeros_for_its_directory])
def test_a_log_that_lost_its_end_is_mended(server, spoil):
    log = Path(run_with_row_1_failing(server).location)
    log.write_bytes(spoil(log.read_bytes()))
    assert mrcr_command("resume", log).exit_code == 0
    assert server.rows_sent == [1]
    assert standing() == [[3, 1, False, False]]


@pytest.mark.parametrize("share_kept", [0.5, 0.01])
def test_rows_that_a_damaged_log_may_hold_are_bought_only_with_force(server, share_kept):
    run_with_row_1_failing(server)
    log = resume_without_joining("logs", epochs=3)
    server.fail_rows()
    log.write_bytes(log.read_bytes()[: int(share_kept * log.stat().st_size)])
    stopped = mrcr_command("resume", "logs", "--price", "1000,0")
    assert stopped.exit_code == 2
    assert "$" in stopped.stderr
    assert server.requests == []
    assert mrcr_command("resume", "logs", "--force").exit_code == 0
    assert server.requests


@pytest.mark.parametrize("others", [[], ["mrcr/oracle"]])
def test_a_run_whose_only_log_is_cut_off_is_priced_and_finished_only_with_force(server, others):
    log = Path(run_with_row_1_failing(server).location)
    for model in others:
        run(mrcr(data="rows.jsonl"), model)
    log.write_bytes(cut := log.read_bytes()[: ZipFile(log).getinfo("summaries.json").header_offset])
    for flags, status in ((["--dry-run"], 1), ([], 2)):
        stopped = mrcr_command("resume", "logs", "--price", "1000,0", *flags)
        assert stopped.exit_code == status
        assert re.findall(r"\S+\.eval", stopped.stderr) == [str(log)]
        assert "1 to send" in stopped.stderr
    assert "add --force" in stopped.stderr
    assert log.read_bytes() == cut
    assert mrcr_command("resume", "logs", "--force").exit_code == 0
    assert server.rows_sent == [1]


@pytest.mark.parametrize("is_graded", [True, False])
def test_a_reply_that_fails_its_checksum_is_neither_graded_nor_copied(server, is_graded):
    server.fail_rows(1)
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2])))
    log = Path(run(task, **server.model(), score=is_graded).location)
    whole = log.read_bytes()
    sample = spoil_a_checksum(log)
    corrupt = log.read_bytes()
    server.fail_rows()
    with pytest.raises(MrcrError, match=f"{sample} can't be read in .*{log.name}.* Restore that log"):
        resume_runs("logs")
    assert (server.requests, log.read_bytes()) == ([], corrupt)
    log.write_bytes(whole)
    assert resume_runs("logs")[0].lacking == 0
    assert server.rows_sent == [1]


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_sweep_with_a_log_that_cant_be_read_is_not_called_complete(flags):
    data = write_rows("rows.jsonl", rows_in_bins([1]))
    run(mrcr(data=data))
    Path(run(mrcr(data=data), "mrcr/random-needle").location).write_bytes(b"")
    stopped = mrcr_command("resume", "logs", *flags)
    assert (stopped.exit_code, stopped.stdout) == (2, "")
    assert "add --force" in stopped.stderr
    assert mrcr_command("resume", "logs", *flags, "--force").exit_code == 0


def test_after_ctrl_c_the_rows_that_were_answered_are_not_counted_as_lacking(server):
    server.script = lambda request: BAD_LUCK
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([5]))), **server.model(), max_connections=1)
    server.script, server.requests = lambda request: HANG if len(server.requests) > 2 else request.answer, []
    process = Command("mrcr", "resume", "logs")
    process.wait_until(lambda: len(server.requests) == 3)
    assert "Rows with no result: 3." in process.stop(signal.SIGINT)[1]


# Each of a resume's calls of Inspect begins by writing a log.
RESUME_WITH_CTRL_C = """
import os, signal, inspect_mrcr.cli
replace = os.replace
def replace_after_ctrl_c(source, target):
    if "_mrcr_" in str(target) and ("mrcr-retry" in str(target)) == {in_retry}:
        os.replace = replace
        os.kill(os.getpid(), signal.SIGINT)
    replace(source, target)
os.replace = replace_after_ctrl_c
inspect_mrcr.cli.main(["resume", "logs"])
"""


@pytest.mark.parametrize("in_retry", [False, True])
def test_ctrl_c_as_a_resume_starts_sends_nothing_and_loses_nothing(server, in_retry):
    run_with_row_1_failing(server)
    status, output = python(RESUME_WITH_CTRL_C.format(in_retry=in_retry))
    assert (status, server.requests) == (1, [])
    assert "Rows with no result: 1." in output
    assert mrcr_command("resume", "logs").exit_code == 0
    assert server.rows_sent == [1]
    assert len(list(Path("logs").glob("[!.]*"))) == 1


def test_a_run_and_its_resume_are_killed_in_a_path_that_reads_as_a_url(server):
    server.script = lambda request: HANG if len(server.requests) in (2, 4) else request.answer
    data = write_rows("rows.jsonl", rows_in_bins([3]))
    flags = ["-T", f"data={data}", *server.flags(), "--max-connections", 1, "--log-dir", "run#2"]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *flags)
    process.wait_until(lambda: len(server.requests) == 2)
    process.stop()
    process = Command("mrcr", "resume", "run#2")
    process.wait_until(lambda: len(server.requests) == 4)
    process.stop()
    assert resume_runs("run#2")[0].requests == 1
    assert standing("run#2") == [[3, 1, False, False]]
    assert len(list(Path().rglob("*.eval*"))) == 1


def test_nothing_is_sent_from_a_folder_that_cant_be_locked(server):
    run_with_row_1_failing(server)
    Path("logs/.mrcr-resume.lock").mkdir()
    with pytest.raises(MrcrError, match="a folder that can be written"):
        resume_runs("logs")
    assert server.requests == []


def test_a_copy_that_a_kill_left_half_written_is_deleted(server):
    log = Path(run_with_row_1_failing(server).location)
    log.with_name(f".{log.name}.0123abcd.partial").write_bytes(log.read_bytes()[:1000])
    resume_runs("logs")
    assert list(log.parent.glob("*.partial")) == []


def test_a_log_of_another_task_is_named_and_passed_over():
    run(mrcr(data="demo"), limit=1)
    other = run(Task(), "mockllm/model")
    with pytest.raises(MrcrError, match="None of those is an MRCR log"):
        resume_runs(other.location)
    resumed = mrcr_command("resume", "logs")
    assert resumed.exit_code == 0
    assert resumed.stderr.count("Skipped the logs of other tasks") == 1
