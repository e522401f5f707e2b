"""Where the points went."""

import random
import re

import pytest
from support.api_bodies import Reply
from support.rows import make_row, row_of, task_of, write_rows
from support.running import run
from support.scripted_logs import BINS, OVERFLOW, write_log

from inspect_mrcr import mrcr, report_table, write_report


def said(**options):
    return " ".join(write_report("logs", **options).split())


def causes(**options):
    """The points, replies and example of each, from the full report of one line."""
    grid = write_report("logs", format="md", show_all=True, **options).partition("Points lost")[2].split("\n\n")[1]
    rows = [[cell.strip() for cell in row.split("|")[2:-1]] for row in grid.splitlines()[2:]]
    return {way: (float(points), int(replies), example) for way, points, replies, example in rows}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (lambda r, n: r.prefix + r.needle(1), "by returning the needle just after the right one"),
        (lambda r, n: r.prefix + r.needle(-1), "by returning the needle just before the right one"),
        (lambda r, n: r.prefix + r.needle(1 if n % 2 else -1), "by returning a needle next to the right one"),
        (lambda r, n: r.prefix + r.needle(3), "by returning another of the needles"),
        (lambda r, n: r.answer[:-40], "by copying the right needle wrongly"),
        (lambda r, n: Reply("h", "length"), "by being cut off"),
    ],
)
def test_a_sentence_names_the_cause_and_a_row(server, reply, words):
    server.script = lambda request: reply(request, row_of(request))
    run(mrcr(data=write_rows("rows.jsonl", [make_row(n, 8, asked=2 + n) for n in range(4)])), **server.model())
    lost = 1 - report_table("logs")["score"][0]
    assert f"m loses {lost:.3f} {words}, as in 8needle_4k-8k_00" in said()


def test_each_cause_has_its_points_and_its_worst_row():
    write_log({BINS[0]: [1, 0.96, 0.92, 0.2], BINS[1]: [1, OVERFLOW]})
    assert causes(overflow="zero") == {
        "overflowing its window": (0.25, 1, "8needle_8k-16k_001"),
        "returning another of the needles": (0.1, 1, "8needle_4k-8k_003"),
        "copying the right needle wrongly": (0.015, 2, "8needle_4k-8k_002"),
    }
    sentence = "model loses 0.365: 0.250 by overflowing its window (as in 8needle_8k-16k_001), 0.100 by returning"
    assert sentence in said(overflow="zero")


@pytest.mark.parametrize("seed", range(6))
def test_the_causes_add_up_to_what_the_headline_lacks(seed):
    rng = random.Random(seed)

    def score():
        return rng.choice([1, OVERFLOW, rng.random(), rng.uniform(0.9, 1)])

    write_log({bin: [[score(), score()] for _ in range(rng.randint(2, 9))] for bin in BINS[:4]})
    options = {"overflow": "zero", "metric": rng.choice(["official", "exact", "lenient"])}
    options["rank_by"] = rng.choice([None, "mean_all", "8k-16k"])
    [headline] = re.findall(r"model scores (\S+)", said(**options))
    assert float(headline) + sum(points for points, _, _ in causes(**options).values()) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("opening", "is_the_servers"),
    [
        ("Sure! Here it is: ", False),
        ("**", False),
        ("I think it is this one.\n\n", False),
        ("\n\n", True),
        ("It is the first.</think>", True),
        ("<|im_start|>assistant\n", True),
    ],
)
def test_only_whitespace_or_reasoning_before_the_prefix_is_blamed_on_the_server(
    server, warnings, opening, is_the_servers
):
    server.script = lambda request: opening + request.answer
    run(task_of(1), **server.model())
    assert warnings("reasoning parser") == is_the_servers
    assert ("reasoning parser" in said()) == is_the_servers
    assert ("the model's own words" in said()) != is_the_servers


def test_a_log_that_does_not_say_what_came_first_blames_nobody():
    write_log({BINS[0]: [0]}, found={"outcome": "missing_prefix", "returned_needle": 1})
    assert "`inspect view` shows what they start with" in said()
