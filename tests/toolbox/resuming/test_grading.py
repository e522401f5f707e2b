"""A resume grades the replies that have no grade of ours, and changes no other score."""

import difflib
import math
import shutil
from pathlib import Path

import pytest
from inspect_ai import Epochs, task_with
from inspect_ai.log import ProvenanceData, TagsEdit, edit_eval_log, edit_score, read_eval_log, write_eval_log
from inspect_ai.scorer import Score, ScoreEdit, mean, scorer
from inspect_ai.solver import generate, solver
from support.processes import shell
from support.rows import rows_in_bins, write_rows
from support.running import mrcr_command, only_log, panel, report_text, run

from inspect_mrcr import mrcr, report_rows, resume_runs

TASKS = """
from inspect_ai import task, task_with
from inspect_ai.scorer import Score, metric, scorer
from inspect_mrcr import mrcr

@metric
def count():
    return lambda scores: len(scores)

@scorer(metrics=[count()])
def counter():
    async def score(state, target):
        assert state.metadata["index"] != 2
        return Score(value=1)
    return score

@task
def counted():
    ours = mrcr(data="rows.jsonl")
    return task_with(ours, scorer=[counter(), *ours.scorer])
"""


@pytest.fixture(autouse=True)
def rows(in_own_folder):
    write_rows("rows.jsonl", rows_in_bins([4]))


@scorer(metrics=[mean()])
def fails_on_row_2():
    async def grade(state, target):
        assert state.metadata["index"] != 2
        return Score(value=1)

    return grade


@pytest.mark.parametrize("failing", [[], [3]])
@pytest.mark.parametrize("names", [None, ("judge", "grade", "columns")])
def test_an_edited_score_and_an_excluded_row_stay_as_the_user_left_them(server, failing, names):
    task = mrcr(data="rows.jsonl")
    scorers = [fails_on_row_2(), *task.scorer]
    server.fail_rows(*failing)
    run(task_with(task, scorer=dict(zip(names, scorers, strict=True)) if names else scorers), **server.model())
    names = names or ("fails_on_row_2", "mrcr_scorer", "mrcr_outcome")
    log = only_log()
    ids = {sample.metadata["index"]: sample.id for sample in log.samples}
    edit_score(log, ids[0], names[1], ScoreEdit(value=0.25))
    edit_score(log, ids[1], names[1], ScoreEdit(value=math.nan, reason="excluded"))
    write_eval_log(log)
    server.fail_rows()

    resume_runs("logs")
    assert server.rows_sent == failing
    assert report_rows("logs")["official"].tolist() == pytest.approx([0.25, math.nan, 1, 1], nan_ok=True)
    log = only_log()
    assert {name for sample in log.samples for name in sample.scores} == set(names)
    assert {each.name: each.scored_samples for each in log.results.scores} == dict(zip(names, [3, 3, 4], strict=True))
    assert len(log.eval.scorers) == 3
    assert "Inspect shows" not in report_text()


def test_a_score_that_the_user_edits_while_a_resume_grades_is_kept(server, monkeypatch):
    def edit_first(matcher):
        monkeypatch.setattr(difflib.SequenceMatcher, "ratio", usual)
        shutil.copy("edited.eval", location)
        return usual(matcher)

    server.script = lambda request: request.answer[:-1]
    task = mrcr(data="rows.jsonl")
    location = run(task_with(task, scorer=[fails_on_row_2(), *task.scorer]), **server.model()).location
    log = only_log()
    edit_score(log, next(each.id for each in log.samples if not each.error), "mrcr_scorer", ScoreEdit(value=0.25))
    write_eval_log(edit_eval_log(log, [TagsEdit(tags_add=["reviewed"])], ProvenanceData(author="a")), "edited.eval")
    usual = difflib.SequenceMatcher.ratio
    monkeypatch.setattr(difflib.SequenceMatcher, "ratio", edit_first)
    mrcr_command("resume", "logs")
    assert mrcr_command("resume", "logs").exit_code == 0
    assert only_log().tags == ["reviewed"]
    assert panel(only_log())["overall"] == pytest.approx(report_rows("logs")["official"].mean())
    assert report_rows("logs")["official"].min() == 0.25


def test_grading_keeps_the_figure_of_a_metric_that_only_the_users_file_defines():
    Path("tasks.py").write_text(TASKS, "utf-8")
    shell("inspect", "eval", "tasks.py@counted", "--model", "mrcr/oracle")
    assert shell("mrcr", "resume", "logs")[0] == 0
    assert panel(only_log()).items() >= {"count": 3, "rows_scored": 4, "overall": 1}.items()


def test_grading_makes_nothing_that_the_log_gives_our_scorer_as_an_argument():
    made = []

    @solver
    def planted():
        made.append(True)
        return generate()

    run(mrcr(data="rows.jsonl"), score=False)
    log = only_log()
    log.eval.scorers[0].options = {"any": {"type": "solver", "name": "planted", "params": {}}}
    write_eval_log(log)
    assert resume_runs("logs")[0].lacking == 0
    assert made == []


@pytest.mark.parametrize(
    ("changes", "log_format"),
    [({}, "json"), ({"epochs": Epochs(2, ["mean", "pass_at_2"])}, "eval"), ({"metrics": [mean()]}, "eval")],
)
def test_a_run_that_was_never_scored_gets_the_log_that_it_would_have_had(changes, log_format):
    task = task_with(mrcr(data="rows.jsonl"), **changes)
    scored = read_eval_log(run(task, "mrcr/random-needle", log_format=log_format, log_dir="scored").location)
    run(task, "mrcr/random-needle", log_format=log_format, score=False)
    resume_runs("logs")
    log = only_log()
    assert log.results == scored.results
    assert reduced_values(log) == reduced_values(scored)
    assert list(map(contents, log.samples)) == list(map(contents, scored.samples))


def reduced_values(log):
    return {(each.scorer, each.reducer, one.sample_id): one.value for each in log.reductions for one in each.samples}


def contents(sample):
    score_events = [event.score for event in sample.events if event.event == "score"]
    return sample.scores, score_events, [message.text for message in sample.messages]
