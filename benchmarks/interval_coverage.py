"""How often the report's 95% intervals hold the true value, and how often they call an equal pair different.

    python benchmarks/interval_coverage.py SCORES

SCORES is a CSV file of real models' row scores on OpenAI's 8-needle set, with the columns `model`, `index` and
`score`. Each model's rows up to 128k are the population from which runs are drawn.
"""

import csv
import sys
from collections import defaultdict
from itertools import combinations

import numpy as np

from inspect_mrcr.rules.bins import Bin, K
from inspect_mrcr.toolbox.analysis.aggregates import area_to, bin_aggregate, mean_to
from inspect_mrcr.toolbox.analysis.statistics import Spread, estimate_difference, estimate_mean

# The published files lie in blocks of 100 rows, nearly all of a block in one bin.
BLOCK_BINS = [Bin(top * K) for top in (256, 32, 512, 64, 8, 1024, 128, 16)]
FIGURES = [bin_aggregate(Bin(64 * K)), mean_to(128 * K), area_to(128 * K)]
BINS = FIGURES[-1].bins
TRIALS, CLOSE = 400, 0.03
rng = np.random.default_rng(0)


def read_scores(path: str) -> dict[str, dict[Bin, dict[int, float]]]:
    """The models that have at least 20 rows in each bin."""
    scores = defaultdict(lambda: defaultdict(dict))
    with open(path, encoding="utf-8") as file:  # noqa: PTH123
        for row in csv.DictReader(file):
            scores[row["model"]][BLOCK_BINS[int(row["index"]) // 100]][int(row["index"])] = float(row["score"])
    return {model: bins for model, bins in scores.items() if all(len(bins[bin]) >= 20 for bin in BINS)}


def coverage(population: dict[Bin, np.ndarray], rows: int, estimate, trials: int) -> list[float]:
    """For each figure, the share of runs whose interval holds the population's value."""
    draws = {bin: rng.choice(values, (trials, rows)) for bin, values in population.items()}
    spreads = {
        bin: [Spread(rows, *pair, rows) for pair in zip(d.mean(1), d.var(1), strict=True)] for bin, d in draws.items()
    }
    shares = []
    for figure in FIGURES:
        weights = figure.weights(dict.fromkeys(BINS, 1))
        truth = np.average([population[bin].mean() for bin in weights], weights=list(weights.values()))
        found = (estimate([(weight, spreads[bin][n]) for bin, weight in weights.items()]) for n in range(trials))
        shares.append(np.mean([each.low <= truth <= each.high for each in found]))
    return shares


def main() -> None:
    scores = read_scores(sys.argv[1])
    models = [{bin: np.array([*bins[bin].values()]) for bin in BINS} for bins in scores.values()]
    pairs = [
        {bin: np.array([a[bin][row] - b[bin][row] for row in a[bin].keys() & b[bin].keys()]) for bin in BINS}
        for a, b in combinations(scores.values(), 2)
    ]
    close = [pair for pair in pairs if abs(np.mean([values.mean() for values in pair.values()])) < CLOSE]
    # A pair that disagrees as often as a real one does, but to nobody's advantage.
    equal = [{bin: np.concatenate([values, -values]) for bin, values in pair.items()} for pair in pairs]
    print(f"{len(models)} models, {len(pairs)} pairs, {len(close)} of them within {CLOSE}.\n")
    print("| | Rows a bin |", " | ".join(figure.title for figure in FIGURES), "|\n|---|---|---|---|---|")
    for name, populations, estimate in [
        ("Coverage of a score", models, estimate_mean),
        ("Coverage of a difference", pairs, estimate_difference),
        ("The same, for close pairs", close, estimate_difference),
        ("False alarms", equal, estimate_difference),
    ]:
        for rows in (10, 25, 100):
            shares = np.mean([coverage(each, rows, estimate, TRIALS) for each in populations], axis=0)
            print(
                f"| {name} | {rows} |", " | ".join(f"{1 - s if populations is equal else s:.1%}" for s in shares), "|"
            )


if __name__ == "__main__":
    main()
