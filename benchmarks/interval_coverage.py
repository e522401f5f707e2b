"""How often the report's 95% intervals hold the true value, by simulation.

python benchmarks/interval_coverage.py
"""

import numpy as np

from inspect_mrcr.report.statistics import Bootstrap, Estimate, RowMean, area_weights, wilson
from inspect_mrcr.rules.bins import bins_between

TRIALS = 1000
BINS = bins_between(4096, 131072)
RECALLS = np.array([0.9, 0.8, 0.65, 0.5, 0.35])
rng = np.random.default_rng(0)


def draw(recall: float, rows: int) -> np.ndarray:
    """Like real scores: near 1 with the right needle, and near 0.1 with a wrong one."""
    return np.where(rng.random(rows) < recall, rng.uniform(0.98, 1, rows), rng.uniform(0, 0.2, rows))


def values(scores: np.ndarray) -> list[RowMean]:
    return [RowMean(score, str(row)) for row, score in enumerate(scores)]


def holds(estimate: Estimate, truth: float) -> bool:
    return estimate.low <= truth <= estimate.high


def trial(rows: int) -> list[bool]:
    means, area = RECALLS * 0.99 + (1 - RECALLS) * 0.1, area_weights(BINS)
    scores = {bin: values(draw(recall, rows)) for bin, recall in zip(BINS, RECALLS, strict=True)}
    bootstrap = Bootstrap(scores)
    difference = Bootstrap({BINS[0]: values(draw(0.65, rows) - draw(0.5, rows))})
    return [
        holds(wilson(scores[BINS[2]]), means[2]),
        holds(bootstrap.estimate(dict.fromkeys(BINS, 1)), means.mean()),
        holds(bootstrap.estimate(area), np.average(means, weights=list(area.values()))),
        holds(difference.estimate({BINS[0]: 1}), means[2] - means[3]),
    ]


if __name__ == "__main__":
    print("| Rows in a bin | One bin | Mean to 128k | AUC to 128k | Difference in one bin |\n|---|---|---|---|---|")
    for rows in (10, 100):
        shares = np.mean([trial(rows) for _ in range(TRIALS)], axis=0)
        print(f"| {rows} |", " | ".join(f"{share:.0%}" for share in shares), "|")
