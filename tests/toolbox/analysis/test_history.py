"""Runs of one line, night after night, and the checkpoints of a training."""

import random

import pytest
from support.scripted_runs import findings, make_run, names

from inspect_mrcr.toolbox.analysis.comparison import compare_rows
from inspect_mrcr.toolbox.analysis.gate import Gate


def night(day, wrong_rows, label="nightly"):
    rows = [float(row >= wrong_rows) for row in range(200)]
    return make_run({"4k-8k": rows}, label=label, when=f"2026-12-{day:02d}T03:00")


def test_a_slide_that_passes_the_gate_each_night_shows_as_a_trend():
    baseline, nights = night(1, 40, "original"), [night(20 + n, 40 + 2 * n) for n in range(6)]
    verdicts = {compare_rows(baseline, each, Gate(0.09, 0.15), None, "official").verdict for each in nights}
    assert verdicts == {"pass"}
    history = findings(baseline, *nights, baseline="original").only_history
    assert history.runs_at_each_end == 2
    assert history.trend.is_worse
    assert history.trend.difference.mean == pytest.approx(-0.04)
    assert [difference.mean for difference in history.differences.values()] == pytest.approx(
        [-n / 100 for n in range(6)]
    )


def test_noise_alone_is_no_trend():
    rng = random.Random(0)
    days = [f"2026-12-{day:02d}T03:00" for day in range(1, 31)]
    runs = [make_run({"4k-8k": [float(rng.random() < 0.8) for _ in range(20)]}, when=day) for day in days]
    history = findings(*runs).only_history
    assert history.baseline.run is runs[0]
    assert history.trend.difference.low < 0 < history.trend.difference.high


def test_labels_that_differ_only_in_a_date_are_one_line_over_time():
    runs = [night(day, 20 * day, label=f"candidate-202612{day:02d}-031500") for day in (1, 2, 3)]
    assert findings(*runs).only_history.name == "candidate"


def test_two_runs_are_only_compared():
    found = findings(night(1, 40), night(2, 80))
    assert found.histories == []
    assert names(found.answer.leaders) == ["nightly 2026-12-01"]


def test_labels_that_differ_only_in_a_number_are_checkpoints():
    runs = [make_run({"4k-8k": [1]}, label=label) for label in ("step-500", "step-2k", "other")]
    [steps] = findings(*runs).checkpoints
    assert sorted(steps.values()) == [500, 2000]
