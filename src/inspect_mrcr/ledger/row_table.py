"""The per-row table: a record for each epoch of each row. Users keep it, as the baseline of a comparison."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.tables import Record, read_records
from inspect_mrcr._util.text import read_lines
from inspect_mrcr.ledger.records import Measurement, Result, Settings, Status, TopUp
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.ledger.spending import dollars_spent
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.runtime.providers.prices import PriceBook

ROW_TABLE_FORMAT = 1
_CURE = "It must be a per-row table as `mrcr report LOGS --rows` prints it."
_SCORE_COLUMNS = {metric: metric.replace("-", "_") for metric in METRICS}
_WHOLE_NUMBERS = {
    "needles", "revision", "task_version", "epoch", "rows_source", "format", "top_up_pool", "rows_in_line",
}  # fmt: skip


def row_records(runs: list[Run], prices: PriceBook) -> Iterator[dict[str, Any]]:
    # A line's needle counts are counted together, so that a table which is cut between two of them shows it.
    sizes = Counter((run.name, run.settings.measurement.dataset) for run in runs for _ in run.results)
    for run in runs:
        top_up = run.top_up or TopUp({}, None)
        for result in sorted(run.results.values(), key=lambda result: (result.bin, result.key)):
            yield {
                **run.settings.measurement._asdict(),
                "line": run.name,
                "model": run.settings.model,
                "label": run.settings.label,
                "id": result.row,
                "bin": result.bin.label,
                "epoch": result.epoch,
                "outcome": result.outcome,
                **{column: result.scores.get(metric, math.nan) for metric, column in _SCORE_COLUMNS.items()},
                "asked_needle": result.asked,
                "returned_needle": result.returned,
                "depth": result.depth,
                "needle_visible": result.needle_visible,
                "prompt_cut": result.prompt_cut,
                "input_tokens": sum(usage.prompt for usage in result.usage),
                "cached_tokens": sum(usage.cache_read for usage in result.usage),
                "output_tokens": sum(usage.output for usage in result.usage),
                "reasoning_tokens": sum(usage.reasoning for usage in result.usage),
                "seconds": result.seconds,
                "dollars": dollars_spent(result, run.settings, prices),
                "transcript": result.transcript,
                "gold": result.gold,
                "rows_source": run.in_source.get(result.bin, 0),
                "format": ROW_TABLE_FORMAT,
                **vars(result.answerer or Answerer()),
                "address": run.settings.address,
                "started": result.started or None,
                "top_up_pool": top_up.pool.get(result.bin.label),
                "top_up_against": top_up.against,
                "rows_in_line": sizes[run.name, run.settings.measurement.dataset],
            }


class _SavedRow(BaseModel):
    """These are the columns that a comparison needs."""

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    dataset: str
    protocol: str
    needles: int
    revision: str
    task_version: str
    line: str
    model: str = ""
    id: str = Field(pattern=r"^\d+needle_\d+[km]-\d+[km]_\d+(_from_\d+[km]-\d+[km])?$")
    epoch: int
    outcome: Status | Outcome = Field(union_mode="left_to_right")
    rows_source: int
    transcript: str | None = None
    gold: str | None = None
    scores: dict[str, float]
    # Tables up to release 0.3 have none of the rest.
    answered_by: str | None = None
    upstream_host: str | None = None
    loaded_model: str | None = None
    address: str | None = None
    started: datetime | None = None
    top_up_pool: int | None = None
    top_up_against: str | None = None
    rows_in_line: int = 0


def read_row_table(path: Path) -> list[Run]:
    runs: dict[tuple[Measurement, str], Run] = {}
    rows = []
    for record in _records(path):
        row = _checked(record)
        measurement = Measurement(row.dataset, row.protocol, row.needles, row.revision, row.task_version)
        settings = Settings(measurement, row.model, address=row.address)
        new_run = Run(settings, results={}, in_source={}, name=row.line, short_name=row.line)
        run = runs.setdefault((measurement, row.line), new_run)
        result = _result(row)
        if result.key in run.results:
            raise MrcrError(f"{record.where} repeats {row.id}, as if it held several runs. Give the rows of one.")
        run.results[result.key] = result
        run.in_source[result.bin] = row.rows_source
        if row.top_up_pool:
            run.top_up = run.top_up or TopUp({}, row.top_up_against)
            run.top_up.pool[result.bin.label] = row.top_up_pool
        rows.append(row)
    if not rows:
        raise MrcrError(f"{path} has no rows. {_CURE}")
    _refuse_if_cut(rows, path)
    return list(runs.values())


def _result(row: _SavedRow) -> Result:
    result = Result(row.id, row.epoch, Status.SCORED, transcript=row.transcript, gold=row.gold)
    result.answerer = Answerer(row.answered_by, row.upstream_host, row.loaded_model)
    if row.started:
        result.started = row.started.replace(tzinfo=row.started.tzinfo or UTC).isoformat()
    if isinstance(row.outcome, Status):
        result.status = row.outcome
    else:
        result.diagnosis, result.scores = row.outcome, row.scores
    return result


def _refuse_if_cut(rows: list[_SavedRow], path: Path) -> None:
    found = Counter(row.line for row in rows)
    for row in rows:
        if found[row.line] < row.rows_in_line:
            raise MrcrError(
                f"{path} has only {found[row.line]:,} of the {row.rows_in_line:,} rows of {row.line}, so it may have "
                "been cut off. Save it again with `mrcr report LOGS --rows`. If you took rows out on purpose, delete "
                "its column rows_in_line."
            )


def _records(path: Path) -> list[Record]:
    if path.suffix.lower() != ".json":
        return list(read_records(path, _SavedRow.model_fields))
    try:
        rows = json.loads("".join(read_lines(path)))
        return [Record(f"{path}, row {number}", dict(row)) for number, row in enumerate(rows)]
    except (ValueError, TypeError) as error:
        raise MrcrError(f"{path} is not a JSON list of rows. {_CURE}") from error


def _checked(record: Record) -> _SavedRow:
    cells = {name: cell for name, cell in record.cells.items() if str(cell).strip().lower() not in ("", "none", "nan")}
    for name in cells.keys() & _WHOLE_NUMBERS:  # a spreadsheet or a data frame may save 1 as 1.0
        cells[name] = re.sub(r"^(\d+)[.,]0+$", r"\1", str(cells[name]).strip())
    try:
        if "id" in cells:  # a spreadsheet's row of totals has a sum in this column
            check_format(int(cells.get("format", ROW_TABLE_FORMAT)), ROW_TABLE_FORMAT, record.where)
        scores = {
            metric: float(str(cells[column]).replace(",", "."))
            for metric, column in _SCORE_COLUMNS.items()
            if column in cells
        }
        row = _SavedRow.model_validate(cells | {"scores": scores})
    except ValidationError as error:
        problem = error.errors()[0]
        raise MrcrError(f"{record.where}: {problem['loc'][0]}: {problem['msg']}. {_CURE}") from error
    except ValueError as error:
        raise MrcrError(f"{record.where}: {error}. {_CURE}") from error
    if not all(0 <= score <= 1 for score in scores.values()):
        raise MrcrError(f"{record.where} has a score outside 0 to 1. {_CURE}")
    return row
