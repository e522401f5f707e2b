"""What runs are called."""

import pytest
from support.running import names_in
from support.scripted_logs import write_log
from support.scripted_runs import make_run, named

from inspect_mrcr import report_table


def short_names(*runs):
    return {run.short_name for group in named(*runs) for run in group}


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([{}], {"model"}),
        ([{}, {"model": "lab/other"}], {"model", "other"}),
        ([{}, {"model": "home/model"}], {"lab/model", "home/model"}),
        ([{}, {"generation": {"reasoning_effort": "high"}}], {"model", "high effort"}),
        ([{}, {"generation": {"temperature": 1.0}}], {"temperature=0.0", "temperature=1.0"}),
        ([{"model": "lab/a"}, {"generation": {"reasoning_effort": "low"}}], {"a", "model (low effort)"}),
        ([{"label": "Ours"}, {"model": "lab/other"}], {"Ours", "other"}),
        ([{"label": "awq"}, {"label": "awq", "model": "lab/b"}], {"model [awq]", "b [awq]"}),
        ([{"label": "other"}, {"model": "lab/other"}], {"lab/model [other]", "lab/other"}),
        ([{"label": "model"}, {}], {"lab/model [model]", "lab/model"}),
        ([{}, {"protocol": "deepmind", "generation": {"temperature": 1.0}}], {"model"}),
        (
            [{"generation": {"reasoning_effort": "low"}}, {"generation": {"reasoning_effort": "high"}, "needles": 2}],
            {"low effort", "high effort"},
        ),
    ],
)
def test_a_short_name_is_what_sets_a_line_apart_in_the_whole_report(runs, expected):
    assert short_names(*(make_run({"4k-8k": [1]}, **options) for options in runs)) == expected


def test_a_nights_needle_counts_share_its_date_even_across_midnight():
    runs = [make_run({"4k-8k": [1]}, when=f"2026-12-{day}T23:50", needles=2) for day in (27, 28)]
    runs += [make_run({"4k-8k": [1]}, when=f"2026-12-{day}T00:20", needles=8) for day in (28, 29)]
    assert short_names(*runs) == {"2026-12-27", "2026-12-28"}


def test_repeated_runs_are_named_by_date_with_the_time_only_where_needed():
    for when in ("2026-12-27T03:00", "2026-12-28T03:00", "2026-12-28T15:30"):
        write_log({"4k-8k": [1]}, when=when)
    assert names_in() == ["2026-12-27", "2026-12-28 03:00", "2026-12-28 15:30"]
    assert names_in(column="line")[0] == "lab/model 2026-12-27"
    assert set(report_table("logs", baseline="2026-12-27")["baseline"]) == {"lab/model 2026-12-27"}
