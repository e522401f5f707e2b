"""Options are read as people type them, and bad ones are refused with the cure."""

import json

import pytest
import tiktoken
from support.rows import make_row, rows_in_bins, write_rows
from support.running import ids

from inspect_mrcr import MrcrError, deepmind_mrcr_v2, mrcr, mrcr_4needle


def selection(**options):
    return mrcr(data="demo", **options).metadata["mrcr"]["selection"]


@pytest.mark.parametrize(
    ("typed", "tokens"),
    [
        (131072, 131072),
        ("128k", 131072),
        ("128K", 131072),
        (["128", "000"], 128000),
        ("128,000", 128000),
        (["1", "048", "576"], 1048576),
        ("1M", 1048576),
        ("1.5m", 1572864),
        ("1e6", 1000000),
        (1e6, 1000000),
        ("none", None),
    ],
)
def test_sizes(typed, tokens):
    assert selection(max_row_tokens=typed)["max_row_tokens"] == tokens


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        ("4K-8K", ["4k-8k"]),
        ("4k-32k", ["4k-8k", "8k-16k", "16k-32k"]),
        (["16k-32k", " 4k-8k"], ["4k-8k", "16k-32k"]),
        ("4096–8192,512k-2M", ["4k-8k", "512k-1m", "1m-2m"]),
        ("all", None),
    ],
)
def test_bins(typed, labels):
    assert selection(bins=typed)["bins"] == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_bins": 2}, "no option 'per_bins'. Did you mean 'per_bin'"),
        ({"needles": 3}, "2, 4 or 8"),
        ({"needles": ["2", "4"]}, "one count.*eval-set"),
        ({"needles": True}, "one count"),
        ({"needles": 3, "data": "demo"}, "one of: 2, 4, 8"),
        ({"bins": "128k"}, "4k-8k, 8k-16k.*span"),
        ({"bins": "8k-4k"}, "not valid"),
        ({"bins": "4-8k"}, "not valid"),
        ({"per_bin": 0}, "1 or more"),
        ({"per_bin": 2.5}, "whole number"),
        ({"seed": "x"}, "whole number"),
        ({"max_row_tokens": "big"}, "128k or 1m"),
        ({"max_row_tokens": -5}, "not a size"),
        ({"max_row_tokens": "128.000"}, "not a size"),
        ({"max_row_tokens": ["8k", "16k"]}, "not a size"),
        ({"revision": "main"}, "fixed, original or a commit"),
        ({"protocol": "google"}, "openai, helm"),
        ({"merge_user_turns": "maybe"}, "true, false"),
        ({"data": "demo", "bins": "512k-1m"}, "No rows.*4k-8k, 8k-16k, 16k-32k"),
        ({"data": "demo", "max_row_tokens": 128}, "No rows.*Raise max_row_tokens"),
        ({"data": "nowhere.parquet"}, "no file or folder at .*nowhere.parquet"),
        ({"data": ""}, "no file or folder"),
        ({"data": "."}, "holds no MRCR files"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(MrcrError, match=message):
        mrcr(**options)


def test_each_task_refuses_the_options_that_are_not_its_own():
    with pytest.raises(MrcrError, match="no option 'needles'"):
        mrcr_4needle(needles=2)
    with pytest.raises(MrcrError, match="no option 'revision'"):
        deepmind_mrcr_v2(revision="fixed")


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


def test_a_label_that_inspect_read_as_a_number_is_warned_of(warnings):
    assert [mrcr(data="demo", label=label).metadata["mrcr"]["label"] for label in (1.10, "1.10", 500)] == [
        "1.1",
        "1.10",
        "500",
    ]
    assert warnings("quote it") == 1


def test_per_bin_may_differ_by_bin():
    by_name = mrcr(data="demo", per_bin="4k-16k:3,16k-32k:1")
    assert by_name.metadata["mrcr"]["selection"]["per_bin"] == {"4k-8k": 3, "8k-16k": 3, "16k-32k": 1}
    assert ids(by_name) == ids(mrcr(data="demo", bins="4k-32k", per_bin=["3", "3", "1"]))
    assert ids(mrcr(data="demo", per_bin={"8k-16k": 2})) == ids(mrcr(data="demo", bins="8k-16k", per_bin=2))
    for options in ({"per_bin": "3,1"}, {"per_bin": "3,1", "bins": "4k-32k"}, {"per_bin": "4k-8k:1", "bins": "4k-16k"}):
        with pytest.raises(MrcrError, match="count for"):
            mrcr(data="demo", **options)
