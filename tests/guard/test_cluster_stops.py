"""A cluster's SIGTERM, and a file system that has no locks."""

import errno
import signal
import threading
from pathlib import Path

import pytest
from inspect_ai.log import list_eval_logs, read_eval_log
from support.processes import Command
from support.rows import file_of
from support.running import mrcr_command, run, run_with_row_1_failing, standing
from support.servers import HANG

from inspect_mrcr import mrcr, resume_runs

fcntl = pytest.importorskip("fcntl")
AS_A_BACKGROUND_JOB = """
import signal, sys
from inspect_ai._cli.main import main
signal.signal(signal.SIGINT, signal.SIG_IGN)
main()
"""


@pytest.mark.parametrize(
    ("command", "control_server"), [("eval", "true"), ("eval-set", "false"), ("eval in the background", "true")]
)
def test_after_sigterm_another_node_buys_only_the_rest(server, monkeypatch, command, control_server):
    server.script = lambda request: HANG if len(server.requests) > 7 else request.answer
    Path("job.py").write_text(AS_A_BACKGROUND_JOB, encoding="utf-8")
    start = [Path("job.py").absolute(), "eval"] if "background" in command else ["inspect", command]
    flags = ["-T", f"data={file_of(12)}", *server.flags(), "--max-connections", 1, "--log-dir", "logs"]
    process = Command(*start, "inspect_mrcr/mrcr", *flags, env={"INSPECT_EVAL_CTL_SERVER": control_server})
    process.wait_until(lambda: len(server.requests) == 8)
    status, output = process.stop(signal.SIGTERM)
    assert status == -signal.SIGTERM
    assert "WARNING" not in output
    [log] = list_eval_logs("logs")
    assert read_eval_log(log, header_only=True).status == "cancelled"

    for name in ("MRCR_CACHE_DIR", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(Path("other node").absolute()))
    server.fail_rows()
    assert mrcr_command("resume", "logs").exit_code == 0
    assert len(server.requests) == 5
    assert standing() == [[12, 1, False, False]]


TRAINER = """
import glob, signal, sys, zipfile
from inspect_ai import eval

def save(number, frame):
    print("The log is closed:", "header.json" in zipfile.ZipFile(*glob.glob("logs/*.eval")).namelist())
    {then}

signal.signal(signal.SIGTERM, save)
eval("inspect_mrcr/mrcr", task_args={{"data": "demo"}}, limit=1, **{model})
print("The trainer goes on.")
"""


@pytest.mark.parametrize("control_server", ["true", "false"])
@pytest.mark.parametrize(("then", "status"), [("sys.exit(7)", 7), ("", 0)])
def test_a_programs_own_handler_is_called_once_the_log_is_closed(server, control_server, then, status):
    server.script = lambda request: HANG
    Path("trainer.py").write_text(TRAINER.format(then=then, model=server.model()), encoding="utf-8")
    process = Command(Path("trainer.py").absolute(), env={"INSPECT_EVAL_CTL_SERVER": control_server})
    process.wait_until(lambda: server.requests)
    exit_status, output = process.stop(signal.SIGTERM)
    assert output.count("The log is closed: True") == 1
    assert exit_status == status
    assert ("The trainer goes on." in output) == (not then)


def test_sigterm_stops_a_resume_and_its_later_runs(server):
    for label in ("a", "b"):
        run_with_row_1_failing(server, **server.model(name=label))
    server.script = lambda request: HANG
    process = Command("mrcr", "resume", "logs", env={"INSPECT_EVAL_CTL_SERVER": "true"})
    process.wait_until(lambda: server.requests)
    assert "Rows with no result: 2." in process.stop(signal.SIGTERM)[1]
    assert len(server.requests) == 1


@pytest.mark.parametrize("data_changes", [False, True])
def test_the_earlier_handler_is_put_back(server, data_changes):
    def earlier(number, frame):
        pass

    during = []
    server.script = lambda request: during.append(signal.getsignal(signal.SIGTERM)) or request.answer
    tasks = [mrcr(data=file_of(2), label=label) for label in "ab"]
    if data_changes:  # the run then ends as it starts
        tasks[0].metadata["mrcr"]["sha256"] = "other"
    original = signal.signal(signal.SIGTERM, earlier)
    try:
        run(tasks, **server.model(), max_tasks=2)
        assert signal.getsignal(signal.SIGTERM) is earlier
    finally:
        signal.signal(signal.SIGTERM, original)
    assert during
    assert earlier not in during


def test_a_run_in_another_thread_needs_no_handler():
    logs = []
    thread = threading.Thread(target=lambda: logs.append(run(mrcr(data=file_of(1)))))
    thread.start()
    thread.join()
    assert logs[0].status == "success"


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def no_locks(request, monkeypatch, cache):
    def refuse(file, operation):
        raise OSError(request.param, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_run_and_its_resume_work_where_there_are_no_locks(server, no_locks):
    run_with_row_1_failing(server)
    assert resume_runs("logs")[0].lacking == 0
    assert server.rows_sent == [1]
    assert [path.suffix for path in Path("logs").iterdir()] == [".eval"]


def test_where_there_are_no_locks_a_resume_still_waits_for_another(server, no_locks, capsys):
    run_with_row_1_failing(server)
    held = Path("logs/.mrcr-resume.lock.held")
    held.write_text("1\nanother-node\n", encoding="utf-8")
    sent_meanwhile = []
    threading.Timer(0.5, lambda: (sent_meanwhile.extend(server.requests), held.unlink())).start()
    resume_runs("logs")
    assert f"If it was killed, delete {held.absolute()}" in capsys.readouterr().err
    assert sent_meanwhile == []
    assert server.rows_sent == [1]
