"""The text of Word and PDF files, and the cells of workbooks. These need the `documents` extra."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from html.parser import HTMLParser
from itertools import count, repeat
from pathlib import Path
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.text import Note

DOCUMENTS, WORKBOOKS = (".docx", ".pdf"), (".xlsx",)
# A page may have a few symbols that map to no letter, but no more than this share.
GARBLED_SHARE = 0.1
_IDENTITY = ("/Identity-H", "/Identity-V")
_NO_LETTER = re.compile("[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")


class MissingExtraError(MrcrError):
    pass


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{path} needs the documents extra. Run `pip install mammoth pypdf cryptography python-calamine`."
        ) from error
    except OSError as error:
        raise MrcrError(f"Could not read {path}: {error.strerror or error}. Check the path.") from error
    except Exception as error:  # each format's library has errors of its own
        raise MrcrError(
            f"{path} is locked with a password, or damaged ({type(error).__name__}). Save a copy without one."
        ) from error


def document_text(path: Path, note: Note) -> str:
    with _reading(path):
        pages = _pdf_pages(path) if path.suffix.lower() == ".pdf" else [_word_text(path)]
    legible = [page for page in pages if page is not None]
    kept = [page.strip() for page in legible if page.strip()]
    if not kept and len(legible) < len(pages):
        raise MrcrError(f"{path} has a font that doesn't say which letters it draws. Run OCR on it first.")
    if not kept:
        raise MrcrError(f"{path} has no text. If it is a scan, run OCR on it first.")
    if len(legible) < len(pages):
        note(f"Left out {len(pages) - len(legible)} of {len(pages)} pages, whose font has no Unicode map", path.name)
    if len(kept) < len(legible):
        note(f"Left out {len(legible) - len(kept)} of {len(pages)} pages, which are blank or scanned", path.name)
    # A faulty map gives the halves of a character apart, or only one of them.
    return "\n\n".join(kept).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _pdf_pages(path: Path) -> list[str | None]:
    """None stands for a page whose text would be garbage."""
    import pypdf

    return list(map(_page_text, pypdf.PdfReader(path).pages))


def _page_text(page: Any) -> str | None:
    garbled = 0

    def count_garbled(text: str, matrix: object, text_matrix: object, font: Any, size: object) -> None:
        nonlocal garbled
        gives_glyph_numbers = font and font.get("/Encoding") in _IDENTITY and "/ToUnicode" not in font
        garbled += len(text.strip()) if gives_glyph_numbers else len(_NO_LETTER.findall(text))

    text: str = page.extract_text(visitor_text=count_garbled)
    return None if garbled > GARBLED_SHARE * len(text) else text


def _word_text(path: Path) -> str:
    import mammoth

    with path.open("rb") as file:
        no_images = mammoth.images.img_element(lambda image: {})
        html = mammoth.convert_to_html(file, ignore_empty_paragraphs=False, convert_image=no_images).value
    reader = _WordHtml()
    reader.feed(html)
    reader.close()
    return "".join(reader.pieces)


class _WordHtml(HTMLParser):
    """Mammoth's plain text has no line breaks or list numbers, and its HTML has both."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._lists: list[Iterator[str]] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "br":
            self.pieces.append("\n")
        elif tag in ("ol", "ul"):
            self._end_paragraph()
            self._lists.append(map("{}. ".format, count(1)) if tag == "ol" else repeat("- "))
        elif tag == "li":
            self.pieces.append(next(self._lists[-1]))

    def handle_endtag(self, tag: str) -> None:
        if tag in ("ol", "ul"):
            self._lists.pop()
        elif tag == "li":
            self._end_paragraph()
        elif re.fullmatch(r"p|h\d", tag):
            self.pieces.append("\n\n")

    def handle_data(self, data: str) -> None:
        self.pieces.append(data)

    def _end_paragraph(self) -> None:
        if self.pieces[-1:] != ["\n\n"]:
            self.pieces.append("\n\n")


def workbook_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Each visible sheet's rows, from its first, as text."""
    with _reading(path):
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

        book = CalamineWorkbook.from_path(path)
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        cells = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
    return {name: [list(map(_as_shown, row)) for row in rows] for name, rows in cells.items()}


def _as_shown(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
