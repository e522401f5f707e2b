"""A run as a whole: it stops if it can only fail, and keeps what it has paid for."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from inspect_ai import eval_retry, eval_set
from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample_summaries
from support.api_bodies import Failure
from support.processes import Command
from support.rows import file_of, make_row, row_of, task_of, write_rows
from support.running import errors_of, panel, run
from support.servers import BAD_LUCK, HANG

from inspect_mrcr import mrcr, report_table


@pytest.mark.parametrize(
    ("client", "failure", "words", "most_requests"),
    [
        ("openai", Failure(401, "Incorrect API key provided"), "API key", 4),
        ("anthropic", Failure(404, "The model `m` does not exist"), "--model", 4),
        ("openai", Failure(429, "You exceeded your quota", {"code": "insufficient_quota"}), "Top up", 4),
        (
            "openai",
            Failure(400, "Unsupported value: 'temperature' does not support 0 with this model."),
            "--temperature",
            4,
        ),
        ("anthropic", Failure(403, "Not in your region"), "Not in your region", 12),
    ],
)
def test_an_error_that_hits_every_row_stops_the_run(server, client, failure, words, most_requests):
    server.script = lambda request: failure
    log = run(task_of(30), **server.model(client), max_connections=4)
    assert log.status == "error"
    assert words in log.error.message
    assert len(server.requests) <= most_requests


def test_a_server_that_is_down_stops_the_run():
    model = {
        "model": "openai-api/local/m",
        "model_base_url": os.environ["HF_ENDPOINT"],
        "model_args": {"max_retries": 0},
    }
    log = run(task_of(30), **model, max_retries=0, max_connections=4)
    assert "--model-base-url" in log.error.message
    assert len(log.samples) <= 12


def test_stopping_keeps_the_requests_under_way(server):
    def script(request):
        if row_of(request) == 1:
            return Failure(402, "Pay up")
        # Row 0 is under way until the failure is in the log.
        while not any(s.error for info in list_eval_logs("logs") for s in read_eval_log_sample_summaries(info)):
            server.closing.wait(0.05)
        return request.answer

    server.script = script
    log = run(task_of(6), **server.model(), max_connections=2, log_buffer=1)
    assert [error is None for error in errors_of(log)] == [True, False]


def test_a_resumed_run_refuses_changed_data(server):
    def sweep():
        return eval_set(mrcr(data="rows.jsonl"), log_dir="logs", **server.model(), retry_attempts=0)[1][0]

    server.script = lambda request: BAD_LUCK if row_of(request) == 1 else request.answer
    file_of(2)
    first = sweep()
    write_rows("rows.jsonl", [make_row(5), make_row(6)])
    assert "data has changed" in eval_retry(first.location, log_dir="retried")[0].error.message
    assert "data has changed" in sweep().error.message


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_with_the_same_rows_and_no_cache(server, cache, stop):
    server.script = lambda request: HANG if len(server.requests) > 5 else request.answer
    options = ["-T", f"data={file_of(20)}", "-T", "per_bin=12", "--max-connections", "1"]
    process = Command("inspect", "eval", "inspect_mrcr/mrcr", *options, *server.flags())
    process.wait_until(lambda: len(server.requests) == 6)  # one row at a time, so the first five are in the live log
    process.stop(stop)
    answered = {request.prefix for request in server.requests[:5]}
    shutil.rmtree(cache)
    server.fail_rows()

    [stopped] = list_eval_logs("logs")
    selected = read_eval_log(stopped, header_only=True).eval.dataset.sample_ids
    assert report_table("logs")["unfinished"].all()
    [log] = eval_retry(stopped)

    assert sorted(sample.id for sample in log.samples) == sorted(selected)
    assert log.status == "success"
    assert panel(log)["rows_scored"] == 12
    assert panel(log)["mean"] == 1
    assert len(server.requests) == 7
    assert answered & {request.prefix for request in server.requests} == set()
    assert report_table(Path("logs")).query("figure == 'mean_all'")["rows_scored"].tolist() == [12]
