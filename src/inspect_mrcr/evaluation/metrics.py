"""The panel's figures. Those that read a score's metadata see every epoch, and count each row once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any, cast

from inspect_ai.scorer import Metric, MetricProtocol, SampleScore, Value, mean, metric, stderr

from inspect_mrcr.log_schema import PANEL_MEANS
from inspect_mrcr.rules.bins import Bin, count_by_bin
from inspect_mrcr.rules.outcomes import Outcome

# Inspect leaves out a value of None, but shows an empty result as NaN under the metric's internal name.
_NOTHING: dict[str, Any] = {"nothing": None}


def _bin(score: SampleScore) -> Bin:
    return Bin.named((score.sample_metadata or {})["bin"])


def _found(score: SampleScore) -> dict[str, Any]:
    return score.score.metadata or {}


def _rows_by_bin(scores: Iterable[SampleScore]) -> dict[str, int]:
    return count_by_bin({score.sample_id: _bin(score) for score in scores}.values())


@metric(name="stderr")
def stderr_by_transcript() -> Metric:
    """The standard error, clustered where rows share a transcript."""

    def compute(scores: list[SampleScore]) -> Value:
        shared = all((score.sample_metadata or {}).get("transcript") for score in scores)
        error = cast(MetricProtocol, stderr(cluster="transcript" if shared else None))(scores)
        return {"stderr": cast(float, error) if scores else math.nan}  # a bare value would be named after the package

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
        rows: dict[object, list[dict[str, Any]]] = defaultdict(list)
        for score in scores:
            rows[score.sample_id].append(_found(score))
        means = {
            name: fmean(fmean(epoch[name] for epoch in epochs) for epochs in rows.values())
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
        scored = Counter(_rows_by_bin(s for s in scores if s.score.as_dict()["outcome"] != Outcome.CONTEXT_OVERFLOW))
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
        counts = Counter(score.score.as_dict()["outcome"] for score in scores)
        counts["prompt_cut"] = sum(bool(_found(score).get("prompt_cut")) for score in scores)
        return {str(name): counts[name] / len(scores) for name in (*Outcome, "prompt_cut") if counts[name]} or _NOTHING

    return compute


SCORE_METRICS = [mean(), stderr_by_transcript(), bin_means(), side_grades(), bin_counts()]
OUTCOME_METRICS = [coverage(), outcome_shares()]
