"""The samples, in our task and in a Task of a user's own."""

import json
from importlib.metadata import version

import pytest
from inspect_ai import task_with
from inspect_ai.model import GenerateConfig
from support.api_bodies import Failure
from support.rows import deepmind_row, make_row, row_of, rows_in_bins, task_of, write_rows
from support.running import ids, mrcr_command, own_task, panel, run, scores

from inspect_mrcr import (
    compare_runs,
    deepmind_mrcr_v2,
    guarded_generate,
    mrcr,
    mrcr_dataset,
    mrcr_outcome,
    mrcr_samples,
    mrcr_scorer,
    report_rows,
    report_table,
)


def test_a_sample_holds_only_its_question_and_facts():
    row = make_row(5, needles=4, asked=3)
    [sample] = mrcr(data=write_rows("rows.jsonl", [row])).dataset
    messages = [message["content"] for message in json.loads(row["prompt"])]
    assert sample.id == "4needle_4k-8k_000"
    assert sample.input == messages[-1]
    assert sample.target == row["answer"]
    before = sum(map(len, messages[: row["desired_msg_index"] + 1]))
    assert sample.metadata["depth"] == pytest.approx(before / row["n_chars"], abs=1e-6)
    facts = {"needles": 4, "bin": "4k-8k", "index": 0, "asked_needle": 3, "date_added": "04-12-2025"}
    assert facts.items() <= sample.metadata.items()


def test_ids_do_not_depend_on_the_selection():
    data = write_rows("rows.jsonl", rows_in_bins([4, 4]))
    whole = {sample.id: sample.target for sample in mrcr(data=data).dataset}
    part = mrcr(data=data, bins="4k-8k", per_bin=2)
    assert [whole[row] for row in ids(part)] == [sample.target for sample in part.dataset]


def mixed_replies(request):
    row = row_of(request)
    if row == 1:
        return Failure(400, "This model's maximum context length is 9 tokens.", {"code": "context_length_exceeded"})
    return [request.answer, request.prefix + request.needle(1), "Sure: " + request.answer][row % 3]


@pytest.mark.parametrize(
    ("selection", "flags"),
    [
        ({"per_bin": 2, "seed": 5, "merge_user_turns": True}, {"epochs": 2}),
        ({"max_row_tokens": "16k"}, {"limit": 3}),
        ({}, {"sample_id": ["*_000", "*_001", "*_004", "*_005"]}),
    ],
)
def test_a_plain_task_sends_scores_and_measures_as_ours_does(server, selection, flags):
    server.script = mixed_replies
    data = write_rows("rows.jsonl", rows_in_bins([5, 2, 2]))
    ours = run(mrcr(data=data, **selection), **server.model("openai"), log_dir="ours", **flags)
    sent, server.requests = server.requests, []
    with_both_scorers = own_task(mrcr_samples(data=data, **selection), scorer=[mrcr_scorer(), mrcr_outcome()])
    own = run(with_both_scorers, **server.model("openai"), log_dir="own", **flags)

    assert sorted(json.dumps(r.body["messages"]) for r in server.requests) == sorted(
        json.dumps(r.body["messages"]) for r in sent
    )
    assert [(str(s.value), s.answer, s.metadata) for s in scores(own)] == [
        (str(s.value), s.answer, s.metadata) for s in scores(ours)
    ]
    assert panel(own) == pytest.approx(panel(ours))
    columns = ["figure", "task_version", "sha256", "selection", "score", "low", "rows_selected", "context_overflow"]
    assert report_table("own")[columns].equals(report_table("ours")[columns])


def test_the_commands_read_a_plain_tasks_log(server):
    run(task_of(6, others=20), log_dir="logs/ours")
    run(own_task(mrcr_samples(data="rows.jsonl", label="mine")), "mrcr/random-reply", log_dir="logs/own")
    table = report_table("logs").query("figure == 'mean_all'")
    assert list(table["line"]) == ["mrcr/oracle", "mrcr/random-reply [mine]"]
    assert len(report_rows("logs/own")) == 6
    assert mrcr_command("compare", "logs/ours", "logs/own").exit_code == 1
    assert mrcr_command("resume", "logs").exit_code == 0


def test_the_methods_of_a_task_that_sets_nothing_name_the_defaults_and_our_version():
    run(own_task(mrcr_samples(4, data="demo"), config=GenerateConfig()), limit=1)
    words = " ".join(mrcr_command("report", "logs", "--all").output.split())
    assert f"default settings, using inspect-mrcr {version('inspect-mrcr')} (task version 1)" in words


def test_a_top_up_leaves_a_users_task_as_it_is(server):
    data = write_rows("rows.jsonl", rows_in_bins([8]))
    run(own_task(mrcr_samples(data=data)), log_dir="own")
    run(mrcr(data=data, per_bin=2), **server.model(), log_dir="ours")
    compare_runs("own", "ours", top_up=True, budget_tokens="1m")
    assert len(server.requests) == 8


def test_a_record_too_large_for_the_summaries_is_read():
    data = write_rows("rows.jsonl", [make_row(0), *(make_row(seed, tokens=600) for seed in range(1, 70))])
    run(own_task(mrcr_samples(data=data, max_row_tokens=900)))
    assert report_rows("logs")["outcome"].value_counts().to_dict() == {"too_long": 69, "right_needle": 1}


def test_deepminds_rows_keep_their_own_grade(server):
    data = write_rows("own.csv", [deepmind_row()])
    server.script = lambda request: "Here: " + deepmind_row()["answer"]
    own, ours = (
        run(task, **server.model()) for task in (own_task(mrcr_samples(data=data)), deepmind_mrcr_v2(data=data))
    )
    assert [panel(log)["mean"] for log in (own, ours)] == [1, 1]
    assert scores(own)[0].metadata == scores(ours)[0].metadata


def test_joined_selections_are_counted_whole_and_the_report_says_why_it_skips_them(server):
    server.script = mixed_replies
    two, four = (mrcr_samples(data=write_rows(f"{n}.jsonl", rows_in_bins([2], n))) for n in (2, 4))
    log = run(own_task([*two, *four], solver=guarded_generate()), **server.model())
    assert panel(log)["unscored"] == 2
    assert "Give each its own Task" in mrcr_command("report", "logs").output


@pytest.mark.parametrize(
    "make_task",
    [lambda task: own_task(task.dataset), lambda task: task_with(task, setup=None)],
    ids=["our dataset alone", "our setup removed"],
)
def test_a_conversation_that_was_never_loaded_gets_an_error_and_no_score(make_task):
    log = run(make_task(mrcr(4, data="demo")), limit=1)
    assert log.status == "error"
    assert scores(log) == []
    assert "mrcr_samples()" in log.samples[0].error.message


def test_mrcr_dataset_in_a_task_names_mrcr_samples_before_any_request(server):
    with pytest.raises(AttributeError, match=r"use mrcr_samples\(\)"):
        run(own_task(mrcr_dataset(4, data="demo")), **server.model())
    assert server.requests == []
