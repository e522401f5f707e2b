"""The error rate holds over all a top-up's looks."""

import random
from statistics import fmean

import pytest

from inspect_mrcr.rules.bins import Bin, area_weights, bins_between
from inspect_mrcr.toolbox.analysis.betting import Chat, estimate_over_chats
from inspect_mrcr.toolbox.analysis.gate import Gate, Observed
from inspect_mrcr.toolbox.analysis.statistics import Spread


def test_a_look_after_every_row_keeps_the_error_rate():
    rng, bin = random.Random(0), Bin(8192)
    gate = Gate(0.1, 0.15, {bin: 150})

    def passes():
        total = squares = 0
        for rows in range(1, 151):
            [change] = rng.choices([-1, 0, 1], [0.15, 0.8, 0.05])
            total, squares = total + change, squares + change**2
            spread = Spread(rows, total / rows, squares / rows - (total / rows) ** 2, rows)
            if (verdict := gate.verdict(Observed({bin: 1}, {bin: spread}))) != "undecided":
                return verdict == "pass"
        return False

    assert sum(passes() for _ in range(600)) <= 0.06 * 600


def passes_at_some_look(draw_chat, margin, most_chats):
    """Two bins of equal weight. `draw_chat` is given the bin's number."""
    bins = [[draw_chat(bin) for _ in range(most_chats // 2)] for bin in (0, 1)]
    looks = (estimate_over_chats([(1, chats[:count]) for chats in bins]) for count in range(4, len(bins[0]) + 1, 4))
    return any(look.low >= -margin for look in looks)


@pytest.mark.parametrize(
    ("baseline_scores", "struck_bins"), [([1], (0, 1)), ([1], (1,)), ([0.25, 0.5, 0.75], (0, 1)), ([0, 1], (1,))]
)
def test_damage_that_takes_whole_chats_keeps_the_error_rate(baseline_scores, struck_bins):
    """The candidate is worse by just the margin."""
    rng, margin = random.Random(0), 0.1
    share_struck = margin * 2 / len(struck_bins) / fmean(baseline_scores)

    def draw_chat(bin):
        score = rng.choice(baseline_scores)
        return Chat(4, score, 0 if bin in struck_bins and rng.random() < share_struck else score)

    assert sum(passes_at_some_look(draw_chat, margin, 48) for _ in range(100)) <= 8


def test_an_equal_candidate_passes_once_damage_could_hardly_have_missed_every_chat():
    """Damage to one chat in twenty misses 58 of them more often than one time in twenty."""
    assert estimate_over_chats([(1, [Chat(20, 1, 1)] * 58)]).low < -0.05
    assert estimate_over_chats([(1, [Chat(20, 1, 1)] * 63)]).low >= -0.05


def test_a_set_of_25_chats_a_bin_is_enough_for_a_perfect_pair():
    weights = area_weights(bins_between(4096, 131_072))
    assert estimate_over_chats([(weight, [Chat(20, 1, 1)] * 25) for weight in weights.values()]).low >= -0.05


def test_chats_count_by_their_rows_and_their_bins_weight():
    estimate = estimate_over_chats([(1, [Chat(3, 1, 1), Chat(1, 1, 0)]), (3, [Chat(2, 0.5, 1)])])
    assert estimate.mean == pytest.approx((1 * -0.25 + 3 * 0.5) / 4)
