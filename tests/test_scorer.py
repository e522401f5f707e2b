"""The scorer grades only the model's own answer, under any solver, in any task and in a regrade."""

import json
import random
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path

import pytest
from inspect_ai import score, task_with
from inspect_ai.agent import AgentSubmit, react
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ChatMessageAssistant, ChatMessageUser, get_model
from inspect_ai.solver import basic_agent, generate, solver
from support.api_bodies import Failure, Reply
from support.rows import make_row, prose, row_of, rows_in_bins, write_rows
from support.running import keep_last, mrcr_command, own_task, panel, results, run, scores
from support.servers import TOO_LONG

from inspect_mrcr import (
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


@pytest.mark.parametrize("slim_log", [False, True])
def test_a_log_is_regraded_with_no_data_and_no_model(server, cache, slim_log):
    replies = [lambda r: r.prefix + r.needle(1)[:-5], lambda r: TOO_LONG, lambda r: r.answer]
    server.script = lambda request: replies[row_of(request)](request)
    first = run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([3])), slim_log=slim_log), **server.model())
    Path("rows.jsonl").unlink()
    assert len(first.samples[0].messages) == (2 if slim_log else 13)

    again = score(
        read_eval_log(first.location), [mrcr_scorer(), mrcr_outcome()], action="overwrite", model="mrcr/oracle"
    )

    assert [(s.metadata, s.explanation) for s in scores(again)] == [(s.metadata, s.explanation) for s in scores(first)]
    assert [s.metadata["outcome"] for s in scores(again)] == ["wrong_needle", "context_overflow", "right_needle"]
    assert panel(again) == panel(first)
    assert len(server.requests) == 3


def one_row(**options):
    return mrcr(data=write_rows("rows.jsonl", [make_row(0, 4, asked=1, others=9)]), **options)


def submit(answer, words=""):
    call = {"id": "1", "type": "function", "function": {"name": "submit", "arguments": json.dumps({"answer": answer})}}
    return Reply(words, stop="tool_calls", extra={"tool_calls": [call]})


@pytest.mark.parametrize("slim_log", [False, True])
def test_a_shortened_prompt_is_diagnosed_against_the_whole_row(server, slim_log):
    server.script = lambda request: request.answer  # the first of the needles that are left
    log = run(one_row(slim_log=slim_log), **server.model(), solver=[keep_last(19), guarded_generate()])
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    for [found] in (scores(log), scores(regraded)):
        facts = [found.metadata[name] for name in ("outcome", "returned_needle", "needle_visible", "prompt_cut")]
        assert facts == ["wrong_needle", 3, False, False]
        assert len(found.explanation.splitlines()) == 2  # what it returned, and that the needle was not sent
    assert panel(log)["needle_visible"] == 0
    assert report_table("logs").iloc[0]["needle_visible"] == 0


def test_an_agents_submitted_answer_is_diagnosed(server):
    server.script = lambda request: submit("h000000000" + prose("0 needle 0"))
    [found] = scores(run(one_row(), **server.model(), solver=react()))
    assert found.value == 1
    assert found.metadata["outcome"] == "right_needle"
    assert found.metadata["needle_visible"]


@pytest.mark.parametrize(
    "agent",
    [react, partial(react, submit=AgentSubmit(answer_delimiter=" | ")), partial(basic_agent, submit_append=True)],
)
def test_what_an_agent_says_beside_its_answer_is_not_graded(server, agent):
    rows = [make_row(n, [f"{prose(n)}\n", prose(9)]) for n in range(4)]
    gold = [row["answer"] for row in rows]
    replies = [submit(gold[0]), submit(gold[1], "Here it is."), submit(gold[2], gold[2]), submit("No idea.", gold[3])]
    server.script = lambda request: replies[row_of(request)]
    log = run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model(), solver=agent())
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    for found in (scores(log), scores(regraded)):
        assert [each.value for each in found] == [1, 1, 1, 0]
    assert report_rows("logs", replies=True)["reply"].tolist() == [*gold[:3], "No idea."]


@solver
def summarise_first():
    async def solve(state, generate):
        state.output = await get_model().generate(f"Summarise, for: {state.input_text}")
        return await generate(state)

    return solve


@pytest.mark.parametrize("method", [react, summarise_first])
def test_a_step_that_a_limit_cut_short_is_not_taken_for_the_answer(server, method):
    server.script = lambda request: "Let me think."
    log = run(one_row(), **server.model(), solver=method(), token_limit=10)
    assert log.status == "error"
    assert "The token limit" in results(log)[0]


def test_an_overflow_is_one_under_any_solver(server):
    server.script = lambda request: Failure(400, "request exceeds the available context size")
    assert [results(run(one_row(), **server.model(), solver=method)) for method in (generate(), react())] == [
        ["context_overflow"]
    ] * 2


def test_a_row_with_no_answer_is_an_error_in_a_run_and_unscored_in_a_regrade():
    @solver
    def silent():
        async def solve(state, generate):
            return state

        return solve

    log = run(mrcr(data="demo"), solver=silent(), limit=1)
    assert log.status == "error"
    regraded = score(read_eval_log(log.location), mrcr_scorer(), action="overwrite", model="mrcr/oracle")
    assert [found.reason for found in scores(regraded)] == ["no_response"]


def test_a_broken_reply_has_no_score_in_a_plain_task(server):
    server.script = lambda request: Reply(request.answer, stop="abort" if request.prefix[-1] == "0" else "stop")
    log = run(own_task(mrcr_samples(data=write_rows("rows.jsonl", rows_in_bins([2])))), **server.model())
    assert [found.reason for found in scores(log)] == ["broken_off", None]
    assert panel(log)["unscored"] == 1
    assert sorted(report_rows("logs")["outcome"]) == ["error", "right_needle"]


@pytest.mark.parametrize("kept", [1, 5])
def test_a_solver_that_drops_the_conversation_on_purpose_is_scored(kept):
    data = write_rows("rows.jsonl", [make_row()])
    for task in (own_task(mrcr_samples(data=data)), mrcr(data=data)):
        log = run(task_with(task, solver=[keep_last(kept), generate()]))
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

    assert panel(run(own_task(mrcr(data=write_rows("rows.jsonl", [row])).dataset, solver=load())))["mean"] == 1


@pytest.mark.parametrize(
    "others", [{}, {"bin": "short", "index": "a", "weight": "heavy", "prompt_tokens": "many", "transcript": ["x"]}]
)
def test_a_sample_needs_only_a_target_and_a_prefix(server, others):
    rng = random.Random(0)
    pairs = [["".join(rng.choices("ab \n", k=300)) + "." for _ in range(2)] for _ in range(5)]
    server.script = lambda request: "abc123" + pairs[int(request.question)][0]
    samples = [Sample(str(n), target="abc123" + gold, metadata=PREFIX | others) for n, (_, gold) in enumerate(pairs)]
    log = run(own_task(samples, scorer=[mrcr_scorer(), mrcr_outcome()]), **server.model())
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
    log = run(own_task(samples))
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
    [sample] = run(own_task([Sample("Hello.", target=target, metadata=metadata)])).samples
    assert not sample.scores
    assert sample.error.message.startswith("Sample 1 can't be graded: it needs ")
    assert need in sample.error.message
