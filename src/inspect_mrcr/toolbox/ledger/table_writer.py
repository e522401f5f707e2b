"""The per-row table: a record for each epoch of each row. Users keep these, so no column may change its meaning."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import clean_location
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.rules.answerers import Answerer
from inspect_mrcr.rules.bins import Bin, Key, bin_of_id
from inspect_mrcr.toolbox.ledger.records import Result, Texts, TopUp
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.spending import dollars_spent
from inspect_mrcr.toolbox.ledger.texts import load_texts

ROW_TABLE_FORMAT = 1
SCORE_COLUMNS = {metric: metric.replace("-", "_") for metric in METRICS}
SELECTION_COLUMNS = ("bins", "per_bin", "seed", "max_row_tokens", "max_words")


def row_records(runs: list[Run], prices: PriceBook, replies: bool = False) -> Iterator[dict[str, Any]]:
    if replies:
        _load_every_text(runs)
    # A run's needle counts are counted together, so that a table which is cut between two of them shows it.
    sizes = Counter((run.name, run.settings.measurement.dataset) for run in runs for _ in run.results)
    for run in runs:
        methods = {bin: _methods(run, bin) for bin in set(map(bin_of_id, run.rows))}
        dollars, size = _dollars_by_key(run, prices), sizes[run.name, run.settings.measurement.dataset]
        for result in sorted(run.results.values(), key=lambda result: (result.bin, result.key)):
            record = _record(run, result, dollars.get(result.key, math.nan), size)
            yield record | methods[result.bin] | (_texts(result) if replies else {})


def _dollars_by_key(run: Run, prices: PriceBook) -> dict[Key, float]:
    """With the replies that a resume replaced."""
    dollars: dict[Key, float] = defaultdict(float)
    for result in run.requests:
        if result.counted_attempts:
            dollars[result.key] += dollars_spent(result, run.settings, prices)
    return dollars


def _load_every_text(runs: list[Run]) -> None:
    for run in runs:
        if run.saved and not (run.logs or run.has_replies):
            raise MrcrError(f"{run.saved.path} was saved without its replies. Give its logs, or leave out --replies.")
    load_texts([(run, result) for run in runs for result in run.results.values()])


def _texts(result: Result) -> dict[str, Any]:
    return {"kind": result.kind} | (result.texts._asdict() if result.texts else dict.fromkeys(Texts._fields))


def _methods(run: Run, bin: Bin) -> dict[str, Any]:
    """What the methods sentence needs. The options that chose the bin's rows are as `-T` takes them."""
    cells: dict[str, Any] = dict.fromkeys(SELECTION_COLUMNS)
    if selection := run.selection_of(bin):
        cells = {name: selection.as_json()[name] for name in SELECTION_COLUMNS}
        cells["bins"] = as_typed(selection.typed_bins()) or None
        if isinstance(cells["per_bin"], dict):
            cells["per_bin"] = as_typed(cells["per_bin"])
    return cells | {"sha256": run.sha256, "commit": run.commit, "package_version": " ".join(run.versions) or None}


def _record(run: Run, result: Result, dollars: float, rows_in_line: int) -> dict[str, Any]:
    top_up = run.top_up or TopUp({}, None)
    in_source = run.in_source.get(result.bin, 0)
    return {
        **run.settings.measurement._asdict(),
        "line": run.name,
        "model": run.settings.model,
        "label": run.settings.label,
        "id": result.row,
        "bin": result.bin.label,
        "epoch": result.epoch,
        "outcome": result.outcome,
        **{column: result.scores.get(metric, math.nan) for metric, column in SCORE_COLUMNS.items()},
        **result.columns,
        "seconds_with_waits": result.seconds_with_waits or None,
        "input_tokens": sum(usage.prompt for usage in result.usage),
        "cached_tokens": sum(usage.cache_read for usage in result.usage),
        "output_tokens": sum(usage.output for usage in result.usage),
        "reasoning_tokens": sum(usage.reasoning for usage in result.usage),
        "dollars": dollars,
        "rows_source": in_source,
        "format": ROW_TABLE_FORMAT,
        **vars(result.answerer or Answerer()),
        "address": run.settings.address,
        "started": result.started or None,
        "top_up_pool": top_up.pool.get(result.bin.label),
        "top_up_against": top_up.against,
        "rows_in_line": rows_in_line,
        "has_unknown_rows": run.has_unknown_rows or None,  # a spreadsheet may translate `False`
        "date": run.date,
        "length": result.length or None,
        "log": clean_location(result.log) if result.log else None,
        "answer_tokens": result.answer_tokens or None,
        "rows_in_range": in_source - run.rows_outside[result.bin],
        "settings": json.dumps(run.settings.generation) if run.has_settings else None,
        "model_args": json.dumps(run.settings.model_args) if run.has_settings else None,
    }
