"""The per-row table: a record for each epoch of each row. Users keep it, as the baseline of a comparison."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.tables import Record, read_records
from inspect_mrcr._util.text import read_lines
from inspect_mrcr.ledger.records import Measurement, Result, Settings, Status
from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.ledger.spending import dollars_spent
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.runtime.providers.prices import PriceBook

ROW_TABLE_FORMAT = 1
_CURE = "It must be a per-row table as `mrcr report LOGS --rows` prints it."
_SCORE_COLUMNS = {metric: metric.replace("-", "_") for metric in METRICS}


def row_records(runs: list[Run], prices: PriceBook) -> Iterator[dict[str, Any]]:
    for run in runs:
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
                "dollars": dollars_spent(result, run.settings, prices)
                if result.usage or result.broken_off
                else math.nan,
                "transcript": result.transcript,
                "gold": result.gold,
                "rows_source": run.in_source.get(result.bin, 0),
                "format": ROW_TABLE_FORMAT,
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


def read_row_table(path: Path) -> list[Run]:
    runs: dict[tuple[Measurement, str], Run] = {}
    for record in _records(path):
        row = _checked(record)
        measurement = Measurement(row.dataset, row.protocol, row.needles, row.revision, row.task_version)
        new_run = Run(Settings(measurement, row.model), results={}, in_source={}, name=row.line, short_name=row.line)
        run = runs.setdefault((measurement, row.line), new_run)
        result = Result(row.id, row.epoch, Status.SCORED, transcript=row.transcript, gold=row.gold)
        if isinstance(row.outcome, Status):
            result.status = row.outcome
        else:
            result.diagnosis, result.scores = row.outcome, row.scores
        if result.key in run.results:
            raise MrcrError(f"{record.where} repeats {row.id}, as if it held several runs. Give the rows of one.")
        run.results[result.key] = result
        run.in_source[result.bin] = row.rows_source
    if not runs:
        raise MrcrError(f"{path} has no rows. {_CURE}")
    return list(runs.values())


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
    try:
        if "id" in cells:  # a spreadsheet's row of totals has a sum in this column
            check_format(int(float(cells.get("format", ROW_TABLE_FORMAT))), ROW_TABLE_FORMAT, record.where)
        scores = {
            metric: float(str(cells[column]).replace(",", "."))
            for metric, column in _SCORE_COLUMNS.items()
            if column in cells
        }
        row = _SavedRow.model_validate(cells | {"scores": scores})
    except ValidationError as error:
        problem = error.errors()[0]
        raise MrcrError(f"{record.where}: {problem['loc'][0]}: {problem['msg']}. {_CURE}") from error
    except (ValueError, OverflowError) as error:
        raise MrcrError(f"{record.where}: {error}. {_CURE}") from error
    if not all(0 <= score <= 1 for score in scores.values()):
        raise MrcrError(f"{record.where} has a score outside 0 to 1. {_CURE}")
    return row
