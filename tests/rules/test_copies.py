"""Which writing a reply is a copy of."""

import random

import pytest
from support.rows import make_row, messages_of, prose

from inspect_mrcr.rules.conversation import Message, read_conversation
from inspect_mrcr.rules.copies import find_original

CLAUSES = [f"{prose(1, 80)} Notice takes {days} days. {prose(2, 80)}" for days in (10, 30, 60, 90)]
JAPANESE = ["".join(random.Random(n).choices("山川海空雨風花鳥月雪の朝夜", k=120)) for n in range(4)]


def original_of(copy, row):
    conversation = read_conversation([Message(**message) for message in messages_of(row)])
    return find_original(copy, conversation), conversation


def test_seeded_miscopies_are_traced_to_their_source():
    rng = random.Random(3)
    changes = [
        lambda text: text.replace(" ", "  \n", 9),
        lambda text: " ".join("typo" if rng.random() < 0.1 else word for word in text.split()),
        lambda text: text[: len(text) // 2],
        lambda text: f"Certainly, here it is:\n\n> {text}\n\nAnything else?",
        lambda text: text * 3,
        lambda text: "**" + text.replace("x ", "x, "),
    ]
    for n in range(48):
        place = rng.randrange(12)
        source = prose(f"{n} needle {place}" if place < 8 else f"{n} other {place}")
        original, _ = original_of(changes[n % 6](source), make_row(n, 8, others=40))
        assert original.text == source


@pytest.mark.parametrize(
    ("needles", "copy", "place"),
    [
        (CLAUSES, f" {CLAUSES[1].upper()}", 1),
        (CLAUSES, f" {CLAUSES[2]}\n", 2),
        ([prose(3).upper(), prose(3), prose(4)], f" {prose(3).upper()}", 0),
        (JAPANESE, f"{JAPANESE[3][:50]}。{JAPANESE[3][55:]}", 3),
        ([prose(3), prose(3), prose(4)], f" {prose(3)}", 1),  # of identical needles, the one that was asked for
    ],
)
def test_near_identical_needles_are_told_apart(needles, copy, place):
    original, conversation = original_of(copy, make_row(0, needles, asked=2))
    assert original == conversation.needles[place]


def test_the_part_that_all_needles_share_is_a_copy_of_none():
    original, _ = original_of(prose(1, 80), make_row(0, CLAUSES, asked=2))
    assert original is None
