"""A resume runs the task that the user ran, with their scorers and their code."""

from pathlib import Path

import pytest
from inspect_ai import score, task_with
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.scorer import Score, includes, match, mean, scorer
from inspect_ai.solver import generate, prompt_template, solver
from support.api_bodies import Reply
from support.processes import Command, python, shell
from support.rows import rows_in_bins, write_rows
from support.running import mrcr_command, only_log, own_task, panel, report_text, run, run_with_row_1_failing, standing
from support.servers import HANG

from inspect_mrcr import MrcrError, mrcr, mrcr_samples, mrcr_scorer, report_rows, resume_runs

TASKS = """
from inspect_ai import Epochs, Task, task, task_with
from inspect_ai.scorer import Score, at_least, mean, metric, score_reducer, scorer
from inspect_ai.solver import generate, system_message
from inspect_mrcr import guarded_generate, mrcr, mrcr_samples, mrcr_scorer

@scorer(metrics=[mean()])
def length(unit=1):
    async def score(state, target):
        return Score(value=len(state.output.completion) / unit)
    return score

@task
def changed(words="Be exact."):
    ours = mrcr(data="rows.jsonl")
    return task_with(ours, solver=[system_message(words), guarded_generate()], scorer=[*ours.scorer, length()])

@task
def written(words="Be exact."):
    solver, scorer = [system_message(words), generate()], [mrcr_scorer(), length(), length(unit=4)]
    return Task(mrcr_samples(data="rows.jsonl"), solver=solver, scorer=scorer, continue_on_fail=True)

@task
def nearly_twice():
    return task_with(mrcr(data="rows.jsonl"), epochs=Epochs(2, at_least(2, 0.5)))

@task
def replaced():
    return task_with(mrcr(data="rows.jsonl"), scorer=length())

@metric
def count():
    return lambda scores: len(scores)

@score_reducer
def first():
    return lambda scores: scores[0]

@task
def counted():
    return Task(mrcr_samples(data="rows.jsonl"), scorer=mrcr_scorer(), metrics=[count()])

@task
def reduced():
    return task_with(mrcr(data="rows.jsonl"), epochs=Epochs(1, first()))
"""


@pytest.fixture(autouse=True)
def rows(in_own_folder):
    write_rows("rows.jsonl", rows_in_bins([3]))


def edit_tasks(old, new):
    Path("tasks.py").write_text(TASKS.replace(old, new), "utf-8")


def test_every_row_gets_a_scorer_that_the_user_added(server):
    server.fail_rows(1)
    task = mrcr(data="rows.jsonl")
    run(task_with(task, scorer=[*task.scorer, includes(), match(location="begin")]), **server.model())
    server.fail_rows()
    resume_runs("logs")
    log = only_log()
    assert [list(sample.scores) for sample in log.samples] == [["mrcr_scorer", "mrcr_outcome", "includes", "match"]] * 3
    assert {each.scored_samples for each in log.results.scores} == {3}
    assert log.eval.scorers[-1].options == {"location": "begin"}


def test_two_scorers_of_one_name_each_keep_their_arguments(server):
    server.fail_rows(1)
    task = mrcr(data="rows.jsonl")
    run(task_with(task, scorer=[*task.scorer, match(location="begin"), match(location="end")]), **server.model())
    server.script = lambda request: f"{request.answer} And more."
    resume_runs("logs")
    [scores] = [sample.scores for sample in only_log().samples if sample.metadata["index"] == 1]
    assert (scores["match"].value, scores["match1"].value) == ("C", "I")


@scorer(metrics=[mean()])
def judge(fails_on):
    async def grade(state, target):
        if state.metadata["index"] in fails_on:
            raise RuntimeError("The judge's key has expired.")
        return Score(value=1)

    return grade


@solver
def fail_after_a_draft():
    async def solve(state, generate):
        raise RuntimeError("The draft could not be revised.")

    return solve


def run_with_judge(server, fails_on, is_first, **changes):
    task = mrcr(data="rows.jsonl")
    scorers = [judge(fails_on), *task.scorer] if is_first else [*task.scorer, judge(fails_on)]
    return run(task_with(task, scorer=scorers, **changes), **server.model())


def resume_of_row_1(server, judge_fails_on, is_first):
    server.fail_rows(1)
    run_with_judge(server, judge_fails_on, is_first)
    server.fail_rows()
    return mrcr_command("resume", "logs")


@pytest.mark.parametrize("is_first", [False, True])
def test_a_reply_is_not_bought_again_because_the_users_scorer_raised_an_error(server, is_first):
    resumed = resume_of_row_1(server, [0], is_first)
    assert (resumed.exit_code, server.rows_sent) == (0, [1])
    assert "A scorer of yours did not finish on 1 replies" in resumed.stderr
    assert standing() == [[3, 1, False, False]]
    assert {each.name: each.scored_samples for each in only_log().results.scores}["mrcr_scorer"] == 3


@pytest.mark.parametrize("is_first", [False, True])
def test_new_replies_are_kept_when_the_users_scorer_raises_on_all_of_them(server, is_first):
    resumed = resume_of_row_1(server, [1], is_first)
    assert "A scorer of yours did not finish on 1 replies" in resumed.stderr
    assert resumed.exit_code == (1 if is_first else 0)  # before ours, it leaves the reply for the next resume to grade
    assert mrcr_command("resume", "logs").exit_code == 0
    assert server.rows_sent == [1]
    assert standing() == [[3, 1, False, False]]


def test_a_bad_reply_gets_no_second_chance_from_an_error_of_the_users_scorer(server):
    server.script = lambda request: "I forget."
    run_with_judge(server, [0], is_first=True, solver=[prompt_template("Think first. {prompt}"), generate()])
    server.fail_rows()
    resume_runs("logs")
    assert server.requests == []
    assert list(report_rows("logs")["official"]) == [0, 0, 0]


def test_a_reply_still_counts_after_the_scorer_that_raised_is_taken_out_of_the_log(server):
    log = read_eval_log(run_with_judge(server, [0, 1, 2], is_first=True).location)
    write_eval_log(score(log, mrcr_scorer(), action="overwrite", model="mrcr/oracle"), log.location)
    assert standing() == [[3, 1, False, False]]


def test_a_draft_that_was_graded_after_its_solver_failed_is_no_result(server):
    run_with_judge(server, [0], is_first=False, solver=[generate(), fail_after_a_draft()], score_on_error=True)
    assert {sample.scores["mrcr_scorer"].value for sample in only_log().samples} == {1}
    assert set(report_rows("logs")["outcome"]) == {"error"}


def test_nothing_is_sent_without_a_scorer_that_only_the_users_program_has(server):
    log = read_eval_log(run_with_row_1_failing(server).location)
    log.eval.scorers.append(log.eval.scorers[0].model_copy(update={"name": "mine"}))
    write_eval_log(log)
    with pytest.raises(MrcrError, match=r"scorer mine can't be rebuilt.*resume_runs"):
        resume_runs("logs")
    assert server.requests == []


def test_replies_that_only_the_users_scorer_has_graded_are_named_as_such_and_graded_for_nothing(server):
    run(task_with(mrcr(data="rows.jsonl"), scorer=includes()), **server.model())
    report, dry = report_text(), mrcr_command("resume", "logs", "--dry-run")
    assert "no grade of ours yet" in report
    assert "not run" not in report
    assert dry.exit_code == 1
    assert "nothing to send.\n  3 replies have no grade of ours yet" in dry.stderr
    assert mrcr_command("resume", "logs").exit_code == 0
    assert len(server.requests) == 3
    assert standing() == [[3, 1, False, False]]
    resume_runs("logs", epochs=2)
    assert {tuple(sample.scores) for sample in only_log().samples} == {("includes", "mrcr_scorer", "mrcr_outcome")}


@pytest.mark.parametrize("answered", [0, 1])
def test_new_rows_get_our_grade_after_a_kill_of_a_run_that_had_only_the_users_scorer(server, answered):
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.script = lambda request: HANG if len(server.requests) > answered else request.answer
    process = Command("inspect", "eval", "tasks.py@replaced", *server.flags(), "--max-samples", 1)
    process.wait_until(lambda: len(server.requests) > answered)
    process.stop()
    server.fail_rows()
    assert shell("mrcr", "resume", "logs")[0] == 0
    assert len(server.requests) == 3 - answered
    assert [list(sample.scores) for sample in only_log().samples] == [["length", "mrcr_scorer", "mrcr_outcome"]] * 3
    assert panel(only_log())["overall"] == 1


def test_a_run_that_ended_at_its_first_error_keeps_the_users_scorer(server):
    server.fail_rows(1)
    task = task_with(mrcr(data="rows.jsonl"), scorer=includes(), continue_on_fail=False)
    assert run(task, **server.model(), max_samples=1).results is None
    server.fail_rows()
    resume_runs("logs")
    assert [list(sample.scores) for sample in only_log().samples] == [["includes", "mrcr_scorer", "mrcr_outcome"]] * 3


def test_a_run_that_was_never_scored_keeps_the_users_scorer(server):
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.fail_rows(1)
    shell("inspect", "eval", "tasks.py@changed", "--no-score", *server.flags())
    server.fail_rows()
    stopped = mrcr_command("resume", "logs")
    assert (stopped.exit_code, server.requests) == (2, [])
    assert "your own: length. Apply each with `inspect score LOG --overwrite --scorer NAME`" in stopped.stderr
    assert shell("inspect", "score", *Path("logs").glob("*.eval"), "--overwrite", "--scorer", "length")[0] == 0
    assert shell("mrcr", "resume", "logs")[0] == 0
    assert server.rows_sent == [1]
    assert [list(sample.scores) for sample in only_log().samples] == [["length", "mrcr_scorer", "mrcr_outcome"]] * 3


@pytest.mark.parametrize("name", ["counted", "reduced"])
def test_replies_are_graded_from_the_program_that_defines_the_tasks_metric_or_reducer(name):
    Path("tasks.py").write_text(TASKS, "utf-8")
    shell("inspect", "eval", f"tasks.py@{name}", "--no-score", "--model", "mrcr/oracle")
    stopped = mrcr_command("resume", "logs")
    assert stopped.exit_code == 2
    assert "resume_runs from the program that defines it" in stopped.stderr
    python(f"{TASKS}\nimport inspect_mrcr\ninspect_mrcr.resume_runs('logs')")
    assert standing() == [[3, 1, False, False]]


@pytest.mark.parametrize(("name", "flags"), [("changed", []), ("written", ["--trust"])])
def test_a_task_in_the_users_file_is_finished_from_any_folder(server, name, flags):
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.fail_rows(1)
    shell("inspect", "eval", f"tasks.py@{name}", "-T", "words=Be brief.", *server.flags())
    [first] = Path("logs").iterdir()
    server.fail_rows()
    assert "-T is for our tasks" in mrcr_command("resume", "logs", "-T", "per_bin=2").stderr
    assert shell("mrcr", "resume", Path("logs").absolute(), *flags, cwd="/")[0] == 0
    assert server.rows_sent == [1]
    assert server.requests[0].messages[0]["content"] == "Be brief."
    log = only_log()
    assert (Path(log.location).name, log.eval.task, log.status) == (first.name, name, "success")
    assert all("length" in sample.scores for sample in log.samples)
    assert panel(log)["overall"] == 1
    assert shell("mrcr", "resume", "logs", "--epochs", 2)[0] == 0
    assert server.rows_sent == [0, 1, 1, 2]
    assert standing() == [[3, 1, False, False]]


def test_a_task_that_the_user_wrote_is_still_one_selection_after_an_upgrade(server):
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.fail_rows(1)
    log = read_eval_log(run("tasks.py@written", **server.model()).location)
    for sample in log.samples:
        sample.metadata["mrcr"]["package_version"], sample.metadata["selection_id"] = "0.5.0", "0123456789ab"
    write_eval_log(log, log.location)
    server.fail_rows()
    assert resume_runs("logs", trust=True)[0].lacking == 0
    assert standing() == [[3, 1, False, False]]


@pytest.mark.parametrize(
    ("flags", "reducer", "value"), [([], "at_least_2", 1), (["--epochs-reducer", "at_least_1"], "at_least_1", 0)]
)
def test_a_tasks_own_reducer_keeps_its_threshold_unless_a_flag_replaced_it(server, flags, reducer, value):
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.fail_rows(1)
    shell("inspect", "eval", "tasks.py@nearly_twice", "--epochs", 2, *flags, *server.flags())
    server.script = lambda request: request.answer[:-1]
    assert shell("mrcr", "resume", "logs")[0] == 0
    log = only_log()
    assert log.eval.config.epochs_reducer == [reducer]
    assert sorted(sample.value for sample in log.reductions[0].samples) == [value, 1, 1]


@pytest.mark.parametrize("solver", ["generate", "guarded_generate"])
def test_a_task_that_the_user_wrote_stops_when_another_model_answers(server, solver):
    edit_tasks(", generate()]", f", {solver}()]")
    server.fail_rows(1, 2)
    shell("inspect", "eval", "tasks.py@written", *server.flags())
    server.fail_rows()
    server.script = lambda request: Reply(request.answer, model="another")
    status, output = shell("mrcr", "resume", "logs", "--trust")
    assert (status, len(server.requests)) == (2, 1)
    assert "now it is another" in output
    assert report_rows("logs")["official"].count() == 1
    assert shell("mrcr", "resume", "logs", "--force")[0] == 0
    assert report_rows("logs")["official"].count() == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: write_rows("rows.jsonl", rows_in_bins([4])), "other data"),
        (lambda: edit_tasks("system_message(words), ", ""), "it had system_message"),
        (lambda: edit_tasks("system_message(words)", "system_message('Guess.')"), "Guess."),
        (lambda: edit_tasks("length()]", "length(unit=1000)]"), "1000"),
        (lambda: edit_tasks("task_with(ours,", "task_with(ours, version=99,"), "another version"),
    ],
)
def test_a_task_that_has_changed_since_is_sent_nothing(server, change, cause):
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.fail_rows(1)
    shell("inspect", "eval", "tasks.py@changed", *server.flags())
    server.fail_rows()
    change()
    status, output = shell("mrcr", "resume", "logs")
    assert (status, server.requests) == (2, [])
    assert cause in output


@pytest.mark.parametrize("cure", [["log", "recover", "--overwrite"], ["eval-retry"]])
def test_a_task_that_was_killed_before_it_logged_a_row_is_not_called_complete(server, cure):
    """Its record is in its samples, and those are still in Inspect's live buffer."""
    Path("tasks.py").write_text(TASKS, "utf-8")
    server.script = lambda request: HANG if len(server.requests) > 1 else request.answer
    process = Command("inspect", "eval", "tasks.py@written", *server.flags(), "--max-samples", 1, "--log-buffer", 9)
    process.wait_until(lambda: len(server.requests) == 2)
    process.stop()
    [killed] = Path("logs").iterdir()
    run(mrcr(data="rows.jsonl"))
    stopped = mrcr_command("resume", "logs")
    assert stopped.exit_code == 2
    assert "inspect log recover --overwrite" in stopped.stderr
    server.fail_rows()
    shell("inspect", *cure, killed)
    assert shell("mrcr", "resume", "logs", "--trust")[0] == 0
    assert len(server.requests) == 2
    assert standing() == [[3, 1, False, False]] * 2


def test_a_program_that_starts_a_run_as_it_is_imported_does_not_start_another(server):
    server.fail_rows(1)
    python(f"{TASKS}\nimport inspect_ai\ninspect_ai.eval(changed, **{server.model()})")
    server.fail_rows()
    status, output = shell("mrcr", "resume", "logs")
    assert (status, server.requests) == (2, [])
    assert '__name__ == "__main__"' in output


def test_a_task_that_no_function_makes_is_refused(server):
    server.fail_rows(1)
    run(own_task(mrcr_samples(data="rows.jsonl")), **server.model())
    with pytest.raises(MrcrError, match="not made by a function with @task"):
        resume_runs("logs", trust=True)
