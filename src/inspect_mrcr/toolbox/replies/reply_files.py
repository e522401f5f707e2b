"""Replies from a table, from a batch's results or another harness's, or from an Inspect log of another MRCR task."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from inspect_ai.log import read_eval_log, read_eval_log_samples
from inspect_ai.model import ModelOutput

from inspect_mrcr._util.console import printable, shell_command
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.tables import JSON_LINES, TABLE_SUFFIXES, Cells, Record, is_json_array, read_records, suffix_of
from inspect_mrcr.data.sources.source import number_cell
from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.options.values import MAX_EPOCHS
from inspect_mrcr.scoring.errors import Rejection
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import ending_of, reply_text
from inspect_mrcr.scoring.saved import Saved, as_chat_completion, is_response
from inspect_mrcr.toolbox.replies.columns import (
    ABSENT,
    USUAL,
    Columns,
    choose_columns,
    columns_found,
    find,
    text_at,
    texts_in,
    value_at,
)
from inspect_mrcr.toolbox.replies.formats import Format, format_of

# What a spreadsheet or a data frame writes for a missing value.
_MISSING = re.compile(r"\s*|#[A-Z/0]+[!?]?|NaN|nan|NA|N/A|None|null|NULL")
# A program that converts line ends may do it twice.
_WINDOWS_LINE_END = re.compile(r"\r{1,2}\n")
_QUESTION = re.compile(r"Prepend \S+ to the .*in your response\.")


@dataclass(frozen=True)
class FoundReply:
    where: str
    response: Saved | ModelOutput | Fault | None
    """Already classified if it is from a log. None if the file has nothing for this row."""
    epoch: int = 1
    id: str | None = None
    id_column: str | None = None
    place: int | None = None
    prefix: str | None = None
    gold: str | None = None
    question: str | None = None
    seconds: float | None = None
    has_usage: bool = True
    with_plain_line_ends: Saved | None = None
    """The response with its Windows line ends undone, if saving the file may have added them."""

    def for_answer(self, answer: str) -> "FoundReply":
        """If the right answer has Windows line ends itself, a reply is right to have them."""
        if self.with_plain_line_ends and "\r\n" not in answer:
            return replace(self, response=self.with_plain_line_ends)
        return self


def read_replies(path: Path, columns: Columns) -> Iterator[FoundReply]:
    suffix, known = suffix_of(path), (*TABLE_SUFFIXES, ".jsonl.out", ".json", ".eval")
    if suffix not in known:
        raise MrcrError(f"{path} is not a table or an Inspect log. Give one of: {', '.join(known)}.")
    if suffix == ".eval" or (suffix == ".json" and not is_json_array(path)):
        return _from_log(path)
    return _from_table(path, Columns(*(name and name.strip().lower() for name in columns)))


def _from_table(path: Path, given: Columns) -> Iterator[FoundReply]:
    named = list(filter(None, given))
    wanted = [*(name.partition(".")[0] for name in named), *(name for names in USUAL.values() for name in names)]
    # The file is read twice, since some harnesses keep every prompt in it.
    present: dict[str, object] = {}
    known, unseen = None, set(named)
    for _, cells in read_records(path, wanted, lambda what, where: None):
        present |= dict.fromkeys(cells)
        known = known or format_of(cells)
        unseen = {name for name in unseen if find(cells, name) is ABSENT}
    if not present:
        raise MrcrError(f"{path} has no rows. Give it the columns id and reply.")
    if unseen:
        raise MrcrError(f"{path} has no column {min(unseen)}. {columns_found(list(present))}")
    if present.keys() & {"reply", "completion"}:  # then it is the user's own table, whatever else it has
        known = None
    if known and not given.reply:
        return _from_known_format(read_records(path, wanted), known, given)
    if known and not given.name_a_row:
        given = given._replace(id=known.id, prefix=known.prefix, gold=known.gold)
    return _from_own_table(path, read_records(path, wanted), choose_columns(path, given, list(present)))


def _from_known_format(records: Iterator[Record], known: Format, given: Columns) -> Iterator[FoundReply]:
    columns = given if given.name_a_row else Columns(id=known.id, prefix=known.prefix, gold=known.gold)
    first_filter = None
    for where, cells in records:
        # lm-eval writes each reply again for every further filter.
        first_filter = first_filter or cells.get("filter")
        if cells.get("filter") not in (None, first_filter):
            continue
        try:
            responses = known.responses(cells) if known.fits(cells) else []
        except (AttributeError, LookupError, TypeError):
            responses = []
        if not responses:
            raise MrcrError(f"{where} is not in the form of the other lines. Fix or remove it.")
        for response in responses:
            if response and not (isinstance(response, Rejection) or is_response(response)):
                raise _unknown_form(where, cells, response)
        questions = _QUESTION.findall((text_at(cells, known.question) or "")[-2000:])
        question = questions[-1] if questions and not given.name_a_row else None
        first_epoch = 1 + (number_cell(cells, known.repeat or "") or 0)
        if first_epoch > MAX_EPOCHS:
            raise MrcrError(f"{where}: {known.repeat} is above the limit of {MAX_EPOCHS} epochs. Fix it.")
        for epoch, response in enumerate(responses, first_epoch):
            yield replace(_naming(where, cells, columns), response=response, epoch=epoch, question=question)


def _unknown_form(where: str, cells: Cells, body: object) -> MrcrError:
    """The error, with the path of the body's longest text, which is most likely the reply."""
    longest = max((text for _, text in texts_in(body, "")), key=len, default=None)
    paths = [path for name, cell in cells.items() for path, text in texts_in(cell, name) if text is longest]
    cure = "Name the reply's text with --reply-column. " + columns_found(list(cells))
    if paths:
        cure = f"If this is the reply's text, add: {shell_command(['--reply-column', paths[0]])}"
    return MrcrError(printable(f"{where} has a response in a form that we don't know. {cure}"))


def _from_own_table(path: Path, records: Iterator[Record], columns: Columns) -> Iterator[FoundReply]:
    is_spreadsheet = suffix_of(path) not in (*JSON_LINES, ".json", ".parquet")
    for where, cells in records:
        if is_spreadsheet:
            cells = {name: None if _MISSING.fullmatch(cell or "") else cell for name, cell in cells.items()}
        cells = {re.sub("[ -]", "_", name): cell for name, cell in cells.items()} | cells  # as in `Finish Reason`
        reply = value_at(cells, columns.reply)
        if isinstance(reply, float) and math.isnan(reply):
            reply = None
        if isinstance(reply, dict) and not is_response(reply):
            raise _unknown_form(where, cells, reply)
        if not isinstance(reply, str | dict | None):
            raise MrcrError(
                f"{where}: {columns.reply} is not text. Name the reply's column with --reply-column. "
                + columns_found(list(cells))
            )
        epoch = 1 if cells.get("epoch") in (None, "") else number_cell(cells, "epoch")
        if not epoch or epoch > MAX_EPOCHS:
            raise MrcrError(f"{where}: epoch is not a whole number from 1 to {MAX_EPOCHS}. Fix it.")
        found = replace(_naming(where, cells, columns), epoch=epoch, seconds=_seconds(cells))
        if isinstance(reply, dict):
            yield replace(found, response=reply)
            continue
        found = replace(found, response=_as_response(where, reply, cells), has_usage=bool(cells.get("input_tokens")))
        # JSON within a cell escapes its line ends, which keeps them as they were.
        if is_spreadsheet and reply and columns.reply in cells and _WINDOWS_LINE_END.search(reply):
            as_written = _as_response(where, _WINDOWS_LINE_END.sub("\n", reply), cells)
            found = replace(found, with_plain_line_ends=as_written)
        yield found


def _naming(where: str, cells: Cells, columns: Columns) -> FoundReply:
    return FoundReply(
        where,
        response=None,
        id=text_at(cells, columns.id),
        id_column=columns.id,
        place=_place(where, text_at(cells, columns.place)),
        prefix=text_at(cells, columns.prefix),
        gold=text_at(cells, columns.gold),
    )


def _place(where: str, cell: str | None) -> int | None:
    """A number, alone or at the end of an id such as `row-7`."""
    if cell is None:
        return None
    if not (match := re.fullmatch(r"(?:.*[^\W\d][\W_]*)?(\d{1,12})(?:\.0+)?", cell[-100:])):
        raise MrcrError(
            f"{where}: {cell[:40]!r} does not end in a row's place, as 7 and row-7 do. Give --index-column another."
        )
    return int(match[1])


def _as_response(where: str, reply: str | None, cells: Cells) -> Saved | None:
    finish_reason = text_at(cells, "finish_reason")
    if not reply and cells.get("error") and isinstance(cells["error"], str | dict):
        return Rejection(None, cells["error"])
    if reply is None and not finish_reason:
        return None
    prompt, output = _tokens(where, cells, "input_tokens") or 0, _tokens(where, cells, "output_tokens")
    if output is None:
        output = 1  # with no count, an empty reply that stopped for its length is taken to have been reasoning
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return as_chat_completion(reply or "", finish_reason or "stop", usage)


def _tokens(where: str, cells: Cells, column: str) -> int | None:
    text = text_at(cells, column) or "nan"
    # A count is whole, so a mark before three digits separates thousands.
    text = re.sub(r"[,.'\s](?=\d{3}(?:$|[,.'\s]))", "", text)
    try:
        return None if text == "nan" else round(float(text))
    except (ValueError, OverflowError) as error:
        raise MrcrError(f"{where}: {column} is not a number of tokens. Fix it, or leave it empty.") from error


def _seconds(cells: Cells) -> float | None:
    text = str(cells.get("seconds")).strip().replace(",", ".")
    return float(text) if re.fullmatch(r"\d{1,9}(\.\d+)?", text) else None


def _from_log(path: Path) -> Iterator[FoundReply]:
    try:
        model = read_eval_log(path, header_only=True).eval.model
        bulk = {"messages", "events", "events_data", "store"}
        for sample in read_eval_log_samples(path, all_samples_required=False, exclude_fields=bulk):
            gold = sample.target if isinstance(sample.target, str) else "".join(sample.target[:1])
            has_reply = not sample.error and (not sample.output.empty or reply_text(sample.output))
            yield FoundReply(
                f"{path}, sample {sample.id}",
                _classified_in_log(sample.output, model, gold) if has_reply else None,
                sample.epoch,
                prefix=text_at(sample.metadata, "random_string_to_prepend"),
                gold=gold.strip() or None,
                seconds=sample.working_time,
            )
    except Exception as error:  # a damaged file fails in zip, zstd, JSON or validation code
        raise MrcrError(
            f"{path} can't be read as an Inspect log ({type(error).__name__}). Other JSON must be one array of "
            "objects, or have an object on each line and a name that ends in .jsonl."
        ) from error


def _classified_in_log(output: ModelOutput, model: str, gold: str) -> ModelOutput | Fault:
    ending = ending_of(output, None, model, gold)
    return ending if isinstance(ending, Fault) else output.model_copy(update={"metadata": {ENDING_KEY: ending.value}})
