"""The text of Word and PDF files, and the cells of workbooks. These need the `documents` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.text import Note

DOCUMENTS, WORKBOOKS = (".docx", ".pdf"), (".xlsx",)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MrcrError(
            f'{path} needs the documents extra: run `pip install ".[documents]"` in the checkout.'
        ) from error
    except OSError as error:
        raise MrcrError(f"Could not read {path}: {error.strerror or error}. Check the path.") from error
    except Exception as error:  # each format's library has errors of its own
        raise MrcrError(
            f"{path} is locked with a password, or damaged ({type(error).__name__}). Save a copy without one."
        ) from error


def document_text(path: Path, note: Note) -> str:
    with _reading(path):
        if path.suffix.lower() == ".pdf":
            import pypdf

            parts = [page.extract_text() for page in pypdf.PdfReader(path).pages]
        else:
            import mammoth

            with path.open("rb") as file:
                parts = [mammoth.extract_raw_text(file).value]
    kept = [part.strip() for part in parts if part.strip()]
    if not kept:
        raise MrcrError(f"{path} has no text. If it is a scan, run OCR on it first.")
    if len(kept) < len(parts):
        note(f"Left out {len(parts) - len(kept)} of {len(parts)} pages, which are blank or scanned", path.name)
    return "\n\n".join(kept)


def workbook_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Each visible sheet's rows, from its first, as text."""
    with _reading(path):
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

        book = CalamineWorkbook.from_path(path)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    return {name: [list(map(_as_shown, row)) for row in rows] for name, rows in sheets.items()}


def _as_shown(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
