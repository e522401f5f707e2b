"""The panel's figures. Those that read a score's metadata see every epoch, and count each row once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from inspect_ai.scorer import Metric, SampleScore, Value, metric

from inspect_mrcr.log_schema import NOT_OWN, PANEL_MEANS
from inspect_mrcr.rules.bins import Bin, count_by_bin
from inspect_mrcr.rules.outcomes import Outcome

# Inspect leaves out a value of None, but shows an empty result as NaN under the metric's internal name.
_NOTHING: dict[str, Any] = {"nothing": None}
_UNSCORED = (Outcome.CONTEXT_OVERFLOW, NOT_OWN)


def _bin(score: SampleScore) -> Bin:
    return Bin.named((score.sample_metadata or {})["bin"])


def _found(score: SampleScore) -> dict[str, Any]:
    return score.score.metadata or {}


def _outcome(score: SampleScore) -> str:
    return str(score.score.as_dict()["outcome"])


def _rows_by_bin(scores: Iterable[SampleScore]) -> dict[str, int]:
    return count_by_bin({score.sample_id: _bin(score) for score in scores}.values())


def _weight(score: SampleScore) -> float:
    """A row counts for all the rows of its bin that it stands for, as it does in the report."""
    return float((score.sample_metadata or {}).get("weight", 1))


def _weighted_mean(scores: list[SampleScore]) -> float:
    if not scores:
        return math.nan
    return fmean([score.score.as_float() for score in scores], [_weight(score) for score in scores])


# These two return dicts because a bare value would be named after the package.
@metric(name="mean")
def mean_of_all() -> Metric:
    """The report's `mean_all`."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"mean": _weighted_mean(scores)}

    return compute


@metric(name="stderr")
def stderr_by_transcript() -> Metric:
    """The standard error of that mean, clustered where rows share a transcript."""

    def compute(scores: list[SampleScore]) -> Value:
        mean = _weighted_mean(scores)
        residuals: dict[object, float] = defaultdict(float)
        for score in scores:
            cluster = (score.sample_metadata or {}).get("transcript") or score.sample_id
            residuals[cluster] += _weight(score) * (score.score.as_float() - mean)
        if len(residuals) < 2:
            return {"stderr": 0.0 if scores else math.nan}
        variance = sum(residual**2 for residual in residuals.values()) * len(residuals) / (len(residuals) - 1)
        return {"stderr": math.sqrt(variance) / sum(map(_weight, scores))}

    return compute


@metric
def bin_means() -> Metric:
    """Each bin's mean, in length order. A bin with no scored rows is absent."""

    def compute(scores: list[SampleScore]) -> Value:
        values: dict[Bin, list[float]] = defaultdict(list)
        for score in scores:
            values[_bin(score)].append(score.score.as_float())
        return {bin.label: fmean(values[bin]) for bin in sorted(values)} or _NOTHING

    return compute


@metric(scores="unreduced")
def side_grades() -> Metric:
    """The means of `exact_match` and `lenient`, of `strict` where there is one, and of `needle_visible` if under 1."""

    def compute(scores: list[SampleScore]) -> Value:
        epochs = Counter(score.sample_id for score in scores)
        weights = [_weight(score) / epochs[score.sample_id] for score in scores]
        means = {
            name: fmean([_found(score)[name] for score in scores], weights)
            for name in PANEL_MEANS
            if scores and all(_found(score).get(name) is not None for score in scores)
        }
        if means.get("needle_visible") == 1:
            del means["needle_visible"]
        return means or _NOTHING

    return compute


@metric(scores="unreduced")
def bin_counts() -> Metric:
    """The number of rows scored in each bin."""

    def compute(scores: list[SampleScore]) -> Value:
        return {f"rows_{label}": count for label, count in _rows_by_bin(scores).items()} or _NOTHING

    return compute


@metric(scores="unreduced")
def coverage() -> Metric:
    """Rows scored and selected, and how many went unscored in each bin that lost any."""

    def compute(scores: list[SampleScore]) -> Value:
        selected = Counter(_rows_by_bin(scores))
        for score in scores:
            selected |= Counter(_found(score).get("selected"))
        scored = Counter(_rows_by_bin(score for score in scores if _outcome(score) not in _UNSCORED))
        lost = selected - scored
        return {
            "rows_scored": scored.total(),
            "rows_selected": selected.total(),
            **{f"unscored_{label}": lost[label] for label in sorted(lost, key=Bin.named)},
        }

    return compute


@metric(scores="unreduced")
def outcome_shares() -> Metric:
    """The share of replies with each outcome that occurred, and with a cut prompt."""

    def compute(scores: list[SampleScore]) -> Value:
        weights: dict[str, float] = defaultdict(float)
        for score in scores:
            weights[_outcome(score)] += _weight(score)
            if _found(score).get("prompt_cut"):
                weights["prompt_cut"] += _weight(score)
        total = sum(map(_weight, scores))
        names = [str(name) for name in (*Outcome, NOT_OWN, "prompt_cut") if name in weights]
        return {name: weights[name] / total for name in names} or _NOTHING

    return compute


SCORE_METRICS = [mean_of_all(), stderr_by_transcript(), bin_means(), side_grades(), bin_counts()]
OUTCOME_METRICS = [coverage(), outcome_shares()]
