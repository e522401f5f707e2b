"""Which rows a run takes, and in what order."""

import json

import pytest
import tiktoken
from support.rows import make_row, rows_in_bins, write_rows
from support.running import ids

from inspect_mrcr import MrcrError, mrcr


def test_a_larger_sample_contains_the_smaller_and_is_drawn_before_the_filter():
    data = write_rows("rows.jsonl", [make_row(n, tokens=100 * n) for n in range(20)])
    for seed in range(10):
        samples = [set(ids(mrcr(data=data, per_bin=size, seed=seed))) for size in (2, 5, 12, 50)]
        assert [len(sample) for sample in samples] == [2, 5, 12, 20]
        assert samples[0] < samples[1] < samples[2] < samples[3]
        short = set(ids(mrcr(data=data, max_row_tokens=2000)))
        assert set(ids(mrcr(data=data, per_bin=12, seed=seed, max_row_tokens=2000))) == samples[2] & short
    assert ids(mrcr(data=data, per_bin=5, seed=1)) != ids(mrcr(data=data, per_bin=5, seed=2))


def test_rows_are_dealt_across_the_bins():
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([3, 1, 2])))
    assert [s.metadata["bin"] for s in task.dataset] == ["4k-8k", "8k-16k", "16k-32k", "4k-8k", "16k-32k", "4k-8k"]


def test_a_bins_edge_counts_the_answer_and_belongs_to_the_shorter_bin():
    def length(row):
        texts = [message["content"] for message in json.loads(row["prompt"])] + [row["answer"]]
        return sum(len(tiktoken.get_encoding("o200k_base").encode_ordinary(text)) for text in texts)

    padding = 8192 - length(make_row(tokens=1)) + 1
    rows = [make_row(tokens=padding), make_row(tokens=padding + 1), make_row()]
    assert [length(row) for row in rows[:2]] == [8192, 8193]
    data = write_rows("rows.jsonl", rows)
    assert sorted(ids(mrcr(data=data))) == ["2needle_4k-8k_000", "2needle_4k-8k_002", "2needle_8k-16k_001"]
    assert len(ids(mrcr(data=data, max_row_tokens="8k"))) == 2


def test_max_words_counts_as_helm_does():
    row = make_row(0, ["one  two\nthree ", ""], others=0)
    words = sum(max(1, len(message["content"].split())) for message in json.loads(row["prompt"]))
    data = write_rows("rows.jsonl", [row])
    assert len(ids(mrcr(data=data, max_words=words))) == 1
    with pytest.raises(MrcrError, match=f"{words} words"):
        mrcr(data=data, max_words=words - 1)


def test_needles_default_to_the_only_count_or_to_eight():
    assert ids(mrcr(data=write_rows("three.jsonl", [make_row(0, 3)]))) == ["3needle_4k-8k_000"]
    mixed = write_rows("mixed.jsonl", [make_row(0, 2), make_row(1, 8)])
    assert ids(mrcr(data=mixed)) == ["8needle_4k-8k_001"]
    assert ids(mrcr(2, data=mixed)) == ["2needle_4k-8k_000"]


def test_per_bin_may_differ_by_bin():
    by_name = mrcr(data="demo", per_bin="4k-16k:3,16k-32k:1")
    assert by_name.metadata["mrcr"]["selection"]["per_bin"] == {"4k-8k": 3, "8k-16k": 3, "16k-32k": 1}
    assert ids(by_name) == ids(mrcr(data="demo", bins="4k-32k", per_bin=["3", "3", "1"]))
    assert ids(mrcr(data="demo", per_bin={"8k-16k": 2})) == ids(mrcr(data="demo", bins="8k-16k", per_bin=2))
    for options in ({"per_bin": "3,1"}, {"per_bin": "3,1", "bins": "4k-32k"}, {"per_bin": "4k-8k:1", "bins": "4k-16k"}):
        with pytest.raises(MrcrError, match="count for"):
            mrcr(data="demo", **options)
