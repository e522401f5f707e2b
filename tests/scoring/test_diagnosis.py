"""Why a reply scored what it did."""

import random

import pytest
from support.rows import make_row, prose
from support.running import assessed

from inspect_mrcr.rules.loops import final_loop
from inspect_mrcr.rules.outcomes import Ending, Outcome

THIRD_OF_FOUR = make_row(0, 4, asked=3)


@pytest.mark.parametrize(
    ("reply", "outcome", "returned"),
    [
        (lambda r: r.answer, Outcome.RIGHT_NEEDLE, 3),
        (lambda r: r.prefix + r.needle(1), Outcome.WRONG_NEEDLE, 4),
        (lambda r: r.prefix + prose("0 other 1")[:-20], Outcome.DISTRACTOR, None),
        (lambda r: r.prefix + prose("fresh"), Outcome.OTHER, None),
        (lambda r: r.prefix, Outcome.OTHER, None),
        (lambda r: f"Here: {r.answer}", Outcome.MISSING_PREFIX, 3),
        (lambda r: r.needle(2), Outcome.MISSING_PREFIX, 1),
        (lambda r: r.needle() + r.prefix, Outcome.MISSING_PREFIX, 3),
        (lambda r: f"Not {r.needle(1)}</think>\n{r.answer}", Outcome.MISSING_PREFIX, 3),
        (" \n", Outcome.EMPTY_REPLY, None),
        ("I'm sorry, but I can't help with that.", Outcome.REFUSED, None),
        ("I'm sorry, but I can't find it.", Outcome.MISSING_PREFIX, None),
        (lambda r: r.answer[:200] + " no" * 900, Outcome.LOOP, 3),
    ],
)
def test_a_reply_that_was_finished(reply, outcome, returned):
    found = assessed(THIRD_OF_FOUR, reply)
    assert found.outcome is outcome
    assert found.returned_needle == returned


@pytest.mark.parametrize(
    ("reply", "ending", "outcome"),
    [
        (lambda r: r.answer[:100], Ending.CUT, Outcome.OUTPUT_CUT),
        ("", Ending.CUT, Outcome.OUTPUT_CUT),
        (lambda r: r.answer, Ending.CUT, Outcome.RIGHT_NEEDLE),
        (lambda r: r.answer[:100], Ending.LOOP, Outcome.LOOP),
        (lambda r: r.answer, Ending.LOOP, Outcome.RIGHT_NEEDLE),
        ("No.", Ending.REFUSED, Outcome.REFUSED),
    ],
)
def test_a_reply_that_was_stopped_keeps_its_ratio(reply, ending, outcome):
    found = assessed(THIRD_OF_FOUR, reply, ending)
    assert found.outcome is outcome
    assert found.ratio == assessed(THIRD_OF_FOUR, reply).ratio


def test_the_explanation_says_what_was_asked_and_what_was_returned():
    found = assessed(THIRD_OF_FOUR, lambda r: r.prefix + r.needle(1))
    assert found.explanation == "Asked for the 3rd of 4 (message 10); returned the 4th (message 14)."


def test_a_miscopy_is_shown_with_its_whitespace():
    row = make_row(0, [f"“Hello”  \n{prose(1)}", prose(2)])
    found = assessed(row, lambda r: f'{r.prefix}"Hello"\n{prose(1)}\u200b')
    assert found.outcome is Outcome.RIGHT_NEEDLE
    assert 'Miscopied «“Hello”··↵» as «"Hello"↵»' in found.explanation
    assert "<U+200B>" in found.explanation


@pytest.mark.parametrize(
    ("opening", "is_stray"),
    [
        ("Sure! Here it is: ", False),
        ("**", False),
        ("I think it is this one.\n\n", False),
        ("\n\n", True),
        ("It is the first.</think>", True),
        ("<|im_start|>assistant\n", True),
    ],
)
def test_only_whitespace_or_reasoning_before_the_prefix_is_stray(opening, is_stray):
    assert assessed(THIRD_OF_FOUR, lambda r: opening + r.answer).stray_opening == is_stray


def test_a_copied_refrain_is_no_loop():
    song = prose(1) + "\nRow the boat ashore" * 40
    found = assessed(make_row(0, [song, prose(2)]), lambda r: r.answer[:-50], Ending.CUT)
    assert found.outcome is Outcome.OUTPUT_CUT


def test_any_piece_that_repeats_is_found_wherever_it_is_cut_and_a_list_is_not():
    rng = random.Random(0)
    for seed in range(40):
        piece = prose(seed, rng.choice([1, 3, 40, 900]))
        looping = piece * (5 + 500 // len(piece))
        assert final_loop(prose("start") + looping[: -rng.randrange(1, len(piece))])
        assert final_loop(looping + prose("end")) is None
    assert final_loop("".join(f"Message {n} is no poem. " for n in range(2000))) is None
