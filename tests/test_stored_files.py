"""What users stored with each release opens whole, and an unfinished run can be finished."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai import score
from inspect_ai.analysis import evals_df
from inspect_ai.log import read_eval_log, recompute_metrics, write_eval_log
from support.running import PLENTY, STORED, dollars, ids, names_in, outcomes, panel, run, save_table, scores, standing
from support.servers import BAD_LUCK

from inspect_mrcr import (
    MrcrError,
    check_data,
    check_table,
    compare_runs,
    mrcr,
    mrcr_outcome,
    mrcr_samples,
    mrcr_scorer,
    plan_sweep,
    report_rows,
    report_table,
    resume_runs,
    write_report,
)


def test_a_stored_logs_metrics_are_the_same_when_recomputed_or_regraded():
    log = read_eval_log(shutil.copy(STORED / "run.eval", "run.eval"))
    stored = panel(log)
    regraded = score(log, [mrcr_scorer(), mrcr_outcome()], action="overwrite", model="mrcr/oracle")
    recompute_metrics(log)
    for again in (log, regraded):
        assert {name: panel(again)[name] for name in stored} == pytest.approx(stored)


@pytest.mark.parametrize("name", ["aborted.eval", "aborted-no-model-api.eval"])
def test_what_the_first_release_took_for_results_is_left_out_with_or_without_a_regrade(name):
    """Its rows got a whole reply, a wrong needle, an aborted half, a shared window's 500 and a true overflow."""
    path = shutil.copy(STORED / name, ".")
    columns = ["rows_scored", "context_overflow", "error", "unfinished"]
    assert report_table(path).iloc[-1][columns].tolist() == [2, 1, 2, True]
    write_eval_log(score(read_eval_log(path), mrcr_scorer(), action="overwrite", model="mrcr/oracle"), path)
    assert report_table(path).iloc[-1][columns].tolist() == [2, 1, 2, True]


def test_a_regraded_log_of_the_first_release_still_knows_which_rows_it_selected():
    scorers = [mrcr_scorer(), mrcr_outcome()]
    regraded = score(read_eval_log(STORED / "aborted.eval"), scorers, action="overwrite", model="mrcr/oracle")
    write_eval_log(regraded, "regraded.eval")
    recompute_metrics(log := read_eval_log("regraded.eval"))
    assert panel(log)["rows_selected"] == 5
    assert panel(log)["unscored"] == 3


def test_a_regrade_keeps_the_larger_selection_that_a_resume_gave_an_old_sample():
    path = shutil.copy(STORED / "run.eval", ".")
    resume_runs(path, task_args={"bins": "4k-16k"})
    scorers = [mrcr_scorer(), mrcr_outcome()]
    regraded = score(read_eval_log(path), scorers, action="overwrite", model="mrcr/oracle")
    assert [sample.metadata["rows_selected"] for sample in regraded.samples] == [{"4k-8k": 4, "8k-16k": 4}] * 8


def test_a_stored_table_with_replies_gives_them_back_and_is_checked():
    [check] = check_table(STORED / "replies-rows.csv")
    assert check.holds
    assert check.scores == 4
    from_the_log = report_rows(STORED / "run.eval", replies=True)
    assert report_rows(STORED / "replies-rows.csv", replies=True)["reply"].equals(from_the_log["reply"])


@pytest.mark.parametrize("action", ["append", "overwrite"])
@pytest.mark.parametrize("newer", ["aborted.eval", "aborted-scored.eval"])
def test_a_regraded_copy_counts_in_place_of_the_original_beside_it(action, newer):
    path = shutil.copy(STORED / "aborted.eval", ".")
    regraded = score(read_eval_log(path), mrcr_scorer(), action=action, model="mrcr/oracle")
    write_eval_log(regraded, "aborted-scored.eval")
    os.utime(newer, (2e9, 2e9))
    columns = ["rows_scored", "context_overflow", "error", "unfinished"]
    assert report_table([path, "aborted-scored.eval"]).iloc[-1][columns].tolist() == [2, 1, 2, True]


def test_what_the_second_release_stored_opens_and_is_finished(server):
    stored = STORED
    shutil.copytree(stored / "resumed", "logs")
    assert Counter(outcomes()) == {"right_needle": 2, "error": 1}
    assert resume_runs("logs", model_base_url=f"{server.url}/v1")[0].lacking == 0
    assert len(server.requests) == 1
    assert compare_runs(stored / "resumed-rows.json", "logs").by_needles[0].ties == 2

    # Of the bin's four rows, the import had a reply to two, a null for one and no line for the last.
    run(mrcr(2, data="demo", bins="4k-8k"), log_dir="whole")
    assert compare_runs("whole", stored / "imported").by_needles[0].rows_lacking == 2


def test_an_earlier_releases_top_up_log_alone_is_partial_too():
    stored = STORED / "top-up"
    Path("alone").mkdir()
    shutil.copy(next((stored / "candidate").glob("*_mrcr_*.eval")), "alone")
    for alone in ("alone", save_table("alone"), save_table("baseline.csv", "again.json", format="json")):
        assert report_table(alone).iloc[-1][["partial", "unfinished"]].all()
        assert compare_runs(stored / "baseline", alone).gaps
    assert resume_runs("alone", force=True)[0].requests == 1
    assert compare_runs(stored / "baseline", "alone").gaps == []


def test_tables_from_earlier_releases_can_be_reported_on():
    assert names_in([STORED / "rows.csv", STORED / "run.eval"]) == ["stored"]
    assert report_rows(STORED / "rows.csv")["seconds_with_waits"].isna().all()  # unknown, and not 0
    assert report_table(STORED / "rows.csv")["score"].equals(report_table(STORED / "run.eval")["score"])
    for table in ("rows.csv", "top-up-rows.csv", "resumed-rows.json", "nights-rows.csv", "chain-rows.csv"):
        assert r"\label" in write_report(STORED / table, format="latex")
        assert "Points lost" in write_report([STORED / table, STORED / "run.eval"], show_all=True)
    with pytest.raises(MrcrError, match="has no lengths"):
        report_table(STORED / "rows.csv", lengths="6k")
    with pytest.raises(MrcrError, match="has no settings or lengths"):
        plan_sweep(data="demo", pilot=STORED / "rows.csv")


def test_what_users_stored_with_the_first_release_still_opens():
    stored = STORED
    whole = report_table(stored / "run.eval").iloc[-1]
    assert whole[["dataset", "line", "rows_scored", "right_needle", "wrong_needle"]].tolist() == [
        "demo",
        "mrcr/random-needle [stored]",
        4,
        1,
        3,
    ]
    log = read_eval_log(stored / "run.eval")
    assert whole["score"] == pytest.approx(log.results.scores[0].metrics["mean"].value)
    regraded = score(log, mrcr_scorer(), action="overwrite")
    for new, old in zip(scores(regraded), scores(log), strict=True):
        assert new.value == old.value
        assert new.explanation == old.explanation
        assert new.metadata == old.metadata | {"needle_visible": True}
    assert ids(mrcr(data=stored / "prepared")) == ["2needle_4k-8k_000"]
    assert mrcr(data=stored / "prepared").metadata["mrcr"]["recipe"]["writings"] == "built-in"
    assert check_data(data=stored / "prepared").findings == []


def test_a_table_that_was_stored_with_its_first_release_still_opens():
    stored = STORED
    [found] = compare_runs(stored / "rows.csv", stored / "run.eval").by_needles
    assert found.rows == 4
    assert found.ties == 4


def test_a_top_up_that_the_third_release_left_unfinished_is_finished():
    """Each side has two of the bin's four rows, and bought one of them for 6,492 tokens."""
    stored = STORED
    shutil.copytree(stored / "top-up", ".", dirs_exist_ok=True)
    assert compare_runs("baseline", "candidate").by_needles[0].is_sequential
    assert compare_runs(stored / "top-up-rows.csv", "candidate").by_needles[0].ties == 2
    assert compare_runs("baseline", "candidate", margin=0.6, top_up=True, budget_tokens=8000).by_needles[0].rows == 2
    finished = compare_runs("baseline", "candidate", margin=0.6, **PLENTY)
    assert finished.verdict == "pass"
    assert finished.by_needles[0].rows == 4


def test_a_sweep_that_the_first_release_left_unfinished_is_finished_without_paying_again(server):
    """Of its three rows, the second failed."""
    shutil.copytree(STORED / "sweep", "logs")
    [line] = resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert len(server.requests) == 1
    assert panel(read_eval_log(line.log))["rows_scored"] == 3


def test_a_chain_of_logs_from_the_fourth_release_opens_and_is_finished_as_one_log(server):
    """Of its three rows, one was wrong, one was broken off and then answered, and one failed twice."""
    shutil.copytree(STORED / "chain", "logs")
    first = min(Path("logs").iterdir())
    prices = {"": "1000,0"}
    assert outcomes() == outcomes(STORED / "chain-rows.csv") == ["wrong_needle", "right_needle", "error"]
    spent = dollars(prices=prices)

    server.script = lambda request: BAD_LUCK
    resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert dollars(prices=prices) == spent
    server.fail_rows()
    resume_runs("logs")
    assert len(server.requests) == 1
    assert list(Path("logs").glob("*.eval")) == [first]
    assert panel(read_eval_log(first))["overall"] == pytest.approx((0.02706766917293233 + 2) / 3)
    assert names_in(["logs", STORED / "chain-rows.csv"]) == ["m"]


def test_the_first_releases_broken_off_replies_and_false_overflows_are_run_again(server):
    Path("logs").mkdir()
    shutil.copy(STORED / "aborted.eval", "logs")
    server.script = lambda request: BAD_LUCK
    resume_runs("logs", model_base_url=f"{server.url}/v1")
    assert len(server.requests) == 2
    assert standing()[0][0] == 2  # the half of a reply no longer counts
    server.fail_rows()
    assert resume_runs("logs")[0].lacking == 0
    assert len(server.requests) == 2
    assert standing()[0][0] == 4


def test_a_stored_batch_is_collected(server):
    shutil.copytree(STORED / "stopped-batch", "logs")
    [record] = Path("logs/mrcr-batches").iterdir()
    [batch] = json.loads(record.read_bytes())["batches"]
    samples = {sample.id: sample for sample in mrcr_samples(2, data="demo")}
    bodies = {
        name: {"messages": [{"role": message.role, "content": message.text} for message in samples[row].input]}
        for name, (row, _, _) in batch["requests"].items()
    }
    assert server.enqueue(bodies) == batch["id"]
    assert resume_runs("logs", model_base_url=f"{server.url}/v1")[0].lacking == 0
    assert list(server.batches) == [batch["id"]]
    assert outcomes() == ["right_needle"] * 2


def test_a_table_that_was_saved_with_secrets_gives_none_away_and_keeps_its_runs_apart():
    table = STORED / "with-secrets-rows.csv"
    assert len(names_in(table)) == 2
    for options in ({"rows": True}, {"format": "csv"}, {"format": "latex"}, {"format": "md", "show_all": True}):
        assert not re.search("made-up|/srv", write_report(table, **options))


def test_a_joined_log_opens_and_is_finished_in_the_form_that_it_began_with(server):
    """Of its three rows, one was right, one was broken off and then wrong, and one failed twice. It ran on `vllm/`."""
    shutil.copytree(STORED / "joined", "logs")
    assert outcomes() == outcomes(STORED / "joined-rows.csv") == ["right_needle", "wrong_needle", "error"]
    assert dollars(prices={"": "1000,0"}) == pytest.approx(44.337)
    assert resume_runs("logs", model_base_url=f"{server.url}/v1")[0].lacking == 0
    assert evals_df("logs")["tags"].tolist() == [""]  # its count of unscored rows no longer holds
    [request] = server.requests
    assert [message["role"] for message in request.messages[:2]] == ["user", "assistant"]
    assert names_in(["logs", STORED / "joined-rows.csv"]) == ["m"]


def test_a_joined_top_up_is_finished():
    shutil.copytree(STORED / "joined-top-up", ".", dirs_exist_ok=True)
    assert compare_runs("baseline", "candidate").by_needles[0].rows == 2
    assert compare_runs("baseline", "candidate", margin=0.6, **PLENTY).verdict == "pass"


def test_the_log_of_a_users_own_task_keeps_its_scores_and_its_mark():
    rows = report_rows(STORED / "own-task")
    assert rows["official"].tolist() == pytest.approx([1, 0.003945], abs=1e-6)
    assert rows["prompt_cut"].tolist() == [False, True]


def test_a_retry_that_was_killed_before_it_took_its_logs_place_counts_and_is_finished():
    """The run had two rows, and its retry added an epoch."""
    shutil.copytree(STORED / "killed-retry", "logs")
    assert outcomes() == ["right_needle"] * 4
    assert resume_runs("logs")[0].requests == 0
    [log] = Path("logs").glob("[!.]*")
    assert len(read_eval_log(log).samples) == 4
