"""With no data at hand, an honest sample is never doubted, and one of chosen rows nearly always is."""

import random
from dataclasses import replace

import pytest
from support.scripted_runs import make_run

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.options.selection import Selection
from inspect_mrcr.toolbox.ledger.omissions import omissions_of

WHOLE = make_run({"4k-8k": [1] * 100})


def doubts(indexes, seed):
    keys = list(WHOLE.results)
    results = {keys[n]: WHOLE.results[keys[n]] for n in indexes}
    return list(omissions_of(replace(WHOLE, results=results, selections=[Selection(per_bin=len(indexes), seed=seed)])))


@pytest.mark.parametrize("size", [1, 10, 50, 99, 100])
def test_a_seeds_own_rows(size):
    for seed in range(50):
        drawn = sorted(range(100), key=lambda index: text_sha256(f"{seed} {index} 4k-8k"))[:size]
        assert doubts(drawn, seed) == []


@pytest.mark.parametrize("size", [10, 50])
def test_rows_chosen_otherwise(size):
    assert sum(bool(doubts(random.Random(seed).sample(range(100), size), seed)) for seed in range(50)) >= 49
