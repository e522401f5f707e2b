"""What a wrong needle scores, which decides what a report or a verdict can be judged by."""

from collections.abc import Sequence
from statistics import fmean

from inspect_mrcr.log_schema import RIGHT_OR_WRONG
from inspect_mrcr.rules.copies import NEAR_IDENTICAL
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import CHANCE, CUSTOM_DATASET
from inspect_mrcr.toolbox.ledger.runs import Run


def default_metric(runs: Sequence[Run]) -> str:
    return "right-needle" if has_near_identical_needles(runs) else "official"


def has_near_identical_needles(runs: Sequence[Run]) -> bool:
    """A log may record this. Otherwise the scores of wrong needles show it."""
    is_recorded = any(log.record.near_identical_needles for run in runs for log in run.logs)
    return is_recorded or _wrong_needles_score(runs, "official") > NEAR_IDENTICAL


def guessing_score(runs: Sequence[Run], metric: str) -> float:
    """About what a needle picked at random scores. By a ratio, a wrong needle earns something too."""
    needles = runs[0].settings.measurement.needles
    if metric in RIGHT_OR_WRONG:
        return 1 / needles
    measured = (1 + (needles - 1) * _wrong_needles_score(runs, metric)) / needles
    return max(measured, CHANCE.get(needles, 0))


def _wrong_needles_score(runs: Sequence[Run], metric: str) -> float:
    """Their mean in a custom set, whose needles may be as alike as its maker likes. It is 0 if there are none."""
    custom = [run for run in runs if run.settings.measurement.dataset == CUSTOM_DATASET]
    wrong = [result for run in custom for result in run.results.values() if result.diagnosis is Outcome.WRONG_NEEDLE]
    return fmean(result.scores.get(metric, 0) for result in wrong) if wrong else 0
