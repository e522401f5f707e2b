"""Replies from a table, or from an Inspect log of another MRCR task. Their text is never altered."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from inspect_ai.log import read_eval_log, read_eval_log_samples
from inspect_ai.model import ModelOutput

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import JSON_LINES, TABLE_SUFFIXES, Cells, read_records
from inspect_mrcr.calls.faults import Fault
from inspect_mrcr.calls.judge import Reply, judge
from inspect_mrcr.calls.referee import ENDING_KEY
from inspect_mrcr.calls.responses import reply_text
from inspect_mrcr.evaluation.evidence import ending_of
from inspect_mrcr.options import MAX_EPOCHS
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.sources.source import number_cell


class Columns(NamedTuple):
    """As the user named them."""

    reply: str | None = None
    id: str | None = None
    place: str | None = None
    prefix: str | None = None
    gold: str | None = None


# An `index` column is as likely to be a data frame's own, so it is used only when it is named.
_USUAL = {
    "reply": ("reply", "response", "completion"),
    "id": ("id",),
    "place": (),
    "prefix": ("random_string_to_prepend", "hash", "prefix"),
    "gold": ("gold", "answer", "target"),
}
# What a spreadsheet or a data frame writes for a missing value.
_MISSING = re.compile(r"\s*|#[A-Z/0]+[!?]?|NaN|nan|NA|N/A|None|null|NULL")


@dataclass(frozen=True)
class FoundReply:
    where: str
    output: ModelOutput | None
    """None if there is no whole reply."""
    epoch: int = 1
    id: str | None = None
    place: int | None = None
    prefix: str | None = None
    gold: str | None = None


def read_replies(path: Path, columns: Columns) -> Iterator[FoundReply]:
    if path.suffix.lower() in (".eval", ".json"):
        return _from_log(path)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise MrcrError(f"{path} is not a table or an Inspect log. Give one of: {', '.join(TABLE_SUFFIXES)}, .eval.")
    return _from_table(path, Columns(*(name and name.strip().lower() for name in columns)))


def _from_table(path: Path, given: Columns) -> Iterator[FoundReply]:
    wanted = [*filter(None, given), *(name for names in _USUAL.values() for name in names)]
    records = list(read_records(path, wanted))
    if not records:
        raise MrcrError(f"{path} has no rows. Give it the columns id and reply.")
    columns = _choose_columns(path, given, list(dict.fromkeys(name for record in records for name in record.cells)))
    can_say_null = path.suffix.lower() in (*JSON_LINES, ".parquet")
    if any("\r\n" in str(record.cells.get(columns.reply or "")) for record in records):
        notify(f"Replies in {path.name} have Windows line ends, which count against them. Did saving it add those?")

    for where, cells in records:
        reply = cells.get(columns.reply or "")
        if (isinstance(reply, float) and math.isnan(reply)) or (not can_say_null and _MISSING.fullmatch(reply or "")):
            reply = None
        if not isinstance(reply, str | None):
            raise MrcrError(f"{where}: {columns.reply} is not text. Name the reply's column with --reply-column.")
        epoch = 1 if cells.get("epoch") in (None, "") else number_cell(cells, "epoch")
        if not epoch or epoch > MAX_EPOCHS:
            raise MrcrError(f"{where}: epoch is not a whole number from 1 to {MAX_EPOCHS}. Mend it.")
        yield FoundReply(
            where,
            None if reply is None else _output(reply, _text(cells, "finish_reason")),
            epoch,
            id=_text(cells, columns.id),
            place=number_cell(cells, columns.place) if columns.place else None,
            prefix=_text(cells, columns.prefix),
            gold=_text(cells, columns.gold),
        )


def _choose_columns(path: Path, given: Columns, present: list[str]) -> Columns:
    found = f"Its columns are: {', '.join(present)[:300]}."
    if absent := [name for name in given if name and name not in present]:
        raise MrcrError(f"{path} has no column {absent[0]}. {found}")
    usual = {kind: [name for name in names if name in present and name not in given] for kind, names in _USUAL.items()}
    if not given.reply and "reply" not in present and len(usual["reply"]) != 1:
        raise MrcrError(f"{path} has no column reply. Name it with --reply-column. {found}")
    if given.place or given.prefix or given.gold:  # then an `id` is the other harness's own
        usual["id"] = []
    chosen = Columns(*(name or next(iter(usual[kind]), None) for kind, name in given._asdict().items()))
    if not any(chosen[1:]):
        raise MrcrError(
            f"{path} has no column id. Give --id-column, --index-column, --hash-column or --gold-column. {found}"
        )
    return chosen


def _text(cells: Cells, column: str | None) -> str | None:
    value = cells.get(column or "")
    return None if value is None else str(value).strip() or None


def _output(text: str, finish_reason: str | None) -> ModelOutput | None:
    ending = judge(Reply(finish_reason or "stop", has_output=bool(text), output_tokens=None, is_whole_body=True))
    return _judged(ModelOutput.from_content("imported", text), ending)


def _judged(output: ModelOutput, ending: Ending | Fault) -> ModelOutput | None:
    return None if isinstance(ending, Fault) else output.model_copy(update={"metadata": {ENDING_KEY: ending.value}})


def _from_log(path: Path) -> Iterator[FoundReply]:
    try:
        model = read_eval_log(path, header_only=True).eval.model
        bulk = {"messages", "events", "events_data", "store"}
        for sample in read_eval_log_samples(path, all_samples_required=False, exclude_fields=bulk):
            gold = sample.target if isinstance(sample.target, str) else "".join(sample.target[:1])
            has_reply = not sample.error and (not sample.output.empty or reply_text(sample.output))
            output = _judged(sample.output, ending_of(sample.output, None, model, gold)) if has_reply else None
            prefix = _text(sample.metadata, "random_string_to_prepend")
            yield FoundReply(
                f"{path}, sample {sample.id}", output, sample.epoch, prefix=prefix, gold=gold.strip() or None
            )
    except Exception as error:  # a damaged file fails in zip, zstd, JSON or validation code
        raise MrcrError(
            f"{path} can't be read as an Inspect log ({type(error).__name__}). Save other JSON as JSON Lines (.jsonl)."
        ) from error
