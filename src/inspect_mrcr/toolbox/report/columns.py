"""The report as CSV or JSON, with a record for each run and figure. Programs rely on the names of its columns."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inspect_mrcr.options.values import as_typed
from inspect_mrcr.providers.model_facts import advertised_window
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.toolbox.analysis.series import step_of
from inspect_mrcr.toolbox.analysis.table import Line, Table
from inspect_mrcr.toolbox.analysis.values import AggregateValue
from inspect_mrcr.toolbox.ledger.cells import as_cell
from inspect_mrcr.toolbox.ledger.records import Status
from inspect_mrcr.toolbox.ledger.runs import Run

_COUNTED = (*Outcome, Status.FAILED, Status.EXCLUDED, Status.INVALIDATED, Status.NOT_OWN)


def aggregate_records(tables: list[Table]) -> Iterator[dict[str, Any]]:
    for table in tables:
        for line in table.lines:
            of_the_line = _line_columns(table, line)
            for value in line.values.values():
                yield of_the_line | _figure_columns(line, value)


def selection_text(run: Run) -> str:
    if run.saved and not run.selections:
        return f"as saved in {run.saved.path.name}"
    parts = []
    for selection in run.selections:
        chosen = {name: value for name, value in selection.as_json().items() if value is not None}
        if "per_bin" not in chosen:
            del chosen["seed"]
        if run.epochs > 1:
            chosen["epochs"] = run.epochs
        parts.append(" ".join(f"{name}={as_typed(value)}" for name, value in chosen.items()) or "all rows")
    return "; ".join(dict.fromkeys(parts))


def _line_columns(table: Table, line: Line) -> dict[str, Any]:
    run, settings, context = line.run, line.run.settings, line.effective_context
    return {
        **table.measurement._asdict(),
        "sha256": table.sha256,
        "metric": table.metric,
        "overflow": "zero" if table.options.overflow_is_zero else "unscored",
        "line": run.name,
        "short_name": line.name,
        "date": run.date,
        "step": step_of(run),
        "model": settings.model,
        "label": settings.label,
        "address": settings.address,
        "answered_by": "; ".join(sorted(map(str, run.answerers))) or None,
        "settings": json.dumps(settings.generation, sort_keys=True),
        "selection": selection_text(run),
        "imported": settings.is_imported,
        "used_tools": line.used_tools,
        "unfinished": bool(run.lacking) or run.has_unknown_rows,
        "rank": line.rank and line.rank.by_score,
        "shared_rank": line.rank and line.rank.shared,
        "ranked_by": table.ranked_by and table.ranked_by.name,
        "baseline": table.baseline and table.baseline.run.name,
        "threshold": table.options.threshold,
        "effective_context": context.tokens,
        "effective_context_at_least": bool(context.tokens and context.is_lower_bound),
        "effective_context_partial": context.is_partial,
        "advertised_window": advertised_window(settings.model),
        "window": line.window,
    }


def _figure_columns(line: Line, value: AggregateValue) -> dict[str, Any]:
    return {
        "figure": value.aggregate.name,
        "range": value.range,
        "score": value.estimate.mean,
        "low": value.estimate.low,
        "high": value.estimate.high,
        "over_questions": value.estimate.is_over_questions,
        "exact_match": value.scores.side_mean("exact", value.aggregate),
        "strict": value.scores.side_mean("strict", value.aggregate),
        "partial": value.partial,
        "sampled": value.sampled,
        "rows_source": value.rows_source,
        "rows_selected": value.rows_selected,
        "rows_scored": value.rows_scored,
        "difference": value.difference.mean,
        "difference_low": value.difference.low,
        "difference_high": value.difference.high,
        "rows_paired": value.rows_paired,
        **{outcome.value: value.outcomes[outcome] for outcome in _COUNTED},
        "prompt_cut": value.prompt_cut,
        "needle_visible": value.scores.needle_visible(value.aggregate),
        "input_tokens": value.tokens("prompt"),
        "cached_tokens": value.tokens("cache_read"),
        "output_tokens": value.tokens("output"),
        "reasoning_tokens": value.tokens("reasoning"),
        "seconds_per_row": value.seconds_per_row,
        "dollars": line.dollars(value),
    }


def _blanked(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{name: None if isinstance(v, float) and math.isnan(v) else v for name, v in row.items()} for row in rows]


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[object]:
        return [as_cell(value, name) if isinstance(value, str) else value for name, value in row.items()]

    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([*map(list, rows[:1]), *map(cells, _blanked(rows))])
    return out.getvalue()


FOR_PROGRAMS: dict[str, Callable[[Sequence[dict[str, Any]]], str]] = {
    "csv": _csv,
    "json": lambda rows: json.dumps(_blanked(rows), indent=1) + "\n",
}
