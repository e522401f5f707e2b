"""Text in a CSV file, so that a spreadsheet keeps it as text and it can be read back to the byte.

A text that is safe stays as it is. Any other gets a `'` in front, and has its control characters spelt out.
"""

import re

# Those that move a terminal's cursor, turn text round, can't be saved, or would be taken for a line end.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
_CODE = "x[0-9a-f]{2}|u[0-9a-f]{4}"
_UNSAFE = re.compile(rf"\A['\s=+\-@]|{_CONTROL}")
# What a spreadsheet or a data frame may take for a number, a date, a truth value or a missing one.
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE = re.compile(rf"(?:[\W\d]|true|false|none|null|nan|n/?a|{_MONTH}|[ap]m|[etz])++", re.IGNORECASE)
# Programs read the numbers and dates of the other columns.
_ALWAYS_TEXT = ("reply", "prefix", "answer", "kind")


def as_cell(text: str, column: str) -> str:
    looks_like_a_value = column in _ALWAYS_TEXT and _VALUE.fullmatch(text)
    if not (looks_like_a_value or _UNSAFE.search(text)):
        return text
    # A backslash is spelt out only where it would read as the start of a code.
    return "'" + re.sub(rf"{_CONTROL}|\\(?={_CODE})", _spelt_out, text)


def _spelt_out(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def from_cell(cell: str, column: str) -> str:
    # A text's own carriage returns are spelt out, so these were added when the file was saved.
    cell = re.sub(r"\r{1,2}\n|\r", "\n", cell)
    if not cell.startswith("'"):
        return cell
    text = re.sub(rf"\\({_CODE})", lambda found: chr(int(found[1][1:], 16)), cell[1:])
    return text if as_cell(text, column) == cell else cell
