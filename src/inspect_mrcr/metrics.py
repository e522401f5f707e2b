"""The metrics in Inspect's results table. A row's epochs are averaged first, so each row counts once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from inspect_ai.scorer import Metric, SampleScore, Value, metric

from inspect_mrcr.earlier_releases import rows_selected_of
from inspect_mrcr.log_schema import PANEL_MEANS, fact_in
from inspect_mrcr.rules.bins import Bin, K, area_weights, bin_labelled, bins_between

# Inspect leaves out a value of None, but shows an empty result as NaN under the metric's internal name.
NOTHING: dict[str, Any] = {"nothing": None}


def score_metrics() -> list[Metric]:
    """The metrics of `mrcr_scorer`."""
    # Inspect lists logs by the first. The viewer's header shows the first five, and about eight letters of each name.
    in_header = [overall(), mean_of_all(), stderr_by_transcript(), unscored_rows(), area()]
    return [*in_header, bin_means(), area_to_128k(), side_grades(), bin_counts()]


def _by_bin(scores: Iterable[SampleScore]) -> dict[Bin, list[SampleScore]]:
    """In length order. A sample that a user built may be in no bin."""
    found: dict[Bin, list[SampleScore]] = defaultdict(list)
    for score in scores:
        if bin := bin_labelled(fact_in(score.sample_metadata, "bin", str)):
            found[bin].append(score)
    return dict(sorted(found.items()))


def _bin_means(scores: list[SampleScore]) -> dict[Bin, float]:
    return {bin: fmean(score.score.as_float() for score in rows) for bin, rows in _by_bin(scores).items()}


def count_rows(scores: Iterable[SampleScore]) -> int:
    return len({score.sample_id for score in scores})


def rows_by_bin(scores: Iterable[SampleScore]) -> Counter[Bin]:
    return Counter({bin: count_rows(rows) for bin, rows in _by_bin(scores).items()})


def selected_rows(scores: list[SampleScore]) -> Counter[Bin]:
    """The rows that the run took, by bin. Empty if the samples don't say."""
    return _of_the_run(scores, rows_selected_of)


def _represented_rows(scores: list[SampleScore], selected: Counter[Bin]) -> Counter[Bin]:
    """How many of the set's rows the selected ones stand for. If no sample says, their own weights show it."""
    by_weight = Counter({bin: selected[bin] * weight_of(rows[0]) for bin, rows in _by_bin(scores).items()})
    recorded = _of_the_run(scores, lambda score: fact_in(score.sample_metadata, "rows_represented", dict))
    return recorded or selected | by_weight


def _of_the_run(scores: list[SampleScore], counts_in: Callable[[SampleScore], dict[str, Any] | None]) -> Counter[Bin]:
    """Adds up counts by bin. Every sample of a selection has the same counts, so each selection is taken once."""
    by_selection: dict[str | None, Counter[str]] = defaultdict(Counter)
    for score in scores:
        selection = fact_in(score.sample_metadata, "selection_id", str)
        by_selection[selection] |= Counter(counts_in(score))
    total = sum(by_selection.values(), Counter[str]())
    return Counter({Bin.named(label): rows for label, rows in total.items()})


def _found(score: SampleScore) -> dict[str, Any]:
    return score.score.metadata or {}


def weight_of(score: SampleScore) -> float:
    """A row counts for all the rows of its bin that it stands for, as it does in the report."""
    weight = (score.sample_metadata or {}).get("weight")
    return weight if isinstance(weight, int | float) and weight > 0 else 1


def _weighted_mean(scores: list[SampleScore]) -> float:
    if not scores:
        return math.nan
    return fmean([score.score.as_float() for score in scores], [weight_of(score) for score in scores])


# These return dicts because a bare value would be named after the package.
@metric
def overall() -> Metric:
    """The mean of all the selected rows, in which one with no score counts as 0. So it is safe to sort models by."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"overall": _weighted_mean(scores) * _share_scored(scores) if scores else 0.0}

    return compute


def _share_scored(scores: list[SampleScore]) -> float:
    """The share of the selected rows that have a score, by weight. It is 1 if the samples don't list those rows."""
    selected = selected_rows(scores)
    if not (lost := selected - rows_by_bin(scores)):
        return 1
    represented = _represented_rows(scores, selected)
    lost_weight = sum(represented[bin] * lost[bin] / selected[bin] for bin in lost)
    return 1 - lost_weight / represented.total()


@metric(name="mean")
def mean_of_all() -> Metric:
    """The mean of the scored rows, which the report calls `mean_all`."""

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
            cluster = fact_in(score.sample_metadata, "transcript", str) or score.sample_id
            residuals[cluster] += weight_of(score) * (score.score.as_float() - mean)
        if len(residuals) < 2:
            return {"stderr": 0.0 if scores else math.nan}
        variance = sum(residual**2 for residual in residuals.values()) * len(residuals) / (len(residuals) - 1)
        return {"stderr": math.sqrt(variance) / sum(map(weight_of, scores))}

    return compute


@metric
def unscored_rows() -> Metric:
    """The selected rows that are not in `mean`, since they overflowed or failed."""

    def compute(scores: list[SampleScore]) -> Value:
        selected = selected_rows(scores)
        return {"unscored": (selected - rows_by_bin(scores)).total()} if selected else NOTHING

    return compute


@metric
def area() -> Metric:
    """The area under the curve, over the bins that the run selected."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"auc": _area_over(sorted({*_by_bin(scores), *selected_rows(scores)}), scores)}

    return compute


@metric
def area_to_128k() -> Metric:
    """The area under the curve up to 128k, which a model with a shorter window can reach too."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"auc_to_128k": _area_over(bins_between(4 * K, 128 * K), scores)}

    return compute


def _area_over(bins: Sequence[Bin], scores: list[SampleScore]) -> float | None:
    """None unless there are several bins, and each has a score."""
    means = _bin_means(scores)
    if len(bins) < 2 or not set(bins) <= means.keys():
        return None
    weights = area_weights(bins)
    return fmean([means[bin] for bin in bins], [weights[bin] for bin in bins])


@metric
def bin_means() -> Metric:
    """Each bin's mean, in length order. A bin with no scored rows is absent."""

    def compute(scores: list[SampleScore]) -> Value:
        return {bin.label: mean for bin, mean in _bin_means(scores).items()} or NOTHING

    return compute


# A reduced score has only its first epoch's metadata.
@metric(scores="unreduced")
def side_grades() -> Metric:
    """The means of `exact_match` and `lenient`, of `strict` where there is one, and of `needle_visible` if under 1."""

    def compute(scores: list[SampleScore]) -> Value:
        epochs = Counter(score.sample_id for score in scores)
        weights = [weight_of(score) / epochs[score.sample_id] for score in scores]
        means = {
            name: fmean([_found(score)[name] for score in scores], weights)
            for name in PANEL_MEANS
            if scores and all(_found(score).get(name) is not None for score in scores)
        }
        if means.get("needle_visible") == 1:
            del means["needle_visible"]
        return means or NOTHING

    return compute


@metric
def bin_counts() -> Metric:
    """The number of rows scored in each bin."""

    def compute(scores: list[SampleScore]) -> Value:
        return {f"rows_{bin.label}": count for bin, count in rows_by_bin(scores).items()} or NOTHING

    return compute
