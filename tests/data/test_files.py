"""Local files, whole and damaged."""

import json
import os
from pathlib import Path

import pytest
from support.rows import make_row, prose, rows_in_bins, write_rows
from support.running import ids, panel, run

from inspect_mrcr import MrcrError, check_data, mrcr
from inspect_mrcr._util import text


def test_a_folder_in_the_original_layout():
    write_rows("set/2needle.parquet", [make_row()])
    write_rows("set/8needle.parquet", [make_row(0, 8)])
    assert ids(mrcr(data="set")) == ["8needle_4k-8k_000"]
    assert ids(mrcr(2, data="set")) == ["2needle_4k-8k_000"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "[{"}, "prompt is not a JSON list"),
        ({"prompt": '{"role": "user"}'}, "prompt is not a JSON list"),
        ({"prompt": '[{"role": "user", "content": null}]'}, "prompt is not a JSON list"),
        ({"answer": None}, "answer is empty"),
        ({"random_string_to_prepend": ""}, "random_string_to_prepend is empty"),
        ({"n_needles": 0}, "n_needles is '0'"),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_bad_row_is_named(change, message, suffix):
    with pytest.raises(MrcrError, match=f"rows.{suffix}, {'row 1' if suffix == 'parquet' else 'line 2'}: {message}"):
        mrcr(data=write_rows(f"rows.{suffix}", [make_row(), make_row(1) | change]))


@pytest.mark.parametrize(("suffix", "message"), [("parquet", "cut off"), ("jsonl", "line 2 is not a JSON")])
def test_a_cut_off_file_is_named(suffix, message):
    path = Path(write_rows(f"rows.{suffix}", rows_in_bins([2])))
    os.truncate(path, path.stat().st_size - 50)
    with pytest.raises(MrcrError, match=f"rows.{suffix}.*{message}"):
        mrcr(data=path)


def test_missing_columns_and_empty_files():
    with pytest.raises(MrcrError, match="no column answer, random_string_to_prepend, n_needles"):
        mrcr(data=write_rows("rows.parquet", [{"prompt": "[]"}]))
    with pytest.raises(MrcrError, match="has no rows"):
        mrcr(data=write_rows("rows.jsonl", []))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines_as_other_programs_write_them(encoding):
    row = make_row(0, ["é\u2028" + prose(0), prose(1)])
    line = json.dumps(row | {"prompt": json.loads(row["prompt"]), "n_needles": 2.0}, ensure_ascii=False)
    Path("rows.jsonl").write_bytes(f"\r\n{line}\r\n\r\n".encode(encoding))
    assert panel(run(mrcr(data="rows.jsonl")))["mean"] == 1


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_a_row_past_the_limit_is_refused(suffix, monkeypatch):
    monkeypatch.setattr(text, "MAX_ROW_SIZE", 50_000)
    with pytest.raises(MrcrError, match="above the limit"):
        check_data(data=write_rows(f"rows.{suffix}", [make_row(tokens=30_000)]))


def test_utf8_that_starts_after_a_long_stretch_of_ascii(monkeypatch):
    monkeypatch.setattr(text, "DETECTED_BYTES", 1000)
    rows = [make_row(0), make_row(1, ["é“x”", "b"])]
    Path("rows.jsonl").write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")
    assert [sample.target for sample in mrcr(data="rows.jsonl").dataset] == [row["answer"] for row in rows]
