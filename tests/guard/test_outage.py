"""A server that stays down ends the run, and one that comes back loses nothing."""

import logging
from collections import Counter

import pytest
from support.api_bodies import Failure
from support.rows import file_of, make_row, row_of, rows_in_bins, write_rows
from support.running import mrcr_command, results, run
from support.servers import BAD_LUCK, DROP, ModelServer

from inspect_mrcr import mrcr, report_rows, report_table, resume_runs
from inspect_mrcr.guard.wrapper import RETRYING


def rows(count, needles=2):
    return mrcr(data=write_rows(f"rows{needles}.jsonl", [make_row(n, needles) for n in range(count)]))


def dies_after(server, answers, failure):
    server.script = lambda request: request.answer if len(server.requests) <= answers else failure


def tries_after(server, answers):
    return list(Counter(request.prefix for request in server.requests[answers:]).values())


@pytest.mark.parametrize(
    ("failure", "limit"),
    [
        (DROP, "max_retries"),
        (Failure(502, "Bad Gateway"), "max_retries"),
        (Failure(502, "Bad Gateway"), "max_transient_retries"),
        (Failure(429, "No deployments available for selected model"), "max_retries"),
    ],
)
def test_a_server_that_stays_down_is_waited_for_once(server, failure, limit, warnings):
    dies_after(server, 2, failure)
    log = run(rows(12), **server.model(), **{limit: 1}, max_connections=1)
    assert tries_after(server, 2) == [2, 1, 1]
    assert "mrcr resume" in log.error.message
    assert sum(warning.endswith(RETRYING) for warning in warnings) == 1
    assert report_rows("logs")["official"].count() == 2

    server.script = lambda request: request.answer
    [line] = resume_runs("logs")
    assert line.requests == 10
    assert line.lacking == 0


def test_the_limit_on_transient_retries_is_no_setting_of_the_model(server):
    run(rows(2), **server.model(), log_dir="old")
    run(rows(2), **server.model(), log_dir="new", max_transient_retries=1)
    assert report_table(["old", "new"])["settings"].nunique() == 1


def test_epochs_that_fail_together_show_an_outage_too(server):
    dies_after(server, 1, Failure(502, "Bad Gateway"))
    run(rows(1), **server.model(), epochs=9, max_retries=1, max_connections=4, max_samples=4)
    first_four, the_others = 4 * 2, 4 * 1
    assert sum(tries_after(server, 1)) <= first_four + the_others


def test_long_rows_that_fail_are_no_outage(server):
    server.script = lambda request: Failure(500, "Out of memory") if request.size > 10_000 else request.answer
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([2, 2, 2, 2])))
    run(task, **server.model(), max_retries=0, max_connections=1)
    assert Counter(report_rows("logs")["outcome"]) == {"right_needle": 2, "error": 6}


def test_an_answer_ends_the_outage_and_rows_get_their_retries_back(server):
    def script(request):
        is_first_try = sum(each.prefix == request.prefix for each in server.requests) == 1
        return (
            Failure(503, "Busy") if row_of(request) == 1 or (row_of(request) == 3 and is_first_try) else request.answer
        )

    server.script = script
    run(rows(4), **server.model(), max_retries=1, max_connections=1)
    assert report_rows("logs")["outcome"].tolist() == ["right_needle", "error", "right_needle", "right_needle"]


def test_vllms_provider_waits_for_a_server_that_refuses_connections(warnings):
    with ModelServer(is_up=False) as server:

        def come_up(record):
            server.come_up()
            return True

        logger = logging.getLogger("inspect_mrcr.guard.wrapper")
        logger.addFilter(come_up)
        try:
            log = run(rows(1), **server.model("vllm"))
        finally:
            logger.removeFilter(come_up)
    assert sum(warning.endswith(RETRYING) for warning in warnings) == 1
    assert results(log) == ["right_needle"]


def test_a_resume_of_several_lines_waits_for_their_server_once(server):
    server.script = lambda request: BAD_LUCK
    for needles in (2, 4):
        run(rows(1, needles), **server.model())
    dies_after(server, 2, Failure(502, "Bad Gateway"))
    assert mrcr_command("resume", "logs", "--max-retries", 1).exit_code == 1
    assert len(server.requests) == 2 + 2 + 1


def test_a_resume_says_that_it_stopped_at_an_outage(server):
    run(mrcr(data=file_of(6), per_bin=1), **server.model(), max_retries=0, max_connections=1)
    dies_after(server, 2, Failure(502, "Bad Gateway"))
    stopped = mrcr_command("resume", "logs", "-T", "per_bin=6")
    assert stopped.exit_code == 1
    assert "Stopped, because" in stopped.stderr


def test_a_top_up_says_at_once_that_a_server_is_down_and_does_not_wait_twice():
    with ModelServer() as old, ModelServer() as new:
        data = file_of(14)
        for folder, server in {"old": old, "new": new}.items():
            run(mrcr(data=data, per_bin=1), **server.model("vllm"), log_dir=folder, max_retries=0, max_connections=1)
        dies_after(new, 2, Failure(502, "Bad Gateway"))
        command = ["compare", "old", "new", "--margin", 0.3, "--top-up", "--budget-tokens", "1m"]
        stopped = mrcr_command(*command)
        assert stopped.exit_code == 2
        assert "The candidate: Server error" in stopped.stderr
        assert "Stopped the candidate" in stopped.stderr
        assert tries_after(new, 2) == [1, 1, 1]

        new.script = lambda request: request.answer
        assert mrcr_command(*command).exit_code == 0
