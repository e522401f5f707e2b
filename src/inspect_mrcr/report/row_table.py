"""The per-row table: a record for each epoch of each row. Users keep it, as the baseline of a comparison."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inspect_ai.model import ModelCost
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.tables import Record, read_records
from inspect_mrcr._util.text import read_lines
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.report.aggregates import LineScores
from inspect_mrcr.report.lines import Measurement, Table
from inspect_mrcr.report.tidy import attempt_dollars
from inspect_mrcr.rules.bins import bin_of_id

ROW_TABLE_FORMAT = 1
NOT_RUN, TOO_LONG = "not_run", "too_long"
"""These stand beside the outcomes, for a selected row that never finished and one that a length filter left out."""


class RowResult(BaseModel):
    """The columns that a comparison needs. There is also one for each metric."""

    model_config = ConfigDict(extra="allow", str_strip_whitespace=True, coerce_numbers_to_str=True)

    dataset: str
    protocol: str
    needles: int
    revision: str
    task_version: str
    line: str
    id: str = Field(pattern=r"^\d+needle_\d+[km]-\d+[km]_\d+(_from_\d+[km]-\d+[km])?$")
    epoch: int
    outcome: str
    rows_source: int
    """In its bin."""
    transcript: str | None = None
    gold: str | None = None
    """A short hash of the right answer, by which two copies of a set are told apart."""

    @property
    def measurement(self) -> Measurement:
        return Measurement(self.dataset, self.protocol, self.needles, self.revision, self.task_version)

    def score(self, metric: str) -> float | None:
        value: float | None = (self.model_extra or {}).get(_column(metric))
        return value


def _column(metric: str) -> str:
    return metric.replace("-", "_")


def row_records(tables: list[Table], prices: Mapping[str, ModelCost]) -> Iterator[dict[str, Any]]:
    for table in tables:
        for line in table.lines:
            by_bin = LineScores(line, "official").by_bin
            selected = {row for row, _ in line.wanted}
            filtered = {(row, 1) for log in line.logs for row in log.record.too_long if row not in selected}
            for row, epoch in sorted(line.wanted | filtered, key=lambda key: (bin_of_id(key[0]), key)):
                attempt = line.attempts.get((row, epoch))
                scores, usage = (attempt and attempt.scores) or {}, attempt.usage if attempt else ()
                yield {
                    **table.measurement._asdict(),
                    "line": line.name,
                    "model": line.identity[0],
                    "label": line.identity[1],
                    "id": row,
                    "bin": bin_of_id(row).label,
                    "epoch": epoch,
                    "outcome": attempt.outcome if attempt else NOT_RUN if row in selected else TOO_LONG,
                    **{_column(metric): scores.get(metric, math.nan) for metric in METRICS},
                    "asked_needle": attempt and attempt.asked,
                    "returned_needle": attempt and attempt.returned,
                    "depth": attempt and attempt.depth,
                    "needle_visible": attempt and attempt.needle_visible,
                    "prompt_cut": attempt and attempt.prompt_cut,
                    "input_tokens": sum(each.fresh + each.cache_read + each.cache_write for each in usage),
                    "cached_tokens": sum(each.cache_read for each in usage),
                    "output_tokens": sum(each.output for each in usage),
                    "reasoning_tokens": sum(each.reasoning for each in usage),
                    "seconds": attempt and attempt.seconds,
                    "dollars": attempt_dollars(attempt, prices) if attempt and usage else math.nan,
                    "transcript": attempt.cluster if attempt and attempt.cluster != row else None,
                    "gold": attempt and attempt.gold,
                    "rows_source": by_bin[bin_of_id(row)].in_source,
                    "format": ROW_TABLE_FORMAT,
                }


def read_row_table(path: Path) -> list[RowResult]:
    if path.suffix.lower() == ".json":
        try:
            records = [
                Record(f"{path}, row {n}", dict(row)) for n, row in enumerate(json.loads("".join(read_lines(path))))
            ]
        except (ValueError, TypeError) as error:
            raise MrcrError(f"{path} is not a JSON list of rows. Save it with `mrcr report LOGS --rows`.") from error
    else:
        records = list(read_records(path, RowResult.model_fields))
    if not records:
        raise MrcrError(f"{path} has no rows. Save it with `mrcr report LOGS --rows`.")
    return [as_result(record) for record in records]


def as_result(record: Record) -> RowResult:
    cells = {name: cell for name, cell in record.cells.items() if str(cell).strip().lower() not in ("", "none", "nan")}
    cure = "It must be a per-row table as `mrcr report LOGS --rows` prints it."
    try:
        check_format(int(float(cells.get("format", ROW_TABLE_FORMAT))), ROW_TABLE_FORMAT, record.where)
        scores = {name: float(str(cells[name]).replace(",", ".")) for name in map(_column, METRICS) if name in cells}
        result = RowResult.model_validate(cells | scores)
    except ValidationError as error:
        problem = error.errors()[0]
        raise MrcrError(f"{record.where}: {problem['loc'][0]}: {problem['msg']}. {cure}") from error
    except (ValueError, OverflowError) as error:
        raise MrcrError(f"{record.where}: {error}. {cure}") from error
    if not all(0 <= score <= 1 for score in scores.values()):
        raise MrcrError(f"{record.where} has a score outside 0 to 1. {cure}")
    return result
