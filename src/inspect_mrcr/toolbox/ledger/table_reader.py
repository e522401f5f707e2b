"""Saved per-row tables, read back as runs."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, Json, ValidationError

from inspect_mrcr._util.console import first_few, notify, printable
from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.grouping import grouped
from inspect_mrcr._util.office import WORKBOOKS
from inspect_mrcr._util.redaction import clean_address, clean_settings, clean_text
from inspect_mrcr._util.tables import DELIMITED, Record, is_json_array, read_records
from inspect_mrcr.options.selection import parse_selection
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.bins import bin_of_id
from inspect_mrcr.rules.outcomes import Outcome, is_the_right_needle
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.toolbox.ledger.cells import from_cell
from inspect_mrcr.toolbox.ledger.records import Measurement, Result, SavedTable, Settings, Status, Texts, TopUp
from inspect_mrcr.toolbox.ledger.regrading import disagreement
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.samples import up_to_date
from inspect_mrcr.toolbox.ledger.table_writer import ROW_TABLE_FORMAT, SCORE_COLUMNS, SELECTION_COLUMNS

_CURE = "It must be a per-row table as `mrcr report LOGS --rows` prints it."
_WHOLE_NUMBERS = {
    "needles", "revision", "task_version", "epoch", "rows_source", "format", "top_up_pool", "rows_in_line",
    *SELECTION_COLUMNS,
}  # fmt: skip
_DECIMALS = {"depth", "seconds", "seconds_with_waits", "dollars"}
# How a data frame may spell an empty cell.
_EMPTY = ("", "none", "nan")
MOST_NAMED = 5


class _SavedRow(BaseModel):
    """The columns that a score rests on."""

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    dataset: str
    protocol: str = Field(pattern=rf"^({'|'.join(PROTOCOLS)})( \(modified\))?$")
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


class _Details(BaseModel):
    """The other columns. One that a spreadsheet has spoilt is left out, since a gate can do without it."""

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    label: str | None = None
    asked_needle: int | None = Field(None, ge=1, le=9999)
    returned_needle: int | None = Field(None, ge=1, le=9999)
    depth: float | None = Field(None, ge=0, le=1)
    needle_visible: bool | None = None
    prompt_cut: bool | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    seconds: float | None = None
    dollars: float | None = None
    # Tables up to release 0.3 have none of the rest.
    date: str = ""
    length: int = 0
    log: str = ""
    answer_tokens: int = 0
    rows_in_range: int | None = None
    settings: Json[dict[str, Any]] | None = None
    model_args: Json[dict[str, Any]] | None = None
    stray_opening: bool | None = None
    used_tools: bool = False
    batched: bool = False
    seconds_with_waits: float = 0
    server: str | None = None
    window: int | None = None
    # Nor do those of release 0.4 have these.
    sha256: str | None = None
    commit: str | None = None
    package_version: str = ""
    kind: str | None = None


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
    """Even if it lacks rows, or has scores that its replies don't earn."""
    runs: dict[tuple[Measurement, str, str], Run] = {}
    spoilt: set[str] = set()
    for record in _records(path):
        cells = _filled(record)
        row, details = _checked(cells, record.where), _details(cells, spoilt)
        measurement = Measurement(row.dataset, row.protocol, row.needles, row.revision, row.task_version)
        if (key := (measurement, row.line, details.date)) not in runs:
            runs[key] = _empty_run(path, measurement, row, details)
        run = runs[key]
        if bin_of_id(row.id) not in run.in_source:
            _add_selection(run, cells, spoilt)
        result = _add(run, row, details, record.where)
        result.texts = _texts(record, result)
    if not runs:
        raise MrcrError(f"{path} has no rows. {_CURE}")
    if spoilt:
        notify(f"{path} has cells that can't be read in {', '.join(sorted(spoilt))}, so they are taken as empty.")
    return list(runs.values())


def _empty_run(path: Path, measurement: Measurement, row: _SavedRow, details: _Details) -> Run:
    generation, model_args = details.settings or {}, details.model_args or {}
    settings = Settings(measurement, row.model or row.line, details.label, row.address, generation, model_args)
    cleaned = settings.cleaned()
    # An earlier release may have put what is now hidden in its name too, whole or cut short.
    name = _cleaned_name(row.line) if cleaned == settings else " ".join(filter(None, [cleaned.model, cleaned.label]))
    saved = SavedTable(
        path,
        name,
        has_settings=details.settings is not None,
        rows_in_line=row.rows_in_line,
        sha256=details.sha256,
        commit=details.commit,
        versions=details.package_version.split(),
    )
    return Run(cleaned, results={}, in_source={}, saved=saved, name=name, short_name=name)


def _cleaned_name(line: str) -> str:
    """Its brackets have the settings that set it apart, and an address with no scheme."""
    model, bracket, settings = line.partition(" (")
    settings = re.sub(r"(?<=at )[^\s)]+", lambda address: clean_address(address[0]), settings)
    return clean_text(model) + bracket + str(clean_settings(settings))


def _add(run: Run, row: _SavedRow, details: _Details, where: str) -> Result:
    result = _result(row, details, run.settings.model)
    if result.key in run.results:
        raise MrcrError(f"{where} repeats {row.id}, as if it held several runs. Give the rows of one.")
    run.results[result.key] = result
    run.in_source[result.bin] = row.rows_source
    if run.saved and details.rows_in_range:
        run.saved.rows_outside[result.bin] = max(0, row.rows_source - details.rows_in_range)
    if row.top_up_pool:
        run.top_up = run.top_up or TopUp({}, row.top_up_against)
        run.top_up.pool[result.bin.label] = row.top_up_pool
    return result


def _add_selection(run: Run, cells: dict[str, Any], spoilt: set[str]) -> None:
    if not (run.saved and "seed" in cells):
        return
    given = {name: cells.get(name) for name in SELECTION_COLUMNS}
    try:
        selection = parse_selection(given, run.settings.measurement.lab_protocol)
    except MrcrError:
        spoilt.add("the selection's columns")
        return
    if selection not in run.saved.selections:
        run.saved.selections.append(selection)


def _texts(record: Record, result: Result) -> Texts | None:
    """These are taken just as they are, since a reply may well be `None`, or a space."""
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


def _result(row: _SavedRow, details: _Details, model: str) -> Result:
    result = Result(
        row.id,
        row.epoch,
        Status.SCORED,
        kind=details.kind,
        asked=details.asked_needle,
        returned=details.returned_needle,
        depth=details.depth,
        prompt_tokens=max(0, details.length - details.answer_tokens),
        answer_tokens=details.answer_tokens if details.length else 0,
        transcript=row.transcript,
        gold=row.gold,
        prompt_cut=details.prompt_cut,
        needle_visible=details.needle_visible,
        has_stray_opening=details.stray_opening,
        used_tools=details.used_tools,
        is_batched=details.batched,
        seconds=details.seconds,
        seconds_with_waits=details.seconds_with_waits,
        server=details.server,
        window=details.window,
        answerer=up_to_date(Answerer(row.answered_by, row.upstream_host, row.loaded_model), model, details.server),
        log=details.log,
        request=f"{row.id} {row.epoch} {row.started}",
    )
    if (usage := _usage(details, model)).is_counted:
        result.attempts = [usage]
    if row.started:
        result.started = row.started.replace(tzinfo=row.started.tzinfo or UTC).isoformat()
    if isinstance(row.outcome, Status):
        result.status = row.outcome
    else:
        result.diagnosis, result.scores = row.outcome, row.scores
        if is_the_right_needle(result.asked, result.returned):  # up to release 0.4, that took the prefix too
            result.scores["right-needle"] = 1.0
    return result


def _usage(details: _Details, model: str) -> Usage:
    return Usage(
        model,
        fresh=details.input_tokens - details.cached_tokens,
        cache_read=details.cached_tokens,
        output=details.output_tokens,
        reasoning=details.reasoning_tokens,
        is_batched=details.batched,
        logged_cost=details.dollars,
    )


def cut_off_lines(runs: list[Run]) -> dict[Run, str]:
    """A sentence for each line of one table that has fewer rows than it says, under its first run."""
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
    for where, cells in read_records(path, _SavedRow.model_fields):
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


def _checked(cells: dict[str, Any], where: str) -> _SavedRow:
    try:
        if "id" in cells:  # a spreadsheet's row of totals has a sum in this column
            check_format(int(cells.get("format", ROW_TABLE_FORMAT)), ROW_TABLE_FORMAT, where)
        scores = {metric: float(cells[column]) for metric, column in SCORE_COLUMNS.items() if column in cells}
        row = _SavedRow.model_validate(cells | {"scores": scores})
    except ValidationError as error:
        problem = error.errors()[0]
        raise MrcrError(f"{where}: {problem['loc'][0]}: {problem['msg']}. {_CURE}") from error
    except ValueError as error:
        raise MrcrError(f"{where}: {error}. {_CURE}") from error
    if not all(0 <= score <= 1 for score in scores.values()):
        raise MrcrError(f"{where} has a score outside 0 to 1. {_CURE}")
    return row


def _details(cells: dict[str, Any], spoilt: set[str]) -> _Details:
    """The columns that it can't read are added to `spoilt`."""
    try:
        return _Details.model_validate(cells)
    except ValidationError as error:
        columns = {str(problem["loc"][0]) for problem in error.errors()}
        spoilt |= columns
        return _Details.model_validate({name: cell for name, cell in cells.items() if name not in columns})
