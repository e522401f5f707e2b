"""How a series moved."""

from dataclasses import dataclass, replace
from statistics import NormalDist

from inspect_mrcr.toolbox.analysis.run_scores import RunScores
from inspect_mrcr.toolbox.analysis.series import Series
from inspect_mrcr.toolbox.analysis.statistics import Z
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.values import AggregateValue, Contrast


@dataclass(frozen=True)
class Trend:
    series: Series
    lines: list[Line]
    """In order."""
    baseline: Line
    against_baseline: dict[Line, Contrast]
    runs_at_each_end: int
    change: Contrast
    """The last third of the runs minus the first third. Pooled runs show a drift that one run can't."""

    @property
    def peak(self) -> Line | None:
        """The best checkpoint, if it is not the first and beats the last. Among nights, the best is mostly luck."""
        with_scores = [line for line in self.lines if not line.headline.is_blank]
        if not (self.series.is_by_step and with_scores):
            return None
        best = max(with_scores, key=lambda line: line.headline.estimate.mean)
        if best in (with_scores[0], with_scores[-1]):
            return None
        # Any of the runs in between might have been the best, so they share the error rate (Bonferroni).
        widening = NormalDist().inv_cdf(1 - 0.025 / (len(with_scores) - 2)) / Z
        lead = Contrast.of(best.headline, with_scores[-1].headline).difference
        return best if lead.mean > widening * (lead.mean - lead.low) else None

    def evenly_spaced(self, most: int | None) -> list[Line]:
        """With the first and the last."""
        if most is None or len(self.lines) <= most:
            return self.lines
        return [self.lines[round(place * (len(self.lines) - 1) / (most - 1))] for place in range(most)]


def trend_of(table: Table, series: Series) -> Trend:
    line_of = {line.run: line for line in table.lines}
    lines, baseline = [line_of[run] for run in series.runs], line_of[series.baseline]
    contrasts = {line: Contrast.of(line.headline, baseline.headline) for line in lines if line is not baseline}
    with_scores = [line for line in lines if not line.headline.is_blank] or lines
    count = max(1, round(len(with_scores) / 3))
    change = Contrast.of(_pooled(table, with_scores[-count:]), _pooled(table, with_scores[:count]))
    return Trend(series, lines, baseline, contrasts, count, change)


def _pooled(table: Table, lines: list[Line]) -> AggregateValue:
    """The runs as if they were the epochs of one."""
    results = [result for line in lines for result in line.headline.results]
    epochs = {(result.row, epoch): result for epoch, result in enumerate(results)}
    in_source = {bin: rows for line in lines for bin, rows in line.run.in_source.items()}
    run = replace(lines[0].run, results=epochs, in_source=in_source)
    return AggregateValue(table.headline, RunScores.of(run, table.metric, table.options.as_zero))
