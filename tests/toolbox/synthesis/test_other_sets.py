"""Sets for training, which share no text with a test."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.rows import make_row, prose, turns_of, write_rows
from support.running import mrcr_command

from inspect_mrcr import MrcrError, check_data, generate_set
from inspect_mrcr.toolbox.synthesis.other_sets import texts_to_exclude

SMALL = {"needles": 2, "bins": "4k-8k", "per_bin": 12}


def texts_of(path):
    return {text for row in turns_of(path) for _, text in row}


@pytest.mark.parametrize("questions", [1, 4])
def test_the_built_in_writer_gives_each_row_an_answer_of_its_own(questions):
    made = generate_set("set.parquet", **SMALL | {"per_bin": 60}, questions_per_chat=questions)
    assert len({answer[10:] for answer in pq.read_table(made.path)["answer"].to_pylist()}) == 60
    assert made.distinct_answers == 60
    assert made.distinct_texts == len(texts_of(made.path))
    assert check_data(data=made.path).findings == []


def test_the_same_seed_shares_nothing_with_an_excluded_set():
    generate_set("test.parquet", **SMALL)
    printed = mrcr_command(
        "generate", "train.parquet", "--needles", 2, "--bins", "4k-8k", "--exclude", "test.parquet", "--exclude", "demo"
    )
    assert "20 distinct answers" in printed.stdout
    assert not texts_of("test.parquet") & texts_of("train.parquet")


def test_a_text_is_excluded_however_it_is_respelt_or_wrapped():
    writings = [{"key": f"poem {n % 30}", "text": prose(n)} for n in range(240)]
    generate_set("test.parquet", **SMALL | {"per_bin": 1}, writings=write_rows("writings.jsonl", writings))
    tested = texts_of("test.parquet")
    disguised = [each | {"text": f"Well. {each['text'].upper().replace(' ', ', ')} So."} for each in writings]
    generate_set("train.parquet", **SMALL, writings=write_rows("disguised.jsonl", disguised), exclude="test.parquet")
    trained = {text.lower().replace(",", "")[6:-4] for text in texts_of("train.parquet")}
    assert trained <= {each["text"] for each in writings} - tested


def test_too_little_material_names_what_was_excluded():
    generate_set("test.parquet", **SMALL)
    with pytest.raises(MrcrError, match=r"--exclude took out \d+ texts"):
        generate_set("train.parquet", **SMALL, writings="test.parquet", exclude=["test.parquet"])
    assert not Path("train.parquet").exists()


def test_a_folder_is_excluded_whole_and_a_set_with_no_writings_is_refused():
    for needles in (2, 4):
        write_rows(f"set/{needles}needle.parquet", [make_row(needles, needles)])
    assert texts_to_exclude("set") == texts_of("set/2needle.parquet") | texts_of("set/4needle.parquet")
    bare = make_row() | {"prompt": json.dumps([{"role": "user", "content": "Hello."}])}
    with pytest.raises(MrcrError, match="would do nothing"):
        texts_to_exclude(write_rows("bare.jsonl", [bare]))
