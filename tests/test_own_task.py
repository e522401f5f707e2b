"""The samples and the scorer in a Task of a user's own."""

import json
import random
from difflib import SequenceMatcher
from importlib.metadata import version

import pytest
from inspect_ai import Task, score, task_with
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ChatMessageAssistant, ChatMessageUser, GenerateConfig
from inspect_ai.solver import generate, solver
from support.api_bodies import Failure, Reply
from support.rows import deepmind_row, make_row, row_of, rows_in_bins, write_rows
from support.running import mrcr_command, panel, run, scores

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

PREFIX = {"random_string_to_prepend": "abc123"}


def plain(dataset, **changes):
    parts = {"solver": generate(), "scorer": mrcr_scorer(), "config": GenerateConfig(temperature=0)}
    return Task(dataset=dataset, **parts | changes)


def mixed_replies(request):
    row = row_of(request)
    if row == 1:
        return Failure(400, "This model's maximum context length is 9 tokens.", {"code": "context_length_exceeded"})
    return [request.answer, request.prefix + request.needle(1), "Sure: " + request.answer][row % 3]


@solver
def keep_last(messages):
    async def solve(state, generate):
        state.messages = state.messages[-messages:]
        return await generate(state)

    return solve


@pytest.mark.parametrize(
    ("selection", "flags"),
    [
        ({}, {}),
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
    own_task = plain(mrcr_samples(data=data, **selection), scorer=[mrcr_scorer(), mrcr_outcome()])
    own = run(own_task, **server.model("openai"), log_dir="own", **flags)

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
    run(mrcr(4, data="demo"), log_dir="logs/ours")
    run(plain(mrcr_samples(4, data="demo", label="mine")), "mrcr/random-reply", log_dir="logs/own")
    table = report_table("logs").query("figure == 'mean_all'")
    assert list(table["line"]) == ["mrcr/oracle", "mrcr/random-reply [mine]"]
    assert len(report_rows("logs/own")) == 12
    assert mrcr_command("compare", "logs/ours", "logs/own").exit_code == 1
    assert mrcr_command("resume", "logs").exit_code == 0


def test_the_methods_of_a_task_that_sets_nothing_name_the_defaults_and_our_version():
    run(plain(mrcr_samples(4, data="demo"), config=GenerateConfig()), limit=1)
    words = " ".join(mrcr_command("report", "logs", "--all").output.split())
    assert f"default settings, using inspect-mrcr {version('inspect-mrcr')} (task version 1)" in words


def test_a_top_up_leaves_a_users_task_as_it_is(server):
    data = write_rows("rows.jsonl", rows_in_bins([8]))
    run(plain(mrcr_samples(data=data)), log_dir="own")
    run(mrcr(data=data, per_bin=2), **server.model(), log_dir="ours")
    compare_runs("own", "ours", top_up=True, budget_tokens="1m")
    assert len(server.requests) == 8


def test_a_record_too_large_for_the_summaries_is_read():
    data = write_rows("rows.jsonl", [make_row(0), *(make_row(seed, tokens=600) for seed in range(1, 70))])
    run(plain(mrcr_samples(data=data, max_row_tokens=900)))
    assert report_rows("logs")["outcome"].value_counts().to_dict() == {"too_long": 69, "right_needle": 1}


def test_deepminds_rows_keep_their_own_grade(server):
    data = write_rows("own.csv", [deepmind_row()])
    server.script = lambda request: "Here: " + deepmind_row()["answer"]
    own, ours = (run(task, **server.model()) for task in (plain(mrcr_samples(data=data)), deepmind_mrcr_v2(data=data)))
    assert [panel(log)["mean"] for log in (own, ours)] == [1, 1]
    assert scores(own)[0].metadata == scores(ours)[0].metadata


def test_joined_selections_are_counted_whole_and_the_report_says_why_it_skips_them(server):
    server.script = mixed_replies
    two, four = (mrcr_samples(data=write_rows(f"{n}.jsonl", rows_in_bins([2], n))) for n in (2, 4))
    log = run(plain([*two, *four], solver=guarded_generate()), **server.model())
    assert panel(log)["unscored"] == 2
    assert "Give each its own Task" in mrcr_command("report", "logs").output


def test_a_broken_reply_has_no_score_in_a_plain_task(server):
    server.script = lambda request: Reply(request.answer, stop="abort" if request.prefix[-1] == "0" else "stop")
    log = run(plain(mrcr_samples(data=write_rows("rows.jsonl", rows_in_bins([2])))), **server.model())
    assert [found.reason for found in scores(log)] == ["broken_off", None]
    assert panel(log)["unscored"] == 1
    assert sorted(report_rows("logs")["outcome"]) == ["error", "right_needle"]


@pytest.mark.parametrize(
    "make_task",
    [lambda task: plain(task.dataset), lambda task: task_with(task, setup=None)],
    ids=["our dataset alone", "our setup removed"],
)
def test_a_conversation_that_was_never_loaded_gets_an_error_and_no_score(make_task):
    log = run(make_task(mrcr(4, data="demo")), limit=1)
    assert log.status == "error"
    assert scores(log) == []
    assert "mrcr_samples()" in log.samples[0].error.message
    assert "task_with(" in log.samples[0].error.message


@pytest.mark.parametrize("kept", [1, 5])
def test_a_solver_that_drops_the_conversation_on_purpose_is_scored(kept):
    data = write_rows("rows.jsonl", [make_row()])
    for task in (plain(mrcr_samples(data=data)), mrcr(data=data)):
        log = run(task_with(task, solver=keep_last(kept)))
        regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
        for [found] in (scores(log), scores(regraded)):
            assert found.value < 0.5
            assert found.metadata["needle_visible"] is False


def test_a_conversation_that_a_users_solver_loads_is_scored():
    row = make_row()

    @solver
    def load():
        async def solve(state, generate):
            kinds = {"user": ChatMessageUser, "assistant": ChatMessageAssistant}
            state.messages = [kinds[m["role"]](content=m["content"]) for m in json.loads(row["prompt"])]
            return await generate(state)

        return solve

    assert panel(run(plain(mrcr(data=write_rows("rows.jsonl", [row])).dataset, solver=load())))["mean"] == 1


def test_mrcr_dataset_in_a_task_names_mrcr_samples_before_any_request(server):
    with pytest.raises(AttributeError, match=r"use mrcr_samples\(\)"):
        run(plain(mrcr_dataset(4, data="demo")), **server.model())
    assert server.requests == []


@pytest.mark.parametrize(
    "others", [{}, {"bin": "short", "index": "a", "weight": "heavy", "prompt_tokens": "many", "transcript": ["x"]}]
)
def test_a_sample_needs_only_a_target_and_a_prefix(server, others):
    rng = random.Random(0)
    pairs = [["".join(rng.choices("ab \n", k=300)) + "." for _ in range(2)] for _ in range(5)]
    server.script = lambda request: "abc123" + pairs[int(request.question)][0]
    samples = [Sample(str(n), target="abc123" + gold, metadata=PREFIX | others) for n, (_, gold) in enumerate(pairs)]
    log = run(plain(samples, scorer=[mrcr_scorer(), mrcr_outcome()]), **server.model())
    official = [SequenceMatcher(None, reply, gold).ratio() for reply, gold in pairs]
    assert [sample.scores["mrcr_scorer"].value for sample in log.samples] == official
    assert panel(log)["mean"] == pytest.approx(sum(official) / 5)
    assert panel(log)["rows_scored"] == 5


def test_samples_built_by_hand_are_diagnosed_and_binned_and_can_be_imported():
    kinds = {"user": ChatMessageUser, "assistant": ChatMessageAssistant}
    samples = [
        Sample(
            input=[kinds[message["role"]](content=message["content"]) for message in row["messages"]],
            target=row["answer"],
            metadata={name: row[name] for name in ("random_string_to_prepend", "bin")},
        )
        for row in mrcr_dataset(2, data="demo", per_bin=1)
    ]
    log = run(plain(samples))
    assert {sample.scores["mrcr_scorer"].metadata["outcome"] for sample in log.samples} == {"right_needle"}
    assert [panel(log)[name] for name in ("4k-8k", "auc")] == [1, 1]
    assert "import it with `mrcr grade`" in mrcr_command("report", "logs").output

    mrcr_command("grade", log.location, "--name", "mine", "--data", "demo", "--needles", 2, "--per-bin", 1)
    assert list(report_rows("logs")["outcome"]) == ["right_needle"] * 3


@pytest.mark.parametrize(
    ("target", "metadata", "need"),
    [
        ("abc123Hi", None, "random_string_to_prepend"),
        ("abc123Hi", {"random_string_to_prepend": ""}, "random_string_to_prepend"),
        ("123Hi", {"random_string_to_prepend": 123}, "as text"),
        ("", PREFIX, "target"),
        (["abc123Hi", "abc123Ho"], PREFIX, "one right answer"),
        ("abc123Hi", PREFIX | {"grade": "A"}, "openai or deepmind"),
    ],
)
def test_a_sample_that_cannot_be_graded_gets_one_sentence(target, metadata, need):
    [sample] = run(plain([Sample("Hello.", target=target, metadata=metadata)])).samples
    assert not sample.scores
    assert sample.error.message.startswith("Sample 1 can't be graded: it needs ")
    assert need in sample.error.message
