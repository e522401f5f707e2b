"""A run in Inspect's shards is one run, before and after the merge, and after a resume."""

import shutil
from pathlib import Path

import pytest
from inspect_ai.log import list_eval_logs, merge_eval_log_shards, read_eval_log
from support.rows import row_of, rows_in_bins, write_rows
from support.running import panel, report_text, run
from support.servers import BAD_LUCK, TOO_LONG, ModelServer

from inspect_mrcr import mrcr, report_table, resume_runs

COLUMNS = ["figure", "score", "low", "high", "rows_scored", "rows_selected", "partial", "unfinished", "selection"]


def scripted(failing=()):
    def script(request):
        row = row_of(request)
        return BAD_LUCK if row in failing else TOO_LONG if row == 9 else request.answer[: -1 - 9 * row]

    return script


def task():
    return mrcr(data="rows.jsonl")


@pytest.fixture
def machines():
    """Their shards have different shares of each bin, and a row of each has failed."""
    write_rows("rows.jsonl", rows_in_bins([3, 7]))
    with ModelServer() as first, ModelServer() as second:
        for shard, (server, limit) in enumerate([(first, (0, 5)), (second, (5, 10))]):
            server.script = scripted(failing={3, 8})
            run(task(), **server.model(), limit=limit, log_dir=f"logs/run.shards/{shard}")
            server.script, server.requests = scripted(), []
        yield first, second


def test_shards_are_one_run_and_each_is_finished_on_its_own_server(machines, capsys):
    assert report_table("logs")["line"].nunique() == 1
    merge_eval_log_shards("logs/run.eval", task(), allow_incomplete=True)
    assert report_table("logs")["line"].nunique() == 1

    [resumed] = resume_runs("logs")
    assert (resumed.requests, resumed.lacking) == (2, 0)
    assert [len(server.requests) for server in machines] == [1, 1]
    assert len(list_eval_logs("logs")) == 3
    assert "run.eval doesn't have its new rows" in capsys.readouterr().err
    clean = run(task(), **machines[0].model(), log_dir="clean")
    expected = report_table("clean")[COLUMNS]
    assert report_table("logs")[COLUMNS].equals(expected)

    merged = merge_eval_log_shards("logs/run.eval", task()).log
    assert merged.status == "success"
    assert panel(merged) == pytest.approx(panel(clean))
    assert report_table("logs")[COLUMNS].equals(expected)
    shutil.rmtree("logs/run.shards")
    assert report_table("logs")[COLUMNS].equals(expected)


def test_a_merged_log_is_finished_without_its_shards(machines):
    merge_eval_log_shards("logs/run.eval", task(), allow_incomplete=True)
    shutil.rmtree("logs/run.shards")
    assert resume_runs("logs")[0].lacking == 0
    assert sorted(row for server in machines for row in server.rows_sent) == [3, 8]
    clean = run(task(), **machines[0].model(), log_dir="clean")
    assert panel(read_eval_log("logs/run.eval")) == pytest.approx(panel(clean))


def test_other_models_and_other_sets_of_shards_stay_apart(machines):
    run(task(), limit=5, log_dir="logs/run.shards/2")
    Path("logs/again.shards").mkdir()
    run(task(), **machines[0].model(), limit=5, log_dir="logs/again.shards/0")
    assert report_table("logs")["line"].nunique() == 3


def test_the_report_says_that_a_shard_is_missing(machines):
    assert "leaves out" not in report_text()
    shutil.rmtree("logs/run.shards/1")
    assert "leaves out 5 of the rows" in report_text()
