"""Lines that follow each other: the runs of a nightly gate, or the checkpoints of a training."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from inspect_mrcr.toolbox.analysis.ranks import Contrast
from inspect_mrcr.toolbox.analysis.run_scores import RunScores
from inspect_mrcr.toolbox.analysis.statistics import Estimate
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.values import AggregateValue

FEWEST_RUNS = 3


@dataclass(frozen=True)
class History:
    name: str
    runs: list[Line]
    """Oldest first."""
    baseline: Line
    against_baseline: dict[Line, Contrast]
    runs_at_each_end: int
    trend: Contrast
    """The last of the runs minus the first. Each end pools a third of them, and so sees what one night can't."""

    @property
    def differences(self) -> dict[Line, Estimate]:
        """Of the runs that have one. If the baseline is among them, it stands at 0."""
        known = {line: contrast.difference for line, contrast in self.against_baseline.items() if contrast.is_known}
        known[self.baseline] = Estimate(0, 0, 0)
        return {line: known[line] for line in self.runs if line in known}


def histories_of(table: Table) -> list[History]:
    starts = {line: line.run.started for line in table.lines if line.run.started}
    by_series: dict[str, list[Line]] = defaultdict(list)
    for line in sorted(starts, key=lambda line: starts[line]):
        by_series[line.run.series].append(line)
    return [_history(table, name, runs) for name, runs in sorted(by_series.items()) if len(runs) >= FEWEST_RUNS]


def _history(table: Table, name: str, runs: list[Line]) -> History:
    baseline = table.baseline or _saved_baseline(table) or runs[0]
    contrasts = {line: Contrast.of(line.headline, baseline.headline) for line in runs if line is not baseline}
    with_scores = [line for line in runs if not line.headline.is_blank] or runs
    count = max(1, round(len(with_scores) / 3))
    trend = Contrast.of(_pooled(table, with_scores[-count:]), _pooled(table, with_scores[:count]))
    return History(name, runs, baseline, contrasts, count, trend)


def _saved_baseline(table: Table) -> Line | None:
    """One table among logs is the one that the gate compares them with."""
    saved = [line for line in table.lines if line.run.saved]
    return saved[0] if len(saved) == 1 else None


def _pooled(table: Table, lines: list[Line]) -> AggregateValue:
    """The runs as if they were the epochs of one."""
    results = [result for line in lines for result in line.headline.results]
    epochs = {(result.row, epoch): result for epoch, result in enumerate(results)}
    in_source = {bin: rows for line in lines for bin, rows in line.run.in_source.items()}
    run = replace(lines[0].run, results=epochs, in_source=in_source)
    return AggregateValue(table.headline, RunScores.of(run, table.metric, table.options.as_zero))


def checkpoints_of(table: Table, histories: list[History]) -> list[dict[Line, float]]:
    """Where labels differ only in a number, such as `step-500` and `step-1000`, each line with its number."""
    nights = {line for history in histories for line in history.runs}
    by_pattern: dict[tuple[str, str, str], dict[Line, float]] = defaultdict(dict)
    for line in table.lines:
        settings = line.run.settings
        match = re.fullmatch(r"(.*?)(\d{1,15}(?:\.\d+)?)(k?)(\D*)", settings.label or "", re.IGNORECASE)
        if match and not line.headline.is_blank and line not in nights:
            by_pattern[match[1], match[4], str(settings.generation)][line] = float(match[2]) * (1000 if match[3] else 1)
    return [steps for steps in by_pattern.values() if len(set(steps.values())) == len(steps) > 1]
