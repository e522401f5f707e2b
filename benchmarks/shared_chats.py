"""What ten questions a chat cost in precision, if a model finds some chats harder than others.

python benchmarks/shared_chats.py
"""

import numpy as np

from inspect_mrcr.toolbox.analysis.statistics import RowMean, estimate_mean, spread_of

QUESTIONS, TRIALS = 10, 2000
RECALLS = [0.9, 0.8, 0.65, 0.5, 0.35]  # in the five bins to 128k
# Of ten questions on one chat against ten on a chat each: one write at 1.25, and nine reads at 0.1.
BILL, COMPUTED = (1.25 + 9 * 0.1) / 10, 1 / 10
rng = np.random.default_rng(0)


def draw_bin(recall: float, chats: int, correlation: float) -> list[RowMean]:
    """Each chat has a recall of its own, from the beta distribution that gives its questions this correlation."""
    size = 1 / correlation - 1 if correlation else 1e9
    recalls = rng.beta(recall * size, (1 - recall) * size, chats)
    return [
        RowMean(float(rng.random() < each), str(chat)) for chat, each in enumerate(recalls) for _ in range(QUESTIONS)
    ]


def simulate(chats: int, correlation: float) -> tuple[float, float]:
    """The variance of the mean over that of as many independent rows, and the coverage of its interval."""
    found = [estimate_mean([(1, spread_of(draw_bin(r, chats, correlation))) for r in RECALLS]) for _ in range(TRIALS)]
    independent = sum(recall * (1 - recall) for recall in RECALLS) / (chats * QUESTIONS * len(RECALLS) ** 2)
    return np.var([each.mean for each in found]) / independent, np.mean(
        [e.low <= np.mean(RECALLS) <= e.high for e in found]
    )


if __name__ == "__main__":
    print("| Correlation | Variance | Tokens computed | Prompt bill | Coverage, 2 chats a bin | 10 chats a bin |")
    print("|---|---|---|---|---|---|")
    for correlation in (0, 0.05, 0.2, 0.5):
        (_, few), (effect, many) = (simulate(chats, correlation) for chats in (2, 10))
        print(
            f"| {correlation} | {effect:.1f} | {effect * COMPUTED:.2f} | {effect * BILL:.2f} | {few:.0%} | {many:.0%} |"
        )
