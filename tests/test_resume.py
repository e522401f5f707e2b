"""`mrcr resume` finishes any run, and no row is answered twice."""

import itertools
import random
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai import Task, task
from inspect_ai.log import list_eval_logs, read_eval_log, write_eval_log
from inspect_ai.solver import SolverSpec, generate, system_message
from support.api_bodies import Failure, Reply
from support.processes import Command
from support.rows import band_name, deepmind_row, make_row, row_of, rows_in_bins, write_rows
from support.running import ROOT, STORED, mrcr_command, run
from support.servers import HANG, ModelServer

from inspect_mrcr import MrcrError, deepmind_mrcr_v2, mrcr, report_table, resume_runs

BAD_LUCK = Failure(400, "Bad luck")


def rows_sent(server):
    return sorted(row_of(request) for request in server.requests)


def reset(server):
    server.script, server.requests = lambda request: request.answer, []


def whole(logs="logs"):
    """Each line's scored rows, mean and marks."""
    lines = report_table(logs).query("figure == 'mean_all'")
    return lines[["rows_scored", "score", "partial", "unfinished"]].to_numpy().tolist()


def run_with_row_1_failing(server, log_dir="logs", task_args=None, **options):
    server.script = lambda request: BAD_LUCK if request.prefix.endswith("1") else request.answer
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([3])), **task_args or {})
    log = run(task, **server.model() | options, log_dir=log_dir)
    reset(server)
    return log


def test_a_timeout_is_raised_and_only_that_row_is_sent(server):
    server.script = lambda request: HANG if request.prefix.endswith("1") else request.answer
    options = server.model(client_timeout=2, max_retries=0)
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3]))), **options, max_retries=0, temperature=0.5)
    reset(server)
    [line] = resume_runs("logs", model_args={"client_timeout": 900})
    assert rows_sent(server) == [1]
    assert line.requests == 1
    assert line.lacking == 0
    assert whole() == [[3, 1, False, False]]
    assert server.requests[0].body["temperature"] == 0.5
    assert read_eval_log(line.log).eval.model_args["client_timeout"] == 900


def test_it_writes_beside_a_file_from_any_folder_and_says_by_its_status_what_is_left(
    server, tmp_path_factory, monkeypatch
):
    log = run_with_row_1_failing(server, tmp_path_factory.mktemp("runs").as_posix(), {"label": "awq", "slim_log": True})
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    dry = mrcr_command("resume", log.location, "--dry-run", "--price", "1000,0")
    assert dry.exit_code == 1
    assert "1 to send" in dry.stderr
    assert "$" in dry.stderr
    assert server.requests == []
    server.script = lambda request: BAD_LUCK
    assert mrcr_command("resume", log.location).exit_code == 1
    reset(server)
    assert [mrcr_command("resume", log.location).exit_code for _ in range(2)] == [0, 0]
    assert rows_sent(server) == [1]
    assert whole(Path(log.location).parent) == [[3, 1, False, False]]
    assert list(Path().iterdir()) == []


def test_overflowed_rows_are_finished_on_a_larger_window_at_another_address(server):
    server.script = lambda request: Failure(400, "prompt is too long") if request.size > 10_000 else request.answer
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 2]))), **server.model())
    with ModelServer() as larger:
        address = ["--model-base-url", f"{larger.url}/v1"]
        assert mrcr_command("resume", "logs", *address).exit_code == 0
        assert larger.requests == []
        assert mrcr_command("resume", "logs", *address, "--overflow").exit_code == 0
        assert rows_sent(larger) == [0, 1]
        assert len(server.requests) == 4
        assert whole() == [[4, 1, False, False]]


def test_widening_runs_only_what_is_new(server):
    data = write_rows("rows.jsonl", rows_in_bins([4, 4, 4]))
    run(mrcr(data=data, bins="4k-8k", per_bin=1, seed=7, max_row_tokens="16k"), **server.model())
    for flags, rows in [("-T per_bin=3", 3), ("-T bins=8k-32k", 6), ("-T per_bin=2", 6), ("-T max_row_tokens=1m", 9)]:
        assert mrcr_command("resume", "logs", *flags.split()).exit_code == 0
        assert len(server.requests) == rows
        assert whole()[0][0] == rows
    sample = mrcr(data=data, per_bin=3, seed=7).dataset
    assert rows_sent(server) == sorted(row.metadata["index"] for row in sample)
    resume_runs("logs", epochs=2)
    assert set(Counter(rows_sent(server)).values()) == {2}
    assert whole() == [[9, 1, False, False]]


def test_deepminds_bands_are_widened_too():
    for top in (8192, 16384):
        write_rows(f"set/{band_name(top)}", [deepmind_row(top, asked, top) for asked in (1, 2)])
    run(deepmind_mrcr_v2(data="set", bins="4k-8k"))
    assert resume_runs("logs", task_args={"bins": "8k-16k"})[0].requests == 2
    assert whole() == [[4, 1, False, False]]


def test_moved_data_is_taken_and_other_data_and_other_measurements_are_refused(server):
    run_with_row_1_failing(server)
    shutil.move("rows.jsonl", "moved.jsonl")
    write_rows("other.jsonl", rows_in_bins([4]))
    for flags, words in [
        ("", "-T data="),
        ("-T data=other.jsonl", "its content differs"),
        ("-T data=moved.jsonl -T seed=1", "another measurement"),
        ("-T data=moved.jsonl -M revision=2", "may change what the model answers"),
        ("--line nobody", "No line is called"),
    ]:
        refused = mrcr_command("resume", "logs", *flags.split())
        assert refused.exit_code == 2
        assert words in refused.stderr
        assert server.requests == []
    assert mrcr_command("resume", "logs", "-T", "data=moved.jsonl").exit_code == 0
    assert rows_sent(server) == [1]


def test_only_the_line_that_is_named(server):
    for label in ("awq", "fp16"):
        run_with_row_1_failing(server, task_args={"label": label})
    assert [line.line for line in resume_runs("logs", line="aw")] == ["openai-api/local/m [awq]"]
    assert sorted(whole()) == [[2, 1, True, True], [3, 1, False, False]]


def test_a_solver_is_announced_and_rebuilt(server):
    Path("method.py").write_text(
        "from inspect_ai.solver import chain, generate, solver, system_message\n"
        "@solver\ndef told(words):\n    return chain(system_message(words), generate())\n",
        "utf-8",
    )
    arguments = {"words": "Be exact."}
    run_with_row_1_failing(server, solver=SolverSpec("method.py@told", arguments, arguments))
    run_with_row_1_failing(server, solver=[system_message("Be brief."), generate()])
    Path("method.py").rename("away.py")
    with pytest.raises(MrcrError, match=r"method\.py was not found"):
        resume_runs("logs")
    Path("away.py").rename("method.py")
    assert f"the code in {Path('method.py').absolute()}@told" in mrcr_command("resume", "logs").stderr
    assert sorted(request.messages[0]["content"] for request in server.requests) == ["Be brief.", "Be exact."]
    assert whole() == [[3, 1, False, False]] * 2


def test_a_task_of_the_users_own_is_refused(server):
    @task
    def mine():
        theirs = mrcr(data="demo")
        return Task(theirs.dataset, metadata=theirs.metadata, scorer=theirs.scorer)

    server.script = lambda request: BAD_LUCK
    run(mine(), **server.model(), limit=1)
    with pytest.raises(MrcrError, match="can't be rebuilt"):
        resume_runs("logs")


def test_a_key_in_a_log_is_not_used(server):
    log = read_eval_log(run_with_row_1_failing(server).location)
    log.eval.model_args |= {"api_key_var": "HOME"}
    write_eval_log(log, log.location)
    [line] = resume_runs("logs")
    assert line.lacking == 0
    assert read_eval_log(line.log).eval.model_args == {}


def test_rows_that_a_limit_stopped_are_run_and_ungraded_ones_are_graded(server):
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2])))
    run(task, **server.model(), message_limit=3, log_dir="limited")
    run(task, **server.model(), score=False, log_dir="ungraded")
    reset(server)
    assert [resume_runs(logs)[0].requests for logs in ("limited", "ungraded")] == [2, 0]
    assert len(server.requests) == 2
    assert whole("limited") == [[2, 1, False, False]]
    assert whole("ungraded") == [[2, 1, False, False]]


def test_the_first_releases_broken_off_replies_and_false_overflows_are_run_again(server):
    Path("logs").mkdir()
    shutil.copy(STORED / "aborted.eval", "logs")
    server.script = lambda request: BAD_LUCK
    resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert len(server.requests) == 2
    assert whole()[0][0] == 2  # the half of a reply no longer counts
    reset(server)
    assert resume_runs("logs")[0].lacking == 0
    assert len(server.requests) == 2
    assert whole()[0][0] == 4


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
    assert rows_sent(server) == [3, 4, 5]
    assert whole() == [[6, 1, False, False]]


@pytest.mark.parametrize("seed", range(2))
def test_any_history_ends_in_one_line_equal_to_a_clean_runs(server, seed):
    rng, answered, state = random.Random(seed), Counter(), {"luck": 0.5, "kill_at": None}

    def script(request):
        row = row_of(request)
        if state["kill_at"] and len(server.requests) >= state["kill_at"]:
            return HANG
        if random.Random(f"{seed} {row} {next(attempts[row])}").random() > state["luck"]:
            return BAD_LUCK if row % 2 else Reply(request.answer[:50], stop="abort")
        answered[row] += 1
        return request.prefix + request.needle(row % 3)

    attempts = [itertools.count() for _ in range(12)]
    server.script = script
    data = write_rows("rows.jsonl", [make_row(n, 4, tokens=9000 * (n % 2)) for n in range(12)])
    run(mrcr(data=data, bins="4k-8k", per_bin=2), **server.model(), max_retries=0, max_connections=1)
    steps = ["", "", "-T per_bin=4", "-T bins=8k-16k", "--epochs 2", "-T per_bin=6"]
    rng.shuffle(steps)
    killed = rng.choice([step for step in steps if step.startswith(("--", "-T bins"))])  # each has rows to send
    for step in steps:
        if step == killed:
            state["kill_at"], before = len(server.requests) + 2, answered.copy()
            process = Command("mrcr", "resume", "logs", *step.split())
            process.wait_until(lambda: len(server.requests) >= state["kill_at"])
            process.stop()
            # Its one reply came a moment before the kill, and may not have been logged yet.
            state["kill_at"], unlogged = None, answered - before
        else:
            assert mrcr_command("resume", "logs", *step.split()).exit_code in (0, 1)
    state["luck"] = 1
    assert mrcr_command("resume", "logs").exit_code == 0
    once_an_epoch = Counter(dict.fromkeys(range(12), 2))
    assert unlogged.total() <= 1
    assert answered in (once_an_epoch, once_an_epoch + unlogged)

    run(mrcr(data=data), **server.model(), epochs=2, log_dir="clean")
    resumed, clean = (report_table(logs).drop(columns="selection") for logs in ("logs", "clean"))
    timeless = [name for name in clean if "seconds" not in name]
    assert resumed[timeless].equals(clean[timeless])


def test_a_live_run_without_a_realtime_log_is_left_alone(server, monkeypatch):
    server.script = lambda request: HANG
    flags = ["-T", "data=demo", "--limit", 1, "--no-log-realtime", *server.flags()]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *flags)
    process.wait_until(lambda: server.requests)
    reset(server)
    assert "still going" in mrcr_command("resume", "logs").stderr
    with monkeypatch.context() as another_machine:
        another_machine.setenv("MRCR_CACHE_DIR", str(Path("other").absolute()))
        assert "add --force" in mrcr_command("resume", "logs").stderr
    assert server.requests == []
    process.stop()
    assert mrcr_command("resume", "logs").exit_code == 0
    assert len(server.requests) == 1


def test_a_log_that_lost_its_end_is_mended(server):
    log = Path(run_with_row_1_failing(server).location)
    log.write_bytes(log.read_bytes()[:-200])
    assert mrcr_command("resume", log).exit_code == 0
    assert rows_sent(server) == [1]
    assert whole() == [[3, 1, False, False]]


@pytest.mark.parametrize("share_kept", [0.5, 0.01])
def test_rows_that_a_damaged_log_may_hold_are_bought_only_with_force(server, share_kept):
    run_with_row_1_failing(server)
    log = Path(resume_runs("logs", epochs=3)[0].log)
    reset(server)
    log.write_bytes(log.read_bytes()[: int(share_kept * log.stat().st_size)])
    stopped = mrcr_command("resume", "logs", "--price", "1000,0")
    assert stopped.exit_code == 2
    assert "$" in stopped.stderr
    assert server.requests == []
    assert mrcr_command("resume", "logs", "--force").exit_code == 0
    assert server.requests


def test_a_disk_that_cannot_be_written_is_a_short_error(server, monkeypatch):
    run_with_row_1_failing(server)
    monkeypatch.setattr("tempfile.tempdir", "/dev/null/nowhere")
    result = mrcr_command("resume", "logs")
    assert result.exit_code == 2
    assert "free space" in result.stderr


def test_after_ctrl_c_the_rows_that_were_answered_are_not_counted_as_lacking(server):
    server.script = lambda request: BAD_LUCK
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([5]))), **server.model(), max_connections=1)
    server.script, server.requests = lambda request: HANG if len(server.requests) > 2 else request.answer, []
    process = Command("mrcr", "resume", "logs")
    process.wait_until(lambda: len(server.requests) == 3)
    assert "Rows with no result: 3." in process.stop(signal.SIGINT)[1]


def test_one_failed_row_does_not_let_every_row_start_at_once(server):
    server.script = lambda request: BAD_LUCK if request.prefix.endswith("1") else request.answer
    run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([8]))), **server.model(), max_connections=1)
    server.script = lambda request: time.sleep(0.1) or request.answer
    samples = read_eval_log(resume_runs("logs", epochs=2)[0].log).samples
    open_rows = [
        {other.id for other in samples if other.started_at <= each.started_at < other.completed_at} for each in samples
    ]
    assert max(map(len, open_rows)) <= 2
