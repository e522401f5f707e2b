"""How often `mrcr compare --top-up` reaches each verdict, and the prompt tokens that it buys for each side.

    python benchmarks/gate.py RERUNS

RERUNS is a CSV file of real models that were run twice on the same rows, with the columns `model`, `tokens`,
`first_run` and `second_run`. A trial draws a set of 100 rows a bin, from 4k to 128k, from one model's rows. The mean
difference of each bin is taken out, which makes the second run an equal candidate. A worse one also loses rows at
random. With no flips, the second run is the first.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from inspect_mrcr.report.allocation import next_step
from inspect_mrcr.report.gate import Gate, Verdict
from inspect_mrcr.report.quoted_figures import area_to
from inspect_mrcr.report.statistics import Spread
from inspect_mrcr.rules.bins import Bin, K

ROWS, TRIALS, BIN_MARGIN = 100, 1000, 0.15
FIGURE = area_to(128 * K)
WEIGHTS = FIGURE.weights(dict.fromkeys(FIGURE.bins, ROWS))
STEADY, NOISY = (0, 0.05), (0.05, 0.1)
# The candidate, the range of its model's share of flips, how much worse it is, and the margin.
CASES = [
    ("Equal, 2.5% flips", STEADY, 0, 0.03),
    ("Equal, 2.5% flips", STEADY, 0, 0.05),
    ("Equal, 8% flips", NOISY, 0, 0.03),
    ("Equal, 8% flips", NOISY, 0, 0.05),
    ("Equal, 16-20% flips", (0.1, 1), 0, 0.05),
    ("Equal, 16-20% flips", (0.1, 1), 0, 0.1),
    ("Ten points worse, 2.5% flips", STEADY, 0.1, 0.03),
    ("Ten points worse, 8% flips", NOISY, 0.1, 0.03),
    ("Broken above 64k, any model", (0, 1), "broken", 0.03),
    ("Worse by the margin, no flips", None, 0.03, 0.03),
    ("Worse by the margin, no flips", None, 0.05, 0.05),
    ("Worse by the margin, 2.5% flips", STEADY, 0.03, 0.03),
    ("Worse by the margin, 2.5% flips", STEADY, 0.05, 0.05),
    ("Worse by the margin, 8-20% flips", (0.05, 1), 0.03, 0.03),
    ("Worse by the margin, 8-20% flips", (0.05, 1), 0.05, 0.05),
]


def read_models(path: str, flips: tuple[float, float] | None) -> list[dict[Bin, np.ndarray]]:
    """Each model's rows by bin, as their tokens, first score and centred difference."""
    rows = pd.read_csv(path).query("tokens <= 131072")
    rows = rows.assign(top=[Bin.of(tokens).top for tokens in rows.tokens], change=rows.second_run - rows.first_run)
    if flips is None:
        rows["change"], flips = 0.0, (0, 1)
    rows["centred"] = rows.change - rows.groupby(["model", "top"]).change.transform("mean")
    return [
        {Bin(top): in_bin[["tokens", "first_run", "centred"]].to_numpy() for top, in_bin in model.groupby("top")}
        for _, model in rows.groupby("model")
        if flips[0] <= (model.change.abs() > 0.5).mean() < flips[1]
    ]


def trial(model: dict[Bin, np.ndarray], worse: float | str, margin: float, rng: np.random.Generator) -> tuple:
    score = np.average([model[bin][:, 1].mean() for bin in WEIGHTS], weights=list(WEIGHTS.values()))
    tokens, changes = {}, {}
    for bin in WEIGHTS:
        tokens[bin], first, centred = rng.choice(model[bin], ROWS).T
        lost_share = float(bin.top > 64 * K) if worse == "broken" else worse / score
        changes[bin] = np.where(rng.random(ROWS) < lost_share, -first, centred)
    gate = Gate(margin, BIN_MARGIN, available=dict.fromkeys(WEIGHTS, ROWS))
    lengths = {bin: each.mean() for bin, each in tokens.items()}
    rows, verdict = dict.fromkeys(WEIGHTS, 0), Verdict.UNDECIDED
    while verdict is Verdict.UNDECIDED and (more := next_step(gate, WEIGHTS, lengths, rows, lambda rows: True)) != rows:
        rows = more
        spreads = {bin: Spread(n, changes[bin][:n].mean(), changes[bin][:n].var(), n) for bin, n in rows.items()}
        verdict = gate.verdict(WEIGHTS, spreads)
    return verdict, sum(tokens[bin][:n].sum() for bin, n in rows.items())


def measure(case: tuple) -> str:
    name, flips, worse, margin = case
    models, rng = read_models(sys.argv[1], flips), np.random.default_rng(0)
    verdicts, tokens = zip(*(trial(models[n % len(models)], worse, margin, rng) for n in range(TRIALS)), strict=True)
    shares = " | ".join(f"{verdicts.count(verdict) / TRIALS:.1%}" for verdict in Verdict)
    return f"| {name} | {margin} | {shares} | {np.mean(tokens) / 1e6:.1f}M |"


if __name__ == "__main__":
    print("| Candidate | Margin | Pass | Undecided | Fail | Mean tokens a side |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        print(*pool.map(measure, CASES), sep="\n")
