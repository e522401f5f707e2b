"""The metrics in Inspect's results table. A row's epochs are averaged first, so each row counts once."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import reduce
from operator import or_
from statistics import fmean
from typing import Any, NamedTuple

from inspect_ai.scorer import Metric, SampleScore, Value, metric

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.earlier_releases import rows_selected_of
from inspect_mrcr.log_schema import PANEL_MEANS, fact_in
from inspect_mrcr.rules.bins import Bin, K, area_weights, bin_labelled, bin_of_id, bins_between

# Inspect leaves out a value of None, but shows an empty result as NaN under the metric's internal name.
NOTHING: dict[str, Any] = {"nothing": None}
# A running row sets this, so it is there for Inspect's live figure, and never for the results in a log.
rows_lost_so_far: ContextVar[set[str] | None] = ContextVar("mrcr_rows_lost_so_far", default=None)


def score_metrics() -> list[Metric]:
    """The metrics of `mrcr_scorer`."""
    # Inspect lists logs by the first. The viewer's header shows the first five, and about eight letters of each name.
    # Inspect takes `stderr` to be that of the first.
    in_header = [overall(), stderr_of_overall(), mean_of_all(), unscored_rows(), area()]
    return [*in_header, stderr_of_mean(), bin_means(), area_to_128k(), side_grades(), bin_counts()]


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
    return sum(map(_selected_rows, _by_selection(scores)), Counter[Bin]())


def _by_selection(scores: list[SampleScore]) -> list[list[SampleScore]]:
    """A user's task may join several calls of `mrcr_samples`."""
    return grouped(scores, lambda score: fact_in(score.sample_metadata, "selection_id", str))


def _selected_rows(scores: list[SampleScore]) -> Counter[Bin]:
    """A sample has its run's counts as they were when it was sent, or else its shard's, which add up."""
    by_shard: dict[str | None, Counter[str]] = defaultdict(Counter)
    for score in scores:
        by_shard[fact_in(score.sample_metadata, "shard", str)] |= Counter(rows_selected_of(score))
    whole = by_shard.pop(None, Counter[str]())
    return _as_bins(whole | sum(by_shard.values(), Counter[str]()))


def _as_bins(by_label: Counter[str]) -> Counter[Bin]:
    return Counter({Bin.named(label): rows for label, rows in by_label.items()})


def _represented_rows(scores: list[SampleScore], selected: Counter[Bin]) -> Counter[Bin]:
    """How many of the set's rows the selected ones stand for. If no sample says, their own weights show it."""
    recorded: Counter[Bin] = Counter()
    for selection in _by_selection(scores):
        counts = (Counter(fact_in(score.sample_metadata, "rows_represented", dict)) for score in selection)
        recorded += _as_bins(reduce(or_, counts))
    weights = weights_of(scores)
    by_weight = Counter({bin: selected[bin] * weights[rows[0].sample_id] for bin, rows in _by_bin(scores).items()})
    return recorded or selected | by_weight


def _found(score: SampleScore) -> dict[str, Any]:
    return score.score.metadata or {}


def weights_of(scores: list[SampleScore]) -> dict[object, float]:
    """By row. Each counts for all the rows of its bin that it stands for, as it does in the report.

    A sample has its weight among the rows that it knew of, and a top-up or another shard may have added more.
    """
    weights: dict[object, float] = {}
    for selection in _by_selection(scores):
        selected = {bin.label: rows for bin, rows in _selected_rows(selection).items()}
        for score in selection:
            facts = score.sample_metadata or {}
            weight = facts.get("weight")
            weights[score.sample_id] = weight if isinstance(weight, int | float) and weight > 0 else 1
            if drawn := fact_in(facts, "rows_drawn", int):
                added = selected[facts["bin"]] - facts["rows_selected"][facts["bin"]]
                weights[score.sample_id] *= drawn / (drawn + added)
    return weights


def _lost_rows(scores: list[SampleScore], selected: Counter[Bin]) -> Counter[Bin]:
    """The selected rows that have no score, by bin. While a run is going, only those that have ended."""
    if (lost := rows_lost_so_far.get()) is None:
        return selected - rows_by_bin(scores)
    return Counter(map(bin_of_id, lost - {str(score.sample_id) for score in scores}))


class _Term(NamedTuple):
    value: float
    weight: float
    cluster: object
    """Rows that share a transcript are not independent."""


def _scored_terms(scores: list[SampleScore]) -> list[_Term]:
    terms, weights = [], weights_of(scores)
    for each in scores:
        cluster = fact_in(each.sample_metadata, "transcript", str) or each.sample_id
        terms.append(_Term(each.score.as_float(), weights[each.sample_id], cluster))
    return terms


def _all_terms(scores: list[SampleScore]) -> list[_Term]:
    """With a 0 for each row that has no score. There are none such if the samples don't list the selected rows."""
    terms, selected = _scored_terms(scores), selected_rows(scores)
    represented = _represented_rows(scores, selected)
    for bin, count in (_lost_rows(scores, selected) & selected).items():
        terms += [_Term(0, represented[bin] / selected[bin], (bin, place)) for place in range(count)]
    return terms


def _mean(terms: list[_Term]) -> float:
    return fmean([term.value for term in terms], [term.weight for term in terms]) if terms else math.nan


def _stderr(terms: list[_Term]) -> float:
    mean = _mean(terms)
    residuals: dict[object, float] = defaultdict(float)
    for term in terms:
        residuals[term.cluster] += term.weight * (term.value - mean)
    if len(residuals) < 2:
        return 0.0 if terms else math.nan
    variance = sum(residual**2 for residual in residuals.values()) * len(residuals) / (len(residuals) - 1)
    return math.sqrt(variance) / sum(term.weight for term in terms)


# These return dicts because a bare value would be named after the package.
@metric
def overall() -> Metric:
    """The mean of all the selected rows, in which one with no score counts as 0. So it is safe to sort models by."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"overall": _mean(_all_terms(scores)) if scores else 0.0}

    return compute


@metric(name="stderr")
def stderr_of_overall() -> Metric:
    """The standard error of `overall`."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"stderr": _stderr(_all_terms(scores))}

    return compute


@metric(name="mean")
def mean_of_all() -> Metric:
    """The mean of the scored rows, which the report calls `mean_all`."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"mean": _mean(_scored_terms(scores))}

    return compute


@metric
def stderr_of_mean() -> Metric:
    """The standard error of `mean`."""

    def compute(scores: list[SampleScore]) -> Value:
        return {"mean_stderr": _stderr(_scored_terms(scores))}

    return compute


@metric
def unscored_rows() -> Metric:
    """The selected rows that are not in `mean`, since they overflowed or failed."""

    def compute(scores: list[SampleScore]) -> Value:
        selected = selected_rows(scores)
        return {"unscored": _lost_rows(scores, selected).total()} if selected else NOTHING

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
        by_row = weights_of(scores)
        weights = [by_row[score.sample_id] / epochs[score.sample_id] for score in scores]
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
