"""A run may be stopped between a row's reply and its scores."""

import difflib
import signal
import time
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log
from support.processes import shell
from support.rows import rows_in_bins, write_rows
from support.running import run, standing

from inspect_mrcr import mrcr, report_rows, report_table

TASKS = """
import difflib, os, time
import anyio
from inspect_ai import task, task_with
from inspect_ai.model import get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_mrcr import mrcr

STOP = int(os.environ.get("STOP", 0))

@scorer(metrics=[mean()])
def judge():
    async def score(state, target):
        await get_model("mockllm/judge").generate("Is it right?")
        if STOP and state.metadata["index"] == 1:
            await anyio.sleep(0.1)  # for Inspect's live buffer
            os.kill(os.getpid(), STOP)
            await anyio.sleep_forever()
        return Score(value=1)
    return score

@task
def judged(is_first):
    ours = mrcr(data="rows.jsonl")
    return task_with(ours, scorer=[judge(), *ours.scorer] if is_first else [*ours.scorer, judge()])

@task
def slowly_graded():
    def ratio(matcher):
        difflib.SequenceMatcher.ratio = usual
        os.kill(os.getpid(), STOP)
        time.sleep(0.5)
        return usual(matcher)
    ours, usual = mrcr(data="rows.jsonl"), difflib.SequenceMatcher.ratio
    difflib.SequenceMatcher.ratio = ratio
    return ours
"""


@pytest.fixture(autouse=True)
def files(in_own_folder):
    write_rows("rows.jsonl", rows_in_bins([3]))
    Path("tasks.py").write_text(TASKS, "utf-8")


def stop_in_scoring(server, with_signal, task, *flags, client="compatible"):
    model = server.model(client)
    chosen = ["--model", model["model"], "--model-base-url", model["model_base_url"]]
    shell("inspect", "eval", f"tasks.py@{task}", *chosen, *flags, env={"STOP": str(int(with_signal))})


@pytest.mark.parametrize(("with_signal", "is_first"), [(signal.SIGINT, False), (signal.SIGTERM, True)])
def test_a_bad_reply_gets_no_second_chance_from_a_stop_in_the_users_scorer(server, with_signal, is_first):
    server.script = lambda request: "I forget."
    stop_in_scoring(server, with_signal, "judged", "-T", f"is_first={is_first}", "--max-samples", 1)
    server.fail_rows()
    status, output = shell("mrcr", "resume", "logs")
    assert (status, server.rows_sent) == (0, [2])
    assert "A scorer of yours did not finish on 1 replies" in output
    assert list(report_rows("logs")["official"]) == [0, 0, 1]


def test_after_a_kill_the_reply_of_a_judge_is_not_taken_for_the_models(server):
    stop_in_scoring(server, signal.SIGKILL, "judged", "-T", "is_first=true", "--max-samples", 1)
    server.fail_rows()
    assert shell("mrcr", "resume", "logs")[0] == 0
    assert server.rows_sent == [1, 2]
    assert standing() == [[3, 1, False, False]]


def test_a_batchs_reply_is_collected_again_for_the_scorer_that_was_stopped(server):
    Path("batch.json").write_text('{"tick": 0.03, "send_delay": 0.2}', "utf-8")
    stop_in_scoring(server, signal.SIGINT, "judged", "-T", "is_first=false", "--batch", "batch.json", client="openai")
    assert shell("mrcr", "resume", "logs")[0] == 0
    assert len(server.batches) == 1
    [log] = Path("logs").glob("*.eval")
    assert [sample.scores["judge"].value for sample in read_eval_log(log).samples] == [1, 1, 1]


def test_a_reply_that_is_stopped_as_we_grade_it_still_counts_towards_the_cost(server):
    server.script = lambda request: request.answer[:-1]
    stop_in_scoring(server, signal.SIGINT, "slowly_graded", "--limit", 1)
    assert shell("mrcr", "resume", "logs")[0] == 0
    assert server.rows_sent == [0, 0]
    run(mrcr(data="rows.jsonl"), **server.model(), limit=1, log_dir="once")
    twice, once = (report_table(logs, prices={"": "1,1"})["dollars"].iloc[-1] for logs in ("logs", "once"))
    assert twice == pytest.approx(2 * once)


def test_a_time_limit_does_not_fail_a_reply_that_is_slow_to_grade(server, monkeypatch):
    def slow_ratio(matcher):
        time.sleep(2.2)  # Inspect allows half the limit for scoring
        return usual(matcher)

    usual = difflib.SequenceMatcher.ratio
    server.script = lambda request: request.answer[:-1]
    run(mrcr(data="rows.jsonl"), **server.model(), limit=1, log_dir="unlimited")
    monkeypatch.setattr(difflib.SequenceMatcher, "ratio", slow_ratio)
    run(mrcr(data="rows.jsonl"), **server.model(), limit=1, time_limit=4, log_dir="logs")
    assert standing() == [[1, pytest.approx(report_rows("unlimited")["official"][0]), False, False]]
