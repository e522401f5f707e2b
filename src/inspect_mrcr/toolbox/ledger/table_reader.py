"""Saved per-row tables, read back as runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, Json, TypeAdapter, ValidationError, with_config

from inspect_mrcr._util.console import first_few, notify, printable
from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr._util.office import WORKBOOKS
from inspect_mrcr._util.redaction import clean_address, clean_settings, clean_text
from inspect_mrcr._util.tables import DELIMITED, Record, is_json_array, read_records
from inspect_mrcr.earlier_releases import upgrade_table_row
from inspect_mrcr.options.selection import parse_selection
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.bins import bin_of_id
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.ledger.cells import from_cell
from inspect_mrcr.toolbox.ledger.records import (
    Measurement,
    Result,
    RowFacts,
    SavedTable,
    Settings,
    Status,
    Texts,
    TopUp,
)
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.table_writer import ROW_TABLE_FORMAT, SCORE_COLUMNS, SELECTION_COLUMNS
from inspect_mrcr.toolbox.ledger.texts import disagreement

_CURE = "It must be a per-row table as `mrcr report LOGS --rows` prints it."
_WHOLE_NUMBERS = {
    "needles", "revision", "task_version", "epoch", "rows_source", "format", "top_up_pool", "rows_in_line",
    "asked_needle", "returned_needle", *SELECTION_COLUMNS,
}  # fmt: skip
_DECIMALS = {"depth", "seconds", "seconds_with_waits", "dollars"}
# How a data frame may spell an empty cell.
_EMPTY = ("", "none", "nan")
MOST_NAMED = 5


@with_config(ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True, allow_inf_nan=False))
@dataclass(kw_only=True)
class _SavedRow(RowFacts):
    dataset: str
    protocol: Annotated[str, Field(pattern=rf"^({'|'.join(PROTOCOLS)})( \(modified\))?$")]
    needles: int
    revision: str
    task_version: str
    line: str
    id: Annotated[str, Field(pattern=r"^\d+needle_\d+[km]-\d+[km]_\d+(_from_\d+[km]-\d+[km])?$")]
    epoch: int
    outcome: Annotated[Status | Outcome, Field(union_mode="left_to_right")]
    rows_source: int
    scores: dict[str, float]
    model: str = ""
    label: str | None = None
    address: str | None = None
    settings: Json[dict[str, Any]] | None = None
    model_args: Json[dict[str, Any]] | None = None
    answered_by: str | None = None
    upstream_host: str | None = None
    loaded_model: str | None = None
    started: datetime | None = None
    date: str = ""
    log: str = ""
    kind: str | None = None
    length: int = 0
    answer_tokens: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    dollars: float | None = None
    rows_in_line: int = 0
    has_unknown_rows: bool = False
    rows_in_range: int | None = None
    top_up_pool: int | None = None
    top_up_against: str | None = None
    sha256: str | None = None
    commit: str | None = None
    package_version: str = ""


_VALIDATOR = TypeAdapter(_SavedRow)
_REQUIRED = [name for name in _SavedRow.__annotations__ if not hasattr(_SavedRow, name)]
# A verdict rests on these. Any other cell that a spreadsheet has spoilt is taken as empty.
_ESSENTIAL = {*_REQUIRED, "started", "top_up_pool", "rows_in_line", "has_unknown_rows"}


def read_row_table(path: Path) -> list[Run]:
    runs = read_unchecked(path)
    if cut_off := cut_off_lines(runs):
        raise MrcrError(
            f"{path}: {next(iter(cut_off.values()))} Save it again with `mrcr report LOGS --rows`. If you took rows "
            "out on purpose, delete its column rows_in_line."
        )
    if unearned := list(_unearned_scores(runs)):
        cure = "Get the table as it was saved. `mrcr grade` on it names every such row."
        lines = [f"{path} has scores that its replies don't earn.", *first_few(unearned, MOST_NAMED), cure]
        raise MrcrError("\n".join(map(printable, lines)))
    return runs


def read_unchecked(path: Path) -> list[Run]:
    """Reads the table even if it lacks rows, or has scores that its replies don't earn."""
    runs: dict[tuple[Measurement, str, str], Run] = {}
    spoilt: set[str] = set()
    for record in _records(path):
        cells = _filled(record)
        upgrade_table_row(cells)
        row = _checked(cells, record.where, spoilt)
        measurement = Measurement(row.dataset, row.protocol, row.needles, row.revision, row.task_version)
        if (key := (measurement, row.line, row.date)) not in runs:
            runs[key] = _empty_run(path, measurement, row)
        run = runs[key]
        if bin_of_id(row.id) not in run.in_source:
            _add_selection(run, cells, spoilt)
        result = _add(run, row, record.where)
        result.texts = _texts(record, result)
    if not runs:
        raise MrcrError(f"{path} has no rows. {_CURE}")
    if spoilt:
        notify(f"{path} has cells that can't be read in {', '.join(sorted(spoilt))}, so they are taken as empty.")
    return list(runs.values())


def _empty_run(path: Path, measurement: Measurement, row: _SavedRow) -> Run:
    generation, model_args = row.settings or {}, row.model_args or {}
    settings = Settings(measurement, row.model or row.line, row.label, row.address, generation, model_args)
    cleaned = settings.cleaned()
    # If its settings had something to hide, its name may hold the same, whole or cut short.
    name = _cleaned_name(row.line) if cleaned == settings else " ".join(filter(None, [cleaned.model, cleaned.label]))
    run = Run(cleaned, results={}, in_source={}, name=name, short_name=name)
    run.saved = SavedTable(path, name, row.settings is not None, row.rows_in_line, row.has_unknown_rows)
    run.sha256, run.commit, run.versions = row.sha256, row.commit, row.package_version.split()
    return run


def _cleaned_name(line: str) -> str:
    """Cleans a name of the form `model (settings, at host:port/path)`."""
    model, bracket, settings = line.partition(" (")
    settings = re.sub(r"(?<=at )[^\s)]+", lambda address: clean_address(address[0]), settings)
    return clean_text(model) + bracket + str(clean_settings(settings))


def _add(run: Run, row: _SavedRow, where: str) -> Result:
    result = _result(row, run.settings.model)
    if result.key in run.results:
        raise MrcrError(f"{where} repeats {row.id}, as if it held several runs. Give the rows of one.")
    run.results[result.key] = result
    run.in_source[result.bin] = row.rows_source
    if row.rows_in_range:
        run.rows_outside[result.bin] = max(0, row.rows_source - row.rows_in_range)
    if row.top_up_pool:
        run.top_up = run.top_up or TopUp({}, row.top_up_against)
        run.top_up.pool[result.bin.label] = row.top_up_pool
    return result


def _add_selection(run: Run, cells: dict[str, Any], spoilt: set[str]) -> None:
    if "seed" not in cells:
        return
    given = {name: cells.get(name) for name in SELECTION_COLUMNS}
    try:
        selection = parse_selection(given, run.settings.measurement.lab_protocol)
    except MrcrError:
        spoilt.add("the selection's columns")
        return
    if selection not in run.selections:
        run.selections.append(selection)


def _texts(record: Record, result: Result) -> Texts | None:
    """The row's texts, just as they are. A reply may well be `None` or a space, so no cell is taken as empty."""
    if "reply" not in record.cells:
        return None
    cells = {name: record.cells.get(name) for name in Texts._fields}
    question, prefix, answer, reply, explanation = (cell if isinstance(cell, str) else "" for cell in cells.values())
    if result.status is not Status.SCORED:
        return Texts(question, prefix, answer) if answer else None
    if not (prefix and answer):
        raise MrcrError(
            f"{record.where} has no {'answer' if prefix else 'prefix'}, so its score can't be checked. Save the table "
            "again, or delete its column reply."
        )
    return Texts(question, prefix, answer, reply, explanation or None)


def _unearned_scores(runs: list[Run]) -> Iterator[str]:
    for run in runs:
        for result in run.results.values():
            if not (result.texts and result.status is Status.SCORED):
                continue
            if problem := disagreement(run, result, result.texts):
                yield f"{result.row} of {run.name}: {problem}."


def _result(row: _SavedRow, model: str) -> Result:
    result = Result(
        row.id,
        row.epoch,
        Status.SCORED,
        kind=row.kind,
        prompt_tokens=max(0, row.length - row.answer_tokens),
        answer_tokens=row.answer_tokens if row.length else 0,
        answerer=Answerer(row.answered_by, row.upstream_host, row.loaded_model),
        log=row.log,
        request=f"{row.id} {row.epoch} {row.started}",
        **row.columns,
    )
    usage = Usage(
        model,
        fresh=row.input_tokens - row.cached_tokens,
        cache_read=row.cached_tokens,
        output=row.output_tokens,
        reasoning=row.reasoning_tokens,
        is_batched=row.batched,
        logged_cost=row.dollars,
    )
    if usage.is_counted:
        result.attempts = [usage]
    if row.started:
        result.started = row.started.replace(tzinfo=row.started.tzinfo or UTC).isoformat()
    if isinstance(row.outcome, Status):
        result.status = row.outcome
    else:
        result.diagnosis, result.scores = row.outcome, row.scores
    return result


def cut_off_lines(runs: list[Run]) -> dict[Run, str]:
    """A sentence for each run that has fewer rows than the table says. A run's needle counts share one."""
    sentences = {}
    for first, *others in grouped(runs, lambda run: (run.name, run.settings.measurement.dataset)):
        found = sum(len(run.results) for run in (first, *others))
        if first.saved and found < first.saved.rows_in_line:
            sentences[first] = (
                f"It has only {found:,} of the {first.saved.rows_in_line:,} rows of {first.name} on "
                f"{first.settings.measurement.dataset}, so it may have been cut off or edited."
            )
    return sentences


def _records(path: Path) -> Iterator[Record]:
    if path.suffix.lower() == ".json" and not is_json_array(path):
        raise MrcrError(f"{path} is not a JSON list of rows. {_CURE}")
    is_spreadsheet = path.suffix.lower() in (*DELIMITED, *WORKBOOKS)
    for where, cells in read_records(path, _SavedRow.__annotations__):
        if is_spreadsheet:
            cells = {name: from_cell(cell, name) if cell else cell for name, cell in cells.items()}
        yield Record(where, cells)


def _filled(record: Record) -> dict[str, Any]:
    """Its cells that aren't empty, with what a spreadsheet or a data frame does to them undone."""
    cells = {name: cell for name, cell in record.cells.items() if str(cell).strip().lower() not in _EMPTY}
    label = record.cells.get("label")
    if isinstance(label, str) and label and f"[{label}]" in str(cells.get("line")):  # even if it is `none`
        cells["label"] = label
    for name in cells.keys() & _WHOLE_NUMBERS:
        cells[name] = re.sub(r"^(\d+)[.,]0+$", r"\1", str(cells[name]).strip())
    for name in cells.keys() & {*_DECIMALS, *SCORE_COLUMNS.values()}:
        cells[name] = str(cells[name]).replace(",", ".")
    return cells


def _checked(cells: dict[str, Any], where: str, spoilt: set[str]) -> _SavedRow:
    """The columns that it can do without, and can't read, are added to `spoilt`."""
    try:
        if "id" in cells:  # a spreadsheet's row of totals has a sum in the column `format`
            check_format(int(cells.get("format", ROW_TABLE_FORMAT)), ROW_TABLE_FORMAT, where)
        scores = {metric: float(cells[column]) for metric, column in SCORE_COLUMNS.items() if column in cells}
    except ValueError as error:
        raise MrcrError(f"{where}: {error}. {_CURE}") from error

    try:
        row = _VALIDATOR.validate_python(cells | {"scores": scores})
    except ValidationError as error:
        problems = {str(problem["loc"][0]): problem["msg"] for problem in error.errors()}
        if column := next((name for name in problems if name in _ESSENTIAL), None):
            raise MrcrError(f"{where}: {column}: {problems[column]}. {_CURE}") from error
        spoilt.update(problems)
        return _checked({name: cell for name, cell in cells.items() if name not in problems}, where, spoilt)
    if not all(0 <= score <= 1 for score in scores.values()):
        raise MrcrError(f"{where} has a score outside 0 to 1. {_CURE}")
    return row
