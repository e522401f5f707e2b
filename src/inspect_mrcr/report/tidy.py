"""The tidy table: a row for each line and figure. Everything that is shown is drawn from it."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import joint_sha256
from inspect_mrcr.calls.model_facts import advertised_window
from inspect_mrcr.report.aggregates import AGGREGATES, LineFigures
from inspect_mrcr.report.lines import Line, Table

_WHOLE_OR_BLANK = ("rank", "effective_context", "advertised_window", "rows_paired")


@dataclass(frozen=True)
class FigureRow:
    """One figure of one line. The fields are the report's columns."""

    dataset: str
    protocol: str
    needles: int
    revision: str
    task_version: str
    sha256: str
    metric: str
    line: str
    model: str
    label: str | None
    settings: str
    selection: str
    figure: str
    range: str
    score: float
    low: float
    high: float
    exact_match: float
    strict: float
    partial: bool
    sampled: bool
    rows_source: int
    rows_selected: int
    rows_scored: int
    outcomes: dict[str, int]
    """A column each."""
    prompt_cut: int
    needle_visible: float
    input_tokens: int
    output_tokens: int
    difference: float
    difference_low: float
    difference_high: float
    rows_paired: int | None
    baseline: str | None
    unfinished: bool
    rank: int | None
    ranked_by: str | None
    threshold: float
    effective_context: int | None
    effective_context_at_least: bool
    effective_context_partial: bool
    advertised_window: int | None

    def columns(self) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in vars(self).items():
            flat |= value if name == "outcomes" else {name: value}
        return flat


@dataclass(frozen=True)
class TidyTable:
    """One table of comparable lines, best first."""

    source: Table
    rows: list[FigureRow]

    @property
    def bin_rows(self) -> list[FigureRow]:
        return [row for row in self.rows if row.figure not in AGGREGATES]

    @property
    def line_rows(self) -> list[FigureRow]:
        return [row for row in self.rows if row.figure == "mean_all"]

    def attempts(self) -> pd.DataFrame:
        """A row for each epoch of each row, for the charts that look inside bins."""
        metric = self.rows[0].metric
        return pd.DataFrame(
            [
                (line.name, a.row, a.cluster, a.asked, a.returned, a.depth, a.scores[metric] if a.scores else math.nan)
                for line in self.source.lines
                for a in line.attempts.values()
            ],
            columns=["line", "row", "cluster", "asked", "returned", "depth", "score"],
        )


def tidy_tables(tables: list[Table], metric: str, threshold: float, baseline: str | None) -> list[TidyTable]:
    baselines = [_find_line(table, baseline) if baseline else None for table in tables]
    if baseline and not any(baselines):
        names = "; ".join(dict.fromkeys(line.name for table in tables for line in table.lines))
        raise MrcrError(f"No line is called {baseline}. Give --baseline one of: {names}")
    return [_tidy(table, metric, threshold, line) for table, line in zip(tables, baselines, strict=True)]


def as_frame(tables: list[TidyTable]) -> pd.DataFrame:
    frame = pd.DataFrame([row.columns() for table in tables for row in table.rows])
    return frame.astype(dict.fromkeys(_WHOLE_OR_BLANK, "Int64"))


def _find_line(table: Table, name: str) -> Line | None:
    """By its full name, or else by a model or label that only it has."""
    lines = [line for line in table.lines if line.name == name] or [
        line for line in table.lines if name in line.identity[:2]
    ]
    if len(lines) > 1:
        raise MrcrError(f"{name} fits several lines. Give --baseline one of: {'; '.join(x.name for x in lines)}")
    return lines[0] if lines else None


def _tidy(table: Table, metric: str, threshold: float, baseline: Line | None) -> TidyTable:
    figures = {line.name: LineFigures(line, metric) for line in table.lines}
    bins = sorted({bin for line in figures.values() for bin in line.bins})
    rows = {name: line.rows(bins, figures[baseline.name] if baseline else None) for name, line in figures.items()}
    ranked_by, scores = _ranking(rows)
    hashes = sorted({log.record.sha256 for log in table.logs})
    shared = {
        **table.measurement._asdict(),
        "sha256": joint_sha256(hashes),
        "metric": metric,
    }
    tidy: list[FigureRow] = []
    for name in sorted(rows, key=lambda name: (-scores.get(name, -1), name)):
        line = figures[name].line
        model, label, settings = line.identity
        before: dict[str, Any] = {
            "line": name,
            "model": model,
            "label": label,
            "settings": settings,
            "selection": _selection(line),
        }
        after: dict[str, Any] = {
            "baseline": baseline and baseline.name,
            "unfinished": line.unfinished,
            "rank": 1 + sum(score > scores[name] for score in scores.values()) if name in scores else None,
            "ranked_by": ranked_by,
            "threshold": threshold,
            **figures[name].effective_context(threshold),
            "advertised_window": advertised_window(model),
        }
        tidy += [FigureRow(**shared | before | row | after) for row in rows[name]]
    return TidyTable(table, tidy)


def _ranking(rows: dict[str, list[dict[str, Any]]]) -> tuple[str | None, dict[str, float]]:
    """The figure that the most lines completed (the longer one, if equal), and those lines' scores."""

    def completed(figure: str, span: str | None = None) -> dict[str, float]:
        return {
            name: row["score"]
            for name, line in rows.items()
            for row in line
            if row["figure"] == figure and span in (None, row["range"])
            if not (row["partial"] or math.isnan(row["score"]))
        }

    choices = [(figure, completed(figure)) for figure in ("auc_to_1m", "auc_to_128k")]
    if not any(scores for _, scores in choices):
        # Means of all rows compare only over the same bins. Failing that, a single bin does.
        spans = {line[-1]["range"] for line in rows.values()}
        singles = [row["figure"] for row in next(iter(rows.values())) if row["figure"] not in AGGREGATES]
        choices = [("mean_all", completed("mean_all", span)) for span in sorted(spans)]
        choices += [(figure, completed(figure)) for figure in reversed(singles)]
    figure, scores = max(choices, key=lambda choice: len(choice[1]))
    return figure if scores else None, scores


def _selection(line: Line) -> str:
    parts = []
    # A resume's selection covers those before it.
    for log in [log for log in line.logs if log.continues][-1:] or line.logs:
        chosen = dict(log.record.selection)
        chosen["bins"] = chosen["bins"] and ",".join(chosen["bins"])
        if chosen["per_bin"] is None:
            del chosen["seed"]
        words = [f"{name}={value}" for name, value in chosen.items() if value is not None]
        if (epochs := max((epoch for _, epoch in line.wanted), default=1)) > 1:
            words.append(f"epochs={epochs}")
        parts.append(" ".join(words) or "all rows")
    return "; ".join(dict.fromkeys(parts))
