"""How often `mrcr compare --top-up` reaches each verdict, and the hours that it takes on each side.

    python benchmarks/gate.py RERUNS

RERUNS is a CSV file of real models that were run twice on the same rows, with the columns `model`, `tokens`,
`first_run` and `second_run`. A trial draws a set from 4k to 128k out of one model's rows. The mean difference of each
bin is taken out, which makes the second run an equal candidate. A worse one also loses rows.

The hours are those of one published server (dp-craft/r9700): a 27B model on `llama-server`, with one 32 GB card.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from inspect_mrcr.rules.bins import Bin, K
from inspect_mrcr.toolbox.analysis.aggregates import area_to
from inspect_mrcr.toolbox.analysis.allocation import next_step
from inspect_mrcr.toolbox.analysis.betting import Chat
from inspect_mrcr.toolbox.analysis.gate import QUESTIONS_PER_CHAT, Gate, Observed, Verdict
from inspect_mrcr.toolbox.analysis.statistics import RowMean, Spread, spread_of

TRIALS, BIN_MARGIN = 1000, 0.15
FIGURE = area_to(128 * K)
WEIGHTS = FIGURE.weights(dict.fromkeys(FIGURE.bins, 1))
LONGEST_BIN = FIGURE.bins[-1]
# The chats of a bin, and the questions of a chat.
SETS = {
    "The gate's set": (500 // QUESTIONS_PER_CHAT, QUESTIONS_PER_CHAT),
    "20 questions a chat": (25, 20),
    "Official rows": (100, 1),
}
# The models, by their share of flips. The others are made from all of them, with the first run as the second.
FLIPS = {"2.5% flips": (0, 0.05), "8% flips": (0.05, 0.1), "any model": (0, 1)}
# The seconds that a token takes were measured in chats of these two lengths, and are taken to be linear in length.
LENGTHS = 32_000, 133_000
READING, WRITING = np.polyfit(LENGTHS, [1 / 813, 1 / 294], 1), np.polyfit(LENGTHS, [1 / 45.9, 1 / 30.5], 1)


class Profile(NamedTuple):
    """In tokens."""

    computed_on_a_hit: int
    reply: int

    def seconds(self, lengths: np.ndarray, questions: int) -> np.ndarray:
        """For each of these chats."""
        computed = lengths + (questions - 1) * self.computed_on_a_hit
        return computed * np.polyval(READING, lengths) + questions * self.reply * np.polyval(WRITING, lengths)


NO_REASONING, REASONING = Profile(30, 374), Profile(2050, 860)


class Case(NamedTuple):
    name: str
    models: str
    margin: float = 0.05
    worse: float = 0
    correlation: float = 0
    """Of the lost rows, within a chat."""
    strikes: str = "any chat"
    breaks_above: float = np.inf
    misses_are_wrong: bool = False


TIMED = [
    Case("Equal", "2.5% flips"),
    Case("Equal", "2.5% flips", margin=0.03),
    Case("Equal", "8% flips"),
    Case("Equal", "a perfect baseline"),
    Case("Ten points worse", "2.5% flips", worse=0.1),
    Case("Broken above 64k", "any model", breaks_above=64 * K),
    Case("Wrong when the cache misses", "2.5% flips", misses_are_wrong=True),
]
AT_THE_MARGIN = [
    *(Case(f"Correlation {each}", "2.5% flips", worse=0.05, correlation=each) for each in (0, 0.2, 0.5, 1)),
    *(Case("Correlation 1", models, worse=0.05, correlation=1) for models in ("no flips", "a perfect baseline")),
    Case("Correlation 1", "a baseline that gets whole chats right or wrong", worse=0.05, correlation=1),
    *(
        Case(f"Correlation 1 in {where}", models, worse=0.05, correlation=1, strikes=where)
        for where in ("the longest bin", "the longest chats", "the baseline's best chats")
        for models in ("2.5% flips", "a perfect baseline")
    ),
]


def read_models(path: str, kind: str) -> list[dict[Bin, np.ndarray]]:
    """Each model's rows by bin, as their tokens, first score and centred difference."""
    rows = pd.read_csv(path).query("tokens <= 131072")
    rows = rows.assign(top=[Bin.of(tokens).top for tokens in rows.tokens], change=rows.second_run - rows.first_run)
    if kind not in FLIPS:
        rows["change"] = 0.0
    if kind == "a perfect baseline":
        rows["first_run"] = 1.0
    rows["centred"] = rows.change - rows.groupby(["model", "top"]).change.transform("mean")
    least, most = FLIPS.get(kind, (0, 1))
    return [
        {Bin(top): in_bin[["tokens", "first_run", "centred"]].to_numpy() for top, in_bin in model.groupby("top")}
        for _, model in rows.groupby("model")
        if least <= (model.change.abs() > 0.5).mean() < most
    ]


def lost_rows(
    case: Case, bin: Bin, model: dict[Bin, np.ndarray], lengths: np.ndarray, first: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Damage strikes some chats and spares the rest, which is harder to see than a little of it in every chat."""
    if case.misses_are_wrong:
        return np.arange(first.shape[1]) == 0
    if not case.worse:
        return np.full(first.shape, bin.top > case.breaks_above)
    if case.strikes == "the baseline's best chats":
        best = np.argsort(-first.mean(axis=1), kind="stable")[: len(first) // 5]
        is_struck = np.zeros(len(first), bool)
        is_struck[best] = rng.random(len(best)) < case.worse * len(first) / first[best].mean(axis=1).sum()
        return is_struck[:, None]

    bins = list(WEIGHTS) if case.strikes == "any chat" else [LONGEST_BIN]
    at_stake = sum(WEIGHTS[each] * model[each][:, 1].mean() for each in bins) / sum(WEIGHTS.values())
    share = case.worse / at_stake if bin in bins else 0
    if case.strikes == "the longest chats":
        is_longest = np.argsort(np.argsort(-lengths)) + rng.random() < share * len(lengths)
        return is_longest[:, None]
    share_if_struck = share + case.correlation * (1 - share)
    is_struck = rng.random((len(first), 1)) * share_if_struck < share
    return is_struck & (rng.random(first.shape) < share_if_struck)


def trial(
    model: dict[Bin, np.ndarray], case: Case, set_name: str, profile: Profile, rng: np.random.Generator
) -> tuple[Verdict, float]:
    """The verdict, and its hours."""
    chats, questions = SETS[set_name]
    seconds, firsts, changes = {}, {}, {}
    for bin in WEIGHTS:
        tokens, first, centred = rng.choice(model[bin], (chats, questions)).transpose(2, 0, 1)
        if "whole chats" in case.models:
            first = np.repeat(first[:, :1], questions, axis=1)
        # A generated set's lengths are spread evenly, and the official rows' are not.
        lengths = rng.uniform(bin.bottom, bin.top, chats) if questions > 1 else tokens[:, 0]
        change = np.where(lost_rows(case, bin, model, lengths, first, rng), -first, centred)
        order = np.argsort(np.arange(chats) != np.argsort(-lengths)[0], kind="stable")  # the longest is bought first
        seconds[bin] = profile.seconds(lengths[order], questions)
        firsts[bin], changes[bin] = first[order], change[order]

    @cache
    def spread(bin: Bin, chats: int) -> Spread:
        rows = [RowMean(value, str(chat)) for chat in range(chats) for value in changes[bin][chat].tolist()]
        return spread_of(rows)

    def observed(had: dict[Bin, int]) -> Observed:
        spreads = {bin: spread(bin, count) for bin, count in had.items()}
        if questions == 1:
            return Observed(WEIGHTS, spreads)
        by_bin = {}
        for bin, count in had.items():
            means = zip(firsts[bin][:count].mean(axis=1).tolist(), changes[bin].mean(axis=1).tolist(), strict=False)
            by_bin[bin] = [Chat(questions, before, before + change) for before, change in means]
        leading = np.concatenate([changes[bin][:count, 0] for bin, count in had.items()]).tolist()
        return Observed(WEIGHTS, spreads, by_bin, spread_of([RowMean(v, str(n)) for n, v in enumerate(leading)]))

    gate = Gate(case.margin, BIN_MARGIN, dict.fromkeys(WEIGHTS, chats * questions), draws_chats=questions > 1)
    had, verdict = dict.fromkeys(WEIGHTS, 0), Verdict.UNDECIDED
    while verdict is Verdict.UNDECIDED:
        rows = {bin: count * questions for bin, count in had.items()}
        lots = {bin: [questions] * (chats - count) for bin, count in had.items()}
        measured = {bin: seconds[bin][:count].mean() if count else bin.top for bin, count in had.items()}
        more = next_step(gate, WEIGHTS, measured, rows, lots, is_affordable=lambda rows: True)
        if more == rows:
            break
        had = {bin: count // questions for bin, count in more.items()}
        verdict = gate.verdict(observed(had))
    return verdict, sum(seconds[bin][:count].sum() for bin, count in had.items()) / 3600


def trials(case: Case, set_name: str, profile: Profile) -> pd.DataFrame:
    models, rng = read_models(sys.argv[1], case.models), np.random.default_rng(0)
    found = [trial(models[n % len(models)], case, set_name, profile, rng) for n in range(TRIALS)]
    return pd.DataFrame(found, columns=["verdict", "hours"])


def timed_line(case: Case) -> str:
    shown = Verdict.PASS if case.name == "Equal" else Verdict.FAIL
    cells = [f"{case.name}, {case.models}", str(case.margin)]
    for set_name in SETS:
        plain, reasoning = trials(case, set_name, NO_REASONING), trials(case, set_name, REASONING)
        cells.append(f"{(plain.verdict == shown).mean():.1%} {shown}")
        cells.append(f"{plain.hours.mean():.1f}, {reasoning.hours.mean():.1f}")
    return f"| {' | '.join(cells)} |"


def error_line(case: Case) -> str:
    passed = [(trials(case, set_name, NO_REASONING).verdict == Verdict.PASS).mean() for set_name in SETS]
    return f"| {case.name}, {case.models} | {' | '.join(f'{share:.1%}' for share in passed)} |"


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print(f"| Candidate | Margin | {' | Hours | '.join(SETS)} | Hours |\n{'|---' * 8}|")
        print(*pool.map(timed_line, TIMED), sep="\n", flush=True)
        print(f"\n| Worse by the margin | {' | '.join(SETS)} |\n{'|---' * 4}|")
        print(*pool.map(error_line, AT_THE_MARGIN), sep="\n")
