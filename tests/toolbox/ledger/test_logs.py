"""Which logs can be read, and what they say of their runs."""

import json
from pathlib import Path

import pytest
from inspect_ai import Epochs, Task, edit_score, task_with
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.scorer import ScoreEdit
from inspect_ai.solver import generate, system_message
from support.rows import file_of, task_of
from support.running import dollars, keep_last, mrcr_command, outcomes, own_task, report_text, run
from support.scripted_logs import write_log

from inspect_mrcr import mrcr, mrcr_samples, mrcr_scorer, report_table
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.toolbox.ledger.reading import read_ledger
from inspect_mrcr.toolbox.ledger.spending import Bill


def test_a_solvers_arguments_tell_lines_apart():
    long = "Be exact. " * 20
    methods = [keep_last(99), keep_last(98), system_message(f"{long}Now."), system_message(f"{long}Please.")]
    for row, method in enumerate(methods):  # on different rows, which would otherwise merge
        run(task_of(4), solver=[method, generate()], limit=(row, row + 1))
    names = set(report_table("logs")["line"])
    assert len(names) == 4
    assert "mrcr/oracle (solver=keep_last(messages=99))" in names
    assert all(name.endswith(")") for name in names)  # none needs a date


def lines(*columns, **options):
    return report_table("logs", **options).query("figure == 'mean_all'")[list(columns)].to_numpy().tolist()


def test_bad_logs_are_skipped_by_name():
    write_log({"4k-8k": [1]})
    Path("logs/broken.eval").write_bytes(b"PK not really")
    for name in ("sums", "sums", "riddles"):
        run(Task([Sample("Hello")], name=name))
    later = write_log({"4k-8k": [1]}, format=2)
    result = mrcr_command("report", "logs", "--format", "json")
    assert {row["line"] for row in json.loads(result.stdout)} == {"lab/model"}
    assert "broken.eval: it can't be read" in result.stderr
    assert f"{later}: it was written" in result.stderr
    assert result.stderr.splitlines()[2:] == ["Skipped the logs of other tasks: riddles, sums."]
    assert mrcr_command("resume", "logs", "--dry-run").stderr.count("sums") == 1


@pytest.mark.parametrize("is_users_task", [False, True])
def test_a_score_that_the_user_has_named_is_found(server, is_users_task):
    server.fail_rows(1)
    named = {"recall": mrcr_scorer()}
    task = (
        own_task(mrcr_samples(data=file_of(3)), scorer=named) if is_users_task else task_with(task_of(3), scorer=named)
    )
    run(task, **server.model(), fail_on_error=False)
    assert outcomes() == ["right_needle", "error", "right_needle"]


def test_the_report_says_when_a_reducer_gives_inspect_another_mean(server):
    server.script = lambda request: request.answer if len(server.requests) == 1 else "No."
    run(task_of(1), **server.model(), epochs=Epochs(2, "max"), max_connections=1)
    report = report_text()
    assert "Inspect shows a mean of 1.000 for m, and ours is 0.500" in report
    assert "the reducer max" in report


@pytest.mark.parametrize("is_recomputed", [False, True])
@pytest.mark.parametrize("edit", [{"value": 0.5}, {"value": "P"}, {"value": 0.5, "metadata": {"note": "Half right"}}])
def test_the_report_says_when_an_edit_gives_inspect_another_mean(edit, is_recomputed):
    log = read_eval_log(run(task_of(2)).location)
    edit_score(log, log.samples[0].id, "mrcr_scorer", ScoreEdit(**edit), recompute_metrics=is_recomputed)
    write_eval_log(log)
    assert lines("score") == [[0.75]]
    assert ("Inspect shows a mean of 1.000" in report_text()) is not is_recomputed


def test_a_log_that_was_not_scored_is_named_as_such():
    run(mrcr(2, data="demo"), limit=1, score=False)
    assert "no grade of ours yet" in report_text()
    assert lines("rows_scored", "error") == [[0, 0]]


def test_only_the_model_arguments_that_may_change_answers_make_another_line():
    for bin, arguments in {"4k-8k": {}, "8k-16k": {"client_timeout": 9}, "16k-32k": {"dtype": "int4"}}.items():
        log = read_eval_log(write_log({bin: [1]}))
        log.eval.model_args = arguments
        write_eval_log(log, log.location)
    assert lines("line", "rows_scored") == [["lab/model", 2], ["lab/model (dtype=int4)", 1]]


def test_a_log_from_before_the_meter_is_billed_for_its_broken_off_attempts_at_its_own_price():
    log = read_eval_log(write_log({"4k-8k": [1]}))
    [sample] = log.samples
    sample.model_usage["lab/model"].total_cost = 1.05  # for its 105 tokens
    broken_off = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    sample.metadata["attempts"] = {"answered": 1, "broken_off": 1, "broken_off_usage": broken_off, "unknown": 2}
    write_eval_log(log, log.location)
    assert dollars() == pytest.approx(1.05 + 1.1)
    assert Bill(read_ledger("logs").runs[0], PriceBook()).uncounted_attempts == 2
