"""The columns of OpenAI's and DeepMind's files, turned into rows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from inspect_mrcr.data.records import Record, read_records
from inspect_mrcr.data.rows import Counts, Row, parse_messages
from inspect_mrcr.errors import MrcrError
from inspect_mrcr.rules.conversation import Message

OPENAI_COLUMNS = ("prompt", "answer", "random_string_to_prepend", "n_needles")
DEEPMIND_COLUMNS = ("queries", "answer", "context_len")
DEEPMIND_HASH_LENGTH = 12
ROLES = ("user", "assistant", "system")


class _BadCellError(Exception):
    pass


def read_rows(path: Path) -> Iterator[Row]:
    is_deepmind = path.suffix.lower() == ".csv"
    columns, to_row = (DEEPMIND_COLUMNS, _deepmind_row) if is_deepmind else (OPENAI_COLUMNS, _openai_row)
    index = -1
    for index, record in enumerate(read_records(path)):
        if missing := [column for column in columns if column not in record]:
            raise MrcrError(
                f"{path}, row {index} has no column {', '.join(missing)}. "
                f"An MRCR {path.suffix} file needs the columns {', '.join(columns)}."
            )
        try:
            yield to_row(record)
        except _BadCellError as error:
            raise MrcrError(f"{path}, row {index}: {error}. Mend or remove that row.") from error
    if index < 0:
        raise MrcrError(f"{path} has no rows. Copy it again, or give another file as data=.")


def _text(record: Record, column: str) -> str:
    value = record[column]
    if not isinstance(value, str) or not value:
        raise _BadCellError(f"{column} is empty or is not text")
    return value


def _number(record: Record, column: str) -> int | None:
    """A whole number, also as pandas writes those in a column with gaps: `4.0`."""
    match = re.fullmatch(r"(\d{1,12})(\.0+)?", str(record.get(column)).strip())
    return int(match[1]) if match else None


def _positive(record: Record, column: str) -> int:
    if not (number := _number(record, column)):
        raise _BadCellError(f"{column} is {str(record[column])[:40]!r}, not a whole number above 0")
    return number


def _openai_row(record: Record) -> Row:
    prompt = record["prompt"]
    try:
        prompt = prompt if isinstance(prompt, str) else json.dumps(prompt)
        messages = parse_messages(prompt)
    except (ValueError, TypeError, KeyError, RecursionError):
        messages = []
    if not messages or not all(role in ROLES and isinstance(content, str) for role, content in messages):
        raise _BadCellError('prompt is not a JSON list of {"role", "content"} messages')
    needles = _positive(record, "n_needles")
    declared: Record = {name: _number(record, name) for name in ("desired_msg_index", "total_messages", "n_chars")}
    date = record.get("date_added")
    declared |= {"n_needles": needles, "date_added": None if date is None else str(date)}
    prefix = _text(record, "random_string_to_prepend")
    return Row(prompt, messages, _text(record, "answer"), prefix, needles, declared=declared)


def _deepmind_row(record: Record) -> Row:
    transcript, answer = _text(record, "queries"), _text(record, "answer")
    length, needles = _positive(record, "context_len"), _number(record, "num_relevant")
    prefix = answer.strip()[:DEEPMIND_HASH_LENGTH]
    if not prefix:
        raise _BadCellError("answer is blank")
    return Row(
        prompt=json.dumps([{"role": "user", "content": transcript}]),
        messages=[Message("user", transcript)],
        answer=answer,
        prefix=prefix,
        needles=needles,
        counts=Counts(length, length, _number(record, "answer_token_count") or 0, words=0),
        declared={"n_needles": needles, "view_ops": record.get("view_ops", "")[-1000:] or None},
    )
