"""Which runs follow each other: the nights of a gate, or the checkpoints of a training run."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from inspect_mrcr._util.grouping import grouped
from inspect_mrcr.toolbox.ledger.runs import Run

FEWEST_RUNS = 3
# The number needs one of these words, since `q4` and `q8`, or `llama-8b` and `llama-70b`, are rivals.
_STEP = re.compile(
    r"(?<![a-z])(?P<word>(?:step|checkpoint|ckpt|iter|iteration|epoch)s?[-_ =]?)"
    r"(?P<number>\d{1,15}(?:\.\d+)?)(?P<unit>[km]?)(?![a-z\d])",
    re.IGNORECASE,
)
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}


class Series(NamedTuple):
    name: str
    runs: list[Run]
    """In order."""
    baseline: Run
    is_by_step: bool
    """Otherwise it is by date."""


def series_in(runs: list[Run], baseline: Run | None) -> list[Series]:
    """Each is compared with the baseline, or else with the one saved table among logs, or else with its first run."""
    saved = [run for run in runs if run.saved]
    if not baseline and len(saved) == 1:
        baseline = saved[0]
    by_date = sorted(runs, key=lambda run: run.started.timestamp() if run.started else 0)

    series = []
    for checkpoints in _trainings(by_date):
        if len(set(map(step_of, checkpoints))) >= FEWEST_RUNS:
            checkpoints.sort(key=lambda run: step_of(run) or 0)
            name = _without_step(checkpoints[0].series)
            series.append(Series(name, checkpoints, baseline or checkpoints[0], is_by_step=True))
    taken = {run for each in series for run in each.runs}
    for nights in grouped((run for run in by_date if run.started and run not in taken), lambda run: run.series):
        if len(nights) >= FEWEST_RUNS:
            series.append(Series(nights[0].series, nights, baseline or nights[0], is_by_step=False))
    return sorted(series, key=lambda each: each.name)


def step_of(run: Run) -> float | None:
    """Of several numbers, as in `epoch-2-step-500`, the largest is the step."""
    found = _STEP.finditer(_name_with_step(run))
    numbers = [Decimal(match["number"]) * _UNITS[match["unit"].lower()] for match in found]
    if not numbers:
        return None
    step = max(numbers)
    return int(step) if step == int(step) else float(step)


def _name_with_step(run: Run) -> str:
    label = run.settings.label or ""
    return label if _STEP.search(label) else f"{run.settings.model} {label}"


def _without_step(name: str) -> str:
    return _STEP.sub(r"\g<word>N", name)


def _trainings(runs: list[Run]) -> Iterator[list[Run]]:
    """Each checkpoint may be served under any name, so the model counts only where several have one step."""
    checkpoints = [run for run in runs if step_of(run) is not None]
    for alike in grouped(checkpoints, lambda run: (_without_step(_name_with_step(run)), str(run.settings.generation))):
        models_at_steps = {(step_of(run), run.settings.model) for run in alike}
        if len(models_at_steps) == len(set(map(step_of, alike))):
            yield alike
        else:
            yield from grouped(alike, lambda run: _without_step(run.settings.model))
