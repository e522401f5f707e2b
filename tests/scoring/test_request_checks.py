"""What a request and its reply show beside the grade, and the warnings that they bring."""

import json

import pytest
from support.api_bodies import Reply
from support.rows import make_row, row_of, rows_in_bins, write_rows
from support.running import panel, report_text, run, scores

from inspect_mrcr import mrcr
from inspect_mrcr.rules.outcomes import CUT_REPLIES, EMPTY_REPLIES, REFUSALS, STRAY_OPENINGS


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
