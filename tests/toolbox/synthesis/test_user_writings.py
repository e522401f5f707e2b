"""Users' files are read as they really are saved, and give the same set."""

import csv
import io
import json
import re
import sys
from pathlib import Path

import docx
import openpyxl
import pypdf
import pytest
from pypdf.generic import DictionaryObject, NameObject, StreamObject
from support.rows import prose, turns_of
from support.running import mrcr_command

from inspect_mrcr import MrcrError, generate_set

PAIRS = [
    (f"clause {key:02d}", f'Café “{key}”; she said, "no".\n\n  {prose(f"{key} {n}", 100)} ')
    for key in range(16)
    for n in range(3)
]


def table(delimiter=",", header=("key", "text"), pairs=PAIRS, **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n", **options).writerows([header, *pairs])
    return out.getvalue()


def made_from(name, content=None, **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return generate_set(
        "set.parquet", needles=2, bins="4k-8k", per_bin=1, writings=name, force=True, **options
    ).path.read_bytes()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.csv", table().encode("utf-8-sig")),
        ("unicode.txt", table("\t").encode("utf-16")),
        ("no-mark.csv", table().encode("utf-16-be")),
        ("western.CSV", table().encode("cp1252")),
        ("semicolons.csv", "sep=;\n" + table(";")),
        ("tabs.tsv", table("\t")),
        ("windows.csv", table().replace("\n", "\r\n")),
        ("header.csv", table(header=(" Key", "TEXT "), quoting=csv.QUOTE_ALL)),
        ("title.csv", "Our clauses, 2026\n,\n\n" + table() + ",\n\n"),
        ("columns.csv", table(header=("id", "text", "key", ""), pairs=[(1, text, key, "") for key, text in PAIRS])),
        ("repeats.csv", table(pairs=[*PAIRS, PAIRS[0], ("clause 00", " ")])),
        ("lines.jsonl", "".join(json.dumps({"Key": key, "text": text}) + "\r\n\r\n" for key, text in PAIRS)),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_variants_give_the_same_bytes(name, content):
    assert made_from(name, content) == made_from("plain.csv", table())


def test_a_folder_gives_the_same_bytes_and_says_what_it_left_out():
    for number, (key, text) in enumerate(PAIRS):
        Path("texts", key).mkdir(parents=True, exist_ok=True)
        Path("texts", key, f"{number:02d}.{['txt', 'MD'][number % 2]}").write_bytes(text.encode("cp1252"))
    Path("texts/clause 00/.DS_Store").write_bytes(b"\0")
    Path("texts/clause 00/scan.pdf").write_bytes(b"%PDF")
    assert made_from("texts") == made_from("plain.csv", table())
    notices = mrcr_command("generate", "new.parquet", "--writings", "texts", "--needles", 2, "--bins", "4k-8k").stderr
    assert "scan.pdf is locked with a password, or damaged" in notices
    assert re.search(r"read as Windows-1252: \S+; \S+; \S+ and \d+ more", notices)


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Zażółć gęślą jaźń: umowa została podpisana przez stronę.", "cp1250"),
        ("Договор аренды подписан сторонами.", "cp1251"),
    ],
    ids=["Polish", "Russian"],
)
def test_other_code_pages(words, encoding):
    content = table(pairs=[(key, f"{words * 9} {prose(n, 50)}") for n, (key, _) in enumerate(PAIRS)])
    assert made_from("saved.csv", content.encode(encoding)) == made_from("plain.csv", content)


def test_other_scripts_and_spacing_are_kept():
    pairs = [(f"契約 {key[-2:]}", f" Договор \u00a0 مرحبا\u2028{text}") for key, text in PAIRS]
    made_from("scripts.csv", table(pairs=pairs).encode("utf-16"))
    assert set(turns_of("set.parquet")[0]) <= {(f"write a {key}", text) for key, text in pairs}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "name,body\nx,y\n", "no key or no text. Its columns are: name, body"),
        ("a.csv", "key,text,text\nx,y,z\n", "a.csv, line 1 names text twice"),
        ("a.csv", 'key,text\nx,"one\ntwo"\nx,three, four\n', "a.csv, line 4 has 3 cells"),
        ("a.csv", 'key,text\nx,y\nx,"never closed\nx,z\n', "a.csv, line 3: a quote is out of place"),
        ("a.csv", "key,text\n,y\n", "a.csv, line 2: give this text a key"),
        ("a.csv", "key,text\nNDA,y\nnda,z\n", r"a.csv, line 3: .* differs only in case .*line 2"),
        ("a.csv", "key,text\n\u00e9,y\ne\u0301,z\n", "a.csv, line 3: .* case or encoding"),
        ("a.csv", "key,text\nx,y\nz,y\n", r"a.csv, line 3: .* another key .*line 2"),
        ("a.csv", "key,text\nx,y\0z\n", "a.csv is not plain text"),
        ("a.csv", "key,text\n", "holds no writings"),
        ("a.jsonl", '{"key": "x", "text": "y"}\n{"key": "x", "text": 5}\n', "a.jsonl, line 2: .* is not text"),
        ("a.ods", "PK", "not a .csv"),
        ("a.xlsx", "PK", "a.xlsx is locked with a password, or damaged"),
        ("missing.csv", None, "Could not read missing.csv"),
    ],
)
def test_what_is_ambiguous_names_its_file_and_line(name, content, message):
    with pytest.raises(MrcrError, match=message):
        made_from(name, content)


def test_a_workbook_with_its_own_headers_gives_the_same_bytes():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Clauses")
    for row in (["Our clauses"], [], [None, "No.", "Kind ", "Wording"], *([None, 1, *pair] for pair in PAIRS)):
        sheet.append(row)
    book.save("own.xlsx")
    assert made_from("own.xlsx", key_column="kind", text_column="WORDING") == made_from("plain.csv", table())
    with pytest.raises(MrcrError, match=r"columns are: no\., kind, wording.*--key-column"):
        made_from("own.xlsx")


def write_pdf(path, pages, password=None, unicode_map=None, encoding=None):
    def entries(**names):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in names.items()})

    pdf = pypdf.PdfWriter()
    font = entries(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    if unicode_map:
        font.update(entries(ToUnicode=StreamObject()))
        font["/ToUnicode"].set_data(b"1 beginbfchar\n" + unicode_map + b"\nendbfchar")
    if encoding:
        font.update(entries(Encoding=NameObject(encoding)))
    for text in pages:
        page, content = pdf.add_blank_page(600, 800), StreamObject()
        content.set_data(f"BT /F1 8 Tf 9 700 Td ({text}) Tj ET".encode())
        page.update(entries(Resources=entries(Font=entries(F1=font))))
        page.replace_contents(content)
    if password:
        pdf.encrypt(password, algorithm="AES-256")
    pdf.write(path)


def test_word_and_pdf_files_are_read_and_scans_and_locked_files_are_named():
    pairs = [(key, prose(number, 100)) for number, (key, _) in enumerate(PAIRS)]
    for number, (key, text) in enumerate(pairs):
        Path("texts", key).mkdir(parents=True, exist_ok=True)
        if number % 2 or number > 6:  # Word files are slow to read
            write_pdf(f"texts/{key}/{number:02d}.PDF", [text])
        else:
            word = docx.Document()
            (word.add_table(1, 1).cell(0, 0).paragraphs[0] if number % 4 else word.add_paragraph()).add_run(text)
            word.save(f"texts/{key}/{number:02d}.docx")
    assert made_from("texts") == made_from("plain.csv", table(pairs=pairs))

    write_pdf("texts/scan.pdf", [""])
    write_pdf("texts/locked.pdf", ["Secret"], password="x")
    write_pdf("texts/half.pdf", ["Signed", ""])
    result = mrcr_command("generate", "new.parquet", "--documents", "texts", "--bins", "4k-8k", "--per-bin", 1)
    assert all(words in result.stderr for words in ("scan.pdf has no text", "locked.pdf is locked", "1 of 2 pages"))
    assert {text for _, text in turns_of("new.parquet")[0]} & {text for _, text in pairs}
    with pytest.raises(MrcrError, match="run OCR"):
        generate_set("other.parquet", documents="texts/scan.pdf")


def passages_from(documents, **options):
    """Plain text fills the rest of the row."""
    Path(documents, "filler.txt").write_text("\n\n".join(prose(n, 200) for n in range(25)), "utf-8")
    generate_set("set.parquet", needles=2, bins="4k-8k", per_bin=8, documents=documents, force=True, **options)
    return {text for row in turns_of("set.parquet") for ask, text in row if "passage from odd" in ask}


def test_a_word_file_keeps_its_line_breaks_and_list_numbers():
    word = docx.Document()
    word.add_paragraph("The tide\nturns & <goes>")
    for item, style in (("Pay.", "List Number"), ("Leave.", "List Number"), ("Keys", "List Bullet")):
        word.add_paragraph(item, style=style)
    Path("documents").mkdir()
    word.save("documents/odd.docx")
    assert passages_from("documents") == {"The tide\nturns & <goes>\n\n1. Pay.\n\n2. Leave.\n\n- Keys"}


def test_half_a_character_is_replaced_and_a_font_with_no_map_is_left_out(capsys):
    Path("documents").mkdir()
    write_pdf("documents/odd.pdf", ["Annex Z"], unicode_map=b"<5A> <D835>")
    write_pdf("documents/odd glyphs.pdf", [r"\000\046\000\117\000\104"], encoding="/Identity-H")
    assert passages_from("documents") == {"Annex \ufffd"}
    assert "odd glyphs.pdf has a font that doesn't say which letters" in capsys.readouterr().err


def test_without_the_extra_a_folder_is_refused_and_not_read_in_part(monkeypatch):
    Path("documents").mkdir()
    write_pdf("documents/odd.pdf", ["Annex"])
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(MrcrError, match="needs the documents extra"):
        passages_from("documents")
