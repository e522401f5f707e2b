"""Options are read as people type them, and bad ones are refused with the cure."""

import pytest
import yaml
from support.processes import shell

from inspect_mrcr import MrcrError, deepmind_mrcr_v2, mrcr, mrcr_4needle, report_table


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


@pytest.mark.parametrize("typed", ["1.10", "1.1", "010", "12:30", "1_000", "0x1F", "500", "no", "[a]", "a: b"])
def test_a_label_that_inspect_did_not_read_as_text_is_refused(typed):
    with pytest.raises(MrcrError, match="quote it twice"):
        mrcr(data="demo", label=yaml.safe_load(typed))


@pytest.mark.parametrize(("typed", "label"), [('"1.10"', "1.10"), ("2026-12-31", "2026-12-31"), ("a,b", "a,b")])
def test_a_label_is_logged_as_it_was_typed(typed, label):
    options = ["-T", "data=demo", "-T", f"label={typed}", "--limit", 1]
    shell("inspect", "eval", "inspect_mrcr/mrcr", *options, "--model", "mrcr/oracle")
    assert set(report_table("logs")["label"]) == {label}
