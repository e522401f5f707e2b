"""Why each row scored what it did, and the warnings about a set-up that costs points."""

import json
import random

import pytest
from inspect_ai import score
from support.api_bodies import Reply
from support.rows import make_row, prose, row_of, rows_in_bins, write_rows
from support.running import panel, run, scores

from inspect_mrcr import mrcr, mrcr_scorer, write_report

CLIENTS = ["openai", "anthropic"]


def graded(server, cases, client="compatible"):
    """Each case is a row and the reply to it."""
    server.script = lambda request: cases[row_of(request)][1](request)
    return scores(run(mrcr(data=write_rows("rows.jsonl", [row for row, _ in cases])), **server.model(client)))


def summary(found):
    return [(score.metadata["outcome"], score.metadata["returned_needle"]) for score in found]


@pytest.mark.parametrize("client", CLIENTS)
def test_every_outcome(server, client):
    replies = [
        (lambda r: r.answer, "right_needle", 3),
        (lambda r: r.prefix + r.needle(1), "wrong_needle", 4),
        (lambda r: r.prefix + prose("2 other 1")[:-20], "distractor", None),
        (lambda r: r.prefix + prose("fresh"), "other", None),
        (lambda r: r.prefix, "other", None),
        (lambda r: f"Here: {r.answer}", "missing_prefix", 3),
        (lambda r: r.needle(2), "missing_prefix", 1),
        (lambda r: r.needle() + r.prefix, "missing_prefix", 3),
        (lambda r: f"Not {r.needle(1)}</think>\n{r.answer}", "missing_prefix", 3),
        (lambda r: Reply(r.answer[:100], stop="length"), "output_cut", 3),
        (lambda r: Reply("", stop="length"), "output_cut", None),
        (lambda r: " \n", "empty_reply", None),
        (lambda r: Reply(r.answer, stop="length"), "right_needle", 3),
        (lambda r: "I'm sorry, but I can't help with that.", "refused", None),
        (lambda r: "I'm sorry, but I can't find it.", "missing_prefix", None),
        (lambda r: Reply("No.", stop="content_filter"), "refused", None),
    ]
    found = graded(server, [(make_row(n, 4, 3), case[0]) for n, case in enumerate(replies)], client)
    assert summary(found) == [case[1:] for case in replies]
    assert found[1].explanation == "Asked for the 3rd of 4 (message 10); returned the 4th (message 14)."
    assert 0 < found[9].value < 1


def test_running_out_of_window_mid_answer_is_a_cut_output(server):
    reply = lambda request: Reply(request.answer[:100], stop="model_context_window_exceeded")  # noqa: E731
    [score] = graded(server, [(make_row(), reply)], "anthropic")
    assert score.metadata["outcome"] == "output_cut"
    assert score.value > 0


def test_seeded_miscopies_are_traced_to_their_source(server):
    rng = random.Random(3)
    changes = [
        lambda text: text.replace(" ", "  \n", 9),
        lambda text: " ".join("typo" if rng.random() < 0.1 else word for word in text.split()),
        lambda text: text[: len(text) // 2],
        lambda text: f"Certainly, here it is:\n\n> {text}\n\nAnything else?",
        lambda text: text * 3,
        lambda text: "**" + text.replace("x ", "x, "),
    ]
    cases, expected = [], []
    for n in range(48):
        place = rng.randrange(12)
        source = prose(f"{n} needle {place}" if place < 8 else f"{n} other {place}")
        miscopy = changes[n % 6](source)
        cases.append((make_row(n, 8, others=40), lambda r, text=miscopy: r.prefix + text))
        expected.append(
            ("distractor", None) if place >= 8 else ("wrong_needle" if place else "right_needle", place + 1)
        )
    assert summary(graded(server, cases)) == expected


def test_near_identical_needles_are_told_apart(server):
    clauses = [f"{prose(1, 80)} Notice takes {days} days. {prose(2, 80)}" for days in (10, 30, 60, 90)]
    cased = [prose(3), prose(3).upper(), prose(4), prose(5)]
    japanese = ["".join(random.Random(n).choices("山川海空雨風花鳥月雪の朝夜", k=120)) for n in range(4)]
    cases = [
        (make_row(0, clauses, 2), lambda r: f"{r.prefix} {clauses[1].upper()}"),
        (make_row(1, clauses, 2), lambda r: f"{r.prefix} {clauses[2]}\n"),
        (make_row(2, clauses, 2), lambda r: r.prefix + prose(1, 80)),
        (make_row(3, cased, 1), lambda r: f"{r.prefix} {cased[1]}"),
        (make_row(4, japanese, 1), lambda r: r.prefix + japanese[3][:50] + "。" + japanese[3][55:]),
        (make_row(5, [prose(3), prose(3), prose(4), prose(5)], 2), lambda r: f"{r.prefix} {prose(3)}"),
    ]
    assert summary(graded(server, cases)) == [
        ("right_needle", 2),
        ("wrong_needle", 3),
        ("other", None),  # the part that they all share copies none of them in particular
        ("wrong_needle", 2),
        ("wrong_needle", 4),
        ("right_needle", 2),
    ]


def test_a_miscopy_is_shown_with_its_whitespace(server):
    gold = f"“Hello”  \n{prose(1)}"
    [score] = graded(server, [(make_row(0, [gold, prose(2)]), lambda r: f'{r.prefix}"Hello"\n{prose(1)}\u200b')])
    assert score.metadata["outcome"] == "right_needle"
    assert 'Miscopied «“Hello”··↵» as «"Hello"↵»' in score.explanation
    assert "<U+200B>" in score.explanation


def test_the_ratio_stands_when_the_needles_cannot_be_found(server, warnings):
    row = make_row()
    odd = row | {"prompt": row["prompt"].replace("write a poem", "compose a poem")}
    bare = make_row(1) | {"prompt": json.dumps([{"role": "user", "content": "Say h000000001 please"}])}
    sound = [(make_row(n), lambda r: r.answer) for n in (2, 3)]
    found = graded(server, [(odd, lambda r: row["answer"]), (bare, lambda r: bare["answer"]), *sound])
    assert [(score.value, score.metadata["outcome"]) for score in found[:2]] == [(1, "unknown")] * 2
    assert warnings("2 of the 4 rows selected have no question") == 1


@pytest.mark.parametrize("client", CLIENTS)
def test_a_cut_prompt_is_told_from_other_tokenizers_and_caching(server, client, warnings):
    replies = [
        lambda r: Reply(r.answer, prompt_tokens=9500),
        lambda r: Reply(r.answer, prompt_tokens=10_500, cached_tokens=10_400),
        lambda r: Reply(r.answer, prompt_tokens=0, reports_usage=False),
        lambda r: Reply(r.answer[:-5], prompt_tokens=4096),
        lambda r: Reply(r.prefix, prompt_tokens=2048),
        lambda r: Reply(r.answer, prompt_tokens=4096),  # the needle is near the start, so the start was seen
    ]
    found = graded(server, [(make_row(n, tokens=10_000), reply) for n, reply in enumerate(replies)], client)
    assert [score.metadata["prompt_cut"] for score in found] == [False, False, None, True, True, False]
    assert warnings("cutting the prompt") == 1


def test_a_newline_after_the_reasoning_is_warned_of_once(server, warnings):
    server.script = lambda request: Reply("\n\n" + request.answer, extra={"reasoning_content": "Hm."})
    found = panel(run(mrcr(data=write_rows("rows.jsonl", rows_in_bins([4]))), **server.model()))
    assert found["mean"] == 0
    assert found["lenient"] == 1
    assert found["missing_prefix"] == 1
    assert warnings("reasoning parser") == 1
    assert warnings("--max-tokens") == 0
    assert warnings("cutting") == 0


@pytest.mark.parametrize("client", CLIENTS)
def test_the_output_cap_is_warned_of_once_and_wrong_answers_are_not(server, client, warnings):
    replies = [lambda r: r.needle(1), *[lambda r: Reply(r.answer[:50], stop="length")] * 2]
    graded(server, [(make_row(n), reply) for n, reply in enumerate(replies)], client)
    assert warnings("--max-tokens") == 1
    assert warnings("reasoning parser") == 0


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
    assert warnings("reasoning parser") == 1
    assert warnings("were empty") == 1
    assert warnings("refused rows") == 1
    assert "is in the model's reasoning" in found[0].explanation
    report = " ".join(write_report("logs").split())
    assert "refused rows for m (3 of 5)" in report
    assert "empty for m (2 of 5)" in report
