"""The score is the official one."""

import random
from difflib import SequenceMatcher

import pytest
from support.rows import deepmind_row, make_row, prose, row_of, write_rows
from support.running import assessed, panel, run, scores

from inspect_mrcr import deepmind_mrcr_v2, grade, mrcr


def card_rule(reply, answer, prefix):
    if reply[: len(prefix)] != prefix:
        return 0
    return SequenceMatcher(a=reply[len(prefix) :], b=answer[len(prefix) :], autojunk=True).ratio()


def seeded_cases():
    """Each is a row, and a reply to it."""
    rng = random.Random(7)
    for seed in range(60):
        gold = rng.choice(["", "\n"]) + prose(seed, rng.randint(5, 200)) + rng.choice(["", "  ", "\n"])
        row = make_row(seed, [gold, prose(-seed - 1)])
        prefix, cut = row["random_string_to_prepend"], rng.randrange(len(gold))
        body = rng.choice([gold, gold.strip(), gold[:cut], gold[cut:] + gold[:cut], prose(f"x{seed}", 150), ""])
        yield row, rng.choice([prefix] * 5 + [prefix * 2, f" {prefix}", prefix.upper(), "", f"{prefix} "]) + body


def test_the_score_follows_the_cards_rule():
    for row, reply in seeded_cases():
        answer, prefix = row["answer"], row["random_string_to_prepend"]
        found, official = assessed(row, reply), card_rule(reply, answer, prefix)
        assert found.ratio == official
        assert grade(reply, answer, prefix) == official
        assert found.exact_match == (reply.strip() == answer.strip())
        ungated = SequenceMatcher(None, reply.split(prefix)[-1], answer[len(prefix) :]).ratio()
        assert found.lenient == max(official, ungated)


def test_those_cases_can_tell_the_rule_from_its_near_misses():
    cases = [(reply, row["answer"], row["random_string_to_prepend"]) for row, reply in seeded_cases()]
    expected = [card_rule(*case) for case in cases]
    assert expected != [card_rule(a, r, p) if r.startswith(p) else 0 for r, a, p in cases]
    assert expected != [card_rule(r.strip(), a.strip(), p) for r, a, p in cases]


def test_a_run_gives_those_scores(server):
    rows, replies = zip(*list(seeded_cases())[:12], strict=True)
    server.script = lambda request: replies[row_of(request)]
    log = run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model())
    for row, reply, found in zip(rows, replies, scores(log), strict=True):
        assert found.value == card_rule(reply, row["answer"], row["random_string_to_prepend"])
        assert found.metadata["lenient"] == assessed(row, reply).lenient
        assert found.metadata["exact_match"] == assessed(row, reply).exact_match


@pytest.mark.parametrize(
    ("reply", "official", "lenient", "exact"),
    [
        ("{hash}abcd", 1, 1, True),
        ("{hash}abcd\n", 8 / 9, 8 / 9, True),
        ("\n{hash}abcd", 0, 1, True),
        ("abcd", 0, 1, False),
        ("{hash}ab", 4 / 6, 4 / 6, False),
        ("{hash}{hash}abcd", 8 / 18, 1, False),
    ],
)
def test_worked_examples(reply, official, lenient, exact):
    found = assessed(make_row(0, ["abcd", "wxyz"]), lambda request: reply.format(hash=request.prefix))
    assert found.ratio == official
    assert found.lenient == lenient
    assert found.exact_match == exact


@pytest.mark.parametrize(
    ("reply", "official", "strict"),
    [
        ("Sure: {hash} abcd\n", 1, 0),
        ("\n {hash}abcd", 1, 1),
        ("{hash} no, wait. {hash}abcd", 1, 1),
        ("abcd", 0, 0),
    ],
)
def test_deepminds_grade_and_its_strict_reading(reply, official, strict):
    found = assessed(make_row(0, ["abcd", "wxyz"]), lambda r: reply.format(hash=r.prefix), grade="deepmind")
    assert found.ratio == official
    assert found.strict == strict


def test_deepminds_task_compares_with_the_answer_first(server):
    row = deepmind_row(4)
    prefix, gold = row["answer"][:12], row["answer"][12:]
    other = " ".join(gold.split()[::2])
    gold_first = SequenceMatcher(None, gold, other).ratio()
    assert gold_first != SequenceMatcher(None, other, gold).ratio()
    assert grade(prefix + other, row["answer"], prefix, protocol="deepmind") == gold_first

    server.script = lambda request: f"Sure: {prefix}{other}"
    found = panel(run(deepmind_mrcr_v2(data=write_rows("own.csv", [row])), **server.model()))
    assert found["mean"] == gold_first
    assert found["strict"] == 0
