"""What a request and its reply show beside the grade, and the warnings that they bring."""

import json

import pytest
from inspect_ai import score
from support.api_bodies import Reply
from support.rows import make_row, row_of, rows_in_bins, write_rows
from support.running import panel, report_text, run, scores

from inspect_mrcr import mrcr, mrcr_scorer
from inspect_mrcr.rules.outcomes import CUT_REPLIES, EMPTY_REPLIES, REFUSALS, STRAY_OPENINGS
from inspect_mrcr.runtime.set_up_warnings import PROMPTS_ARE_CUT


def graded(server, cases, client="compatible", **options):
    """Each case is a row and the reply to it."""
    server.script = lambda request: cases[row_of(request)][1](request)
    task = mrcr(data=write_rows("rows.jsonl", [row for row, _ in cases]))
    return scores(run(task, **server.model(client), **options))


def test_running_out_of_window_mid_answer_is_a_cut_output(server):
    reply = lambda request: Reply(request.answer[:100], stop="model_context_window_exceeded")  # noqa: E731
    [score] = graded(server, [(make_row(), reply)], "anthropic")
    assert score.metadata["outcome"] == "output_cut"
    assert score.value > 0


def test_the_ratio_stands_when_the_needles_cannot_be_found(server, warnings):
    row = make_row()
    odd = row | {"prompt": row["prompt"].replace("write a poem", "compose a poem")}
    bare = make_row(1) | {"prompt": json.dumps([{"role": "user", "content": "Say h000000001 please"}])}
    sound = [(make_row(n), lambda r: r.answer) for n in (2, 3)]
    found = graded(server, [(odd, lambda r: row["answer"]), (bare, lambda r: bare["answer"]), *sound])
    assert [(score.value, score.metadata["outcome"]) for score in found[:2]] == [(1, "unknown")] * 2
    [warning] = warnings
    assert warning.startswith("2 of the 4 rows")


def test_a_newline_after_the_reasoning_is_warned_of_once(server, warnings):
    server.script = lambda request: Reply("\n\n" + request.answer, extra={"reasoning_content": "Hm."})
    found = panel(run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([4]))), **server.model()))
    assert found["mean"] == 0
    assert found["lenient"] == 1
    assert found["missing_prefix"] == 1
    assert warnings == [STRAY_OPENINGS.words()]
    assert STRAY_OPENINGS.words("m (4 of 4)") in report_text()


def test_short_rows_show_how_the_server_counts_so_that_a_small_cut_is_seen(server):
    shares = [1, 1, 1, 0.97, 0.85]
    rows = [make_row(n, others=others) for n, others in enumerate((20, 22, 24, 90, 95))]
    server.script = lambda r: Reply(r.prefix, prompt_tokens=int(r.size / 2 * shares[row_of(r)]))
    log = run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model(), max_samples=1)
    for found in (log, score(log, mrcr_scorer(), action="overwrite", model="mrcr/oracle")):
        assert [s.metadata["prompt_cut"] for s in scores(found)] == [False] * 4 + [True]


def test_empty_and_refused_replies_are_warned_of_once_and_named_in_the_report(server, warnings):
    replies = [
        *[lambda r: Reply(None, extra={"reasoning_content": r.answer})] * 2,
        *[lambda r: Reply(None, extra={"refusal": "No."})] * 3,
    ]
    found = graded(server, [(make_row(n), reply) for n, reply in enumerate(replies)])
    assert [(s.value, s.metadata["outcome"]) for s in found] == [(0, "empty_reply")] * 2 + [(0, "refused")] * 3
    assert sorted(warnings) == [EMPTY_REPLIES.words(), REFUSALS.words()]
    assert "is in the model's reasoning" in found[0].explanation
    assert REFUSALS.words("m (3 of 5)") in report_text()
    assert EMPTY_REPLIES.words("m (2 of 5)") in report_text()


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_each_clients_endings_reach_the_outcome(server, client, warnings):
    replies = [
        (lambda r: r.answer, "right_needle"),
        (lambda r: Reply(r.answer[:100], stop="length"), "output_cut"),
        (lambda r: Reply("", stop="length"), "output_cut"),
        (lambda r: " \n", "empty_reply"),
        (lambda r: Reply("No.", stop="content_filter"), "refused"),
    ]
    found = graded(server, [(make_row(n), reply) for n, (reply, _) in enumerate(replies)], client)
    assert [score.metadata["outcome"] for score in found] == [outcome for _, outcome in replies]
    assert sorted(warnings) == sorted(problem.words() for problem in (CUT_REPLIES, EMPTY_REPLIES, REFUSALS))


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_cut_prompt_is_told_from_a_cached_one(server, client, warnings):
    replies = [
        lambda r: Reply(r.answer, prompt_tokens=10_500, cached_tokens=10_400),
        lambda r: Reply(r.answer, prompt_tokens=0, reports_usage=False),
        lambda r: Reply(r.answer[:-5], prompt_tokens=4096),
        lambda r: Reply(r.answer, prompt_tokens=4096),  # the needle is near the start, so the start was seen
    ]
    cases = [(make_row(n, tokens=10_000), reply) for n, reply in enumerate(replies)]
    found = graded(server, cases, client, max_samples=1)
    assert [score.metadata["prompt_cut"] for score in found] == [False, None, True, False]
    assert warnings == [PROMPTS_ARE_CUT]
