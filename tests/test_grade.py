"""The score is the official one."""

import random
from difflib import SequenceMatcher

import pytest
from support.rows import deepmind_row, make_row, prose, write_rows
from support.running import panel, run, scores

from inspect_mrcr import deepmind_mrcr_v2, grade, mrcr


def card_rule(reply, answer, prefix):
    if reply[: len(prefix)] != prefix:
        return 0
    return SequenceMatcher(a=reply[len(prefix) :], b=answer[len(prefix) :], autojunk=True).ratio()


def test_score_follows_the_cards_rule_on_seeded_replies(server):
    rng = random.Random(7)
    rows, replies = [], {}
    for seed in range(60):
        gold = rng.choice(["", "\n"]) + prose(seed, rng.randint(5, 200)) + rng.choice(["", "  ", "\n"])
        rows.append(make_row(seed, [gold, prose(-seed - 1)]))
        prefix, cut = rows[-1]["random_string_to_prepend"], rng.randrange(len(gold))
        body = rng.choice([gold, gold.strip(), gold[:cut], gold[cut:] + gold[:cut], prose(f"x{seed}", 150), ""])
        replies[prefix] = rng.choice([prefix] * 5 + [prefix * 2, f" {prefix}", prefix.upper(), "", f"{prefix} "]) + body
    server.script = lambda request: replies[request.prefix]

    log = run(mrcr(data=write_rows("rows.jsonl", rows)), **server.model())

    cases = [(replies[row["random_string_to_prepend"]], row["answer"], row["random_string_to_prepend"]) for row in rows]
    expected = [card_rule(*case) for case in cases]
    assert [score.value for score in scores(log)] == [grade(*case) for case in cases] == expected
    assert [s.metadata["exact_match"] for s in scores(log)] == [r.strip() == a.strip() for r, a, _ in cases]
    ungated = [SequenceMatcher(None, r.split(p)[-1], a[len(p) :]).ratio() for r, a, p in cases]
    assert [score.metadata["lenient"] for score in scores(log)] == list(map(max, expected, ungated))
    # The cases are able to tell the rule from its near misses.
    assert expected != [card_rule(a, r, p) if r.startswith(p) else 0 for r, a, p in cases]
    assert expected != [card_rule(r.strip(), a.strip(), p) for r, a, p in cases]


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
def test_worked_examples(server, reply, official, lenient, exact):
    server.script = lambda request: reply.format(hash=request.prefix)
    [score] = scores(run(mrcr(data=write_rows("r.jsonl", [make_row(0, ["abcd", "wxyz"])])), **server.model()))
    assert score.value == official
    assert score.metadata["lenient"] == lenient
    assert score.metadata["exact_match"] == exact


def test_deepminds_grade_and_its_strict_reading(server):
    rows = [deepmind_row(n) for n in range(5)]
    prefixes, golds = [row["answer"][:12] for row in rows], [row["answer"][12:] for row in rows]
    other = " ".join(golds[4].split()[::2])
    replies = [
        f"Sure: {prefixes[0]} {golds[0]}\n",
        f"\n {prefixes[1]}{golds[1]}",
        f"{prefixes[2]} no, wait. {prefixes[2]}{golds[2]}",
        golds[3],
        prefixes[4] + other,
    ]
    server.script = lambda request: next(r for p, r in zip(prefixes, replies, strict=True) if p in request.question)

    log = run(deepmind_mrcr_v2(data=write_rows("own.csv", rows)), **server.model())

    gold_first = SequenceMatcher(None, golds[4], other).ratio()
    assert gold_first != SequenceMatcher(None, other, golds[4]).ratio()
    assert [score.value for score in scores(log)] == [1, 1, 1, 0, gold_first]
    assert grade(replies[4], rows[4]["answer"], prefixes[4], protocol="deepmind") == gold_first
    assert [score.metadata["strict"] for score in scores(log)] == [0, 1, 1, 0, gold_first]
    assert panel(log)["strict"] == pytest.approx((2 + gold_first) / 5)
