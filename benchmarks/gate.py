"""How often `mrcr compare --top-up` reaches each verdict, and the tokens that it takes on each side.

    python benchmarks/gate.py RERUNS

RERUNS is a CSV file of real models that were run twice on the same rows, with the columns `model`, `tokens`,
`first_run` and `second_run`. A trial draws a set from 4k to 128k out of one model's rows: the gate guide's 25 shared
chats a bin, or the official set's 100 rows. The mean difference of each bin is taken out, which makes the second run an
equal candidate. A worse one also loses rows, at random or in some chats more than in others.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from inspect_mrcr.rules.bins import Bin, K
from inspect_mrcr.toolbox.analysis.aggregates import area_to
from inspect_mrcr.toolbox.analysis.allocation import next_step
from inspect_mrcr.toolbox.analysis.gate import QUESTIONS_PER_CHAT, Gate, Verdict
from inspect_mrcr.toolbox.analysis.statistics import RowMean, Spread, spread_of

TRIALS, BIN_MARGIN = 1000, 0.15
SHARED_CHATS, OFFICIAL_ROWS = 25, 100
# A further question about a cached chat, and the mean answer of the official set.
QUESTION_TOKENS, ANSWER_TOKENS = 30, 374
FIGURE = area_to(128 * K)
WEIGHTS = FIGURE.weights(dict.fromkeys(FIGURE.bins, 1))
# The models, by their share of flips. With no flips, the second run is the first.
FLIPS = {
    "no flips": (0, 1),
    "a perfect baseline": (0, 1),
    "2.5% flips": (0, 0.05),
    "8% flips": (0.05, 0.1),
    "any model": (0, 1),
}


class Case(NamedTuple):
    name: str
    flips: str
    margin: float
    worse: float = 0
    correlation: float = 0
    """Of the lost rows, within a chat."""
    breaks_above: float = np.inf


CASES = [
    Case("Equal", "2.5% flips", 0.05),
    Case("Equal", "2.5% flips", 0.03),
    Case("Equal", "8% flips", 0.05),
    Case("Ten points worse", "2.5% flips", 0.05, worse=0.1),
    Case("Broken above 64k", "any model", 0.05, breaks_above=64 * K),
    Case("Worse by the margin", "2.5% flips", 0.05, worse=0.05),
    *(Case(f"The same, correlation {each}", "2.5% flips", 0.05, 0.05, each) for each in (0.2, 0.5, 1)),
    *(Case(f"The same, correlation {each}", "no flips", 0.05, 0.05, each) for each in (0.5, 1)),
    *(Case(f"The same, correlation {each}", "a perfect baseline", 0.05, 0.05, each) for each in (0.5, 1)),
]


class Trial(NamedTuple):
    verdict: Verdict
    sent: float
    computed: float
    output: float


def read_models(path: str, flips: str) -> list[dict[Bin, np.ndarray]]:
    """Each model's rows by bin, as their tokens, first score and centred difference."""
    rows = pd.read_csv(path).query("tokens <= 131072")
    rows = rows.assign(top=[Bin.of(tokens).top for tokens in rows.tokens], change=rows.second_run - rows.first_run)
    if flips in ("no flips", "a perfect baseline"):
        rows["change"] = 0.0
    if flips == "a perfect baseline":
        rows["first_run"] = 1.0
    rows["centred"] = rows.change - rows.groupby(["model", "top"]).change.transform("mean")
    least, most = FLIPS[flips]
    return [
        {Bin(top): in_bin[["tokens", "first_run", "centred"]].to_numpy() for top, in_bin in model.groupby("top")}
        for _, model in rows.groupby("model")
        if least <= (model.change.abs() > 0.5).mean() < most
    ]


def lost_rows(share: float, correlation: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Damage strikes some chats and spares the rest, which is harder to see than a little of it in every chat."""
    if not share:
        return np.zeros(shape, bool)
    share_if_struck = share + correlation * (1 - share)
    is_struck = rng.random((shape[0], 1)) < share / share_if_struck
    return is_struck & (rng.random(shape) < share_if_struck)


def trial(model: dict[Bin, np.ndarray], case: Case, chats: int, questions: int, rng: np.random.Generator) -> Trial:
    score = np.average([model[bin][:, 1].mean() for bin in WEIGHTS], weights=list(WEIGHTS.values()))
    lengths, firsts, changes = {}, {}, {}
    for bin in WEIGHTS:
        tokens, first, centred = rng.choice(model[bin], (chats, questions)).transpose(2, 0, 1)
        lost_share = 1 if bin.top > case.breaks_above else case.worse / score
        lengths[bin], firsts[bin] = tokens[:, 0], first.ravel()
        changes[bin] = np.where(lost_rows(lost_share, case.correlation, first.shape, rng), -first, centred)

    @cache
    def spread(bin: Bin, rows: int) -> Spread:
        values = changes[bin].ravel()[:rows].tolist()
        return spread_of([RowMean(value, str(place // questions)) for place, value in enumerate(values)])

    gate = Gate(case.margin, BIN_MARGIN, dict.fromkeys(WEIGHTS, chats * questions), draws_chats=questions > 1)
    row_costs = {bin: each.mean() / questions + ANSWER_TOKENS for bin, each in lengths.items()}
    rows, verdict = dict.fromkeys(WEIGHTS, 0), Verdict.UNDECIDED
    while verdict is Verdict.UNDECIDED:
        lots = {bin: [questions] * (chats - had // questions) for bin, had in rows.items()}
        more = next_step(gate, WEIGHTS, row_costs, rows, lots, is_affordable=lambda rows: True)
        if more == rows:
            break
        rows = more
        seen = np.average([firsts[bin][: rows[bin]].mean() for bin in WEIGHTS], weights=list(WEIGHTS.values()))
        verdict = replace(gate, baseline_score=seen).verdict(
            WEIGHTS, {bin: spread(bin, had) for bin, had in rows.items()}
        )

    read = np.concatenate([lengths[bin][: had // questions] for bin, had in rows.items()])
    computed = read.sum() + len(read) * (questions - 1) * QUESTION_TOKENS
    return Trial(verdict, questions * read.sum(), computed, len(read) * questions * ANSWER_TOKENS)


def cells(case: Case, chats: int, questions: int) -> list[str]:
    models, rng = read_models(sys.argv[1], case.flips), np.random.default_rng(0)
    trials = pd.DataFrame(trial(models[n % len(models)], case, chats, questions, rng) for n in range(TRIALS))
    is_plainly_worse = case.worse > case.margin or case.breaks_above < np.inf
    shown = Verdict.FAIL if is_plainly_worse else Verdict.PASS
    millions = [f"{trials[column].mean() / 1e6:.2f}M" for column in ("sent", "computed", "output")]
    return [f"{(trials.verdict == shown).mean():.1%} {shown}", *millions]


def measure(case: Case) -> str:
    shared = cells(case, SHARED_CHATS, QUESTIONS_PER_CHAT)
    verdict, _, computed, output = [""] * 4 if case.correlation else cells(case, OFFICIAL_ROWS, 1)
    return f"| {' | '.join([f'{case.name}, {case.flips}', str(case.margin), *shared, verdict, computed, output])} |"


if __name__ == "__main__":
    print("| Candidate | Margin | Shared chats | Sent | Computed | Output | Official rows | Computed | Output |")
    print("|---" * 9 + "|")
    with ProcessPoolExecutor() as pool:
        print(*pool.map(measure, CASES), sep="\n")
