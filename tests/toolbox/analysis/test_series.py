"""Runs of one line, night after night, and the checkpoints of a training."""

import random

import pytest
from support.scripted_runs import findings, make_run, names, text_of

from inspect_mrcr.toolbox.analysis.comparison import compare_rows
from inspect_mrcr.toolbox.analysis.gate import Gate


def night(day, wrong_rows, label="nightly"):
    rows = [float(row >= wrong_rows) for row in range(200)]
    return make_run({"4k-8k": rows}, label=label, when=f"2026-12-{day:02d}T03:00")


def test_a_slide_that_passes_the_gate_each_night_shows_as_a_trend():
    baseline, nights = night(1, 40, "original"), [night(20 + n, 40 + 2 * n) for n in range(6)]
    verdicts = {compare_rows(baseline, each, Gate(0.09, 0.15), None, "official").verdict for each in nights}
    assert verdicts == {"pass"}
    [trend] = findings(baseline, *nights, baseline="original").trends
    assert trend.runs_at_each_end == 2
    assert trend.change.is_worse
    assert trend.change.difference.mean == pytest.approx(-0.04)
    changes = [contrast.difference.mean for contrast in trend.against_baseline.values()]
    assert changes == pytest.approx([-n / 100 for n in range(6)])


def test_noise_alone_is_no_trend():
    rng = random.Random(0)
    days = [f"2026-12-{day:02d}T03:00" for day in range(1, 31)]
    runs = [make_run({"4k-8k": [float(rng.random() < 0.8) for _ in range(20)]}, when=day) for day in days]
    [trend] = findings(*runs).trends
    assert trend.baseline.run is runs[0]
    assert trend.change.difference.low < 0 < trend.change.difference.high


def test_labels_that_differ_only_in_a_date_are_one_line_over_time():
    runs = [night(day, 20 * day, label=f"candidate-202612{day:02d}-031500") for day in (1, 2, 3)]
    assert findings(*runs).trends[0].series.name == "candidate"


def test_two_runs_are_only_compared():
    found = findings(night(1, 40), night(2, 80))
    assert found.trends == []
    assert names(found.conclusion.leaders) == ["nightly 2026-12-01"]


def series_of(*runs):
    return {trend.series.name: names(trend.lines) for trend in findings(*runs).trends}


def checkpoint(label, model="lab/model", score=1):
    return make_run({"4k-8k": [score] * 20}, model, label)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("step-N", ["step-500", "step-1000", "step-2k"]),
        ("sft_global_stepN", ["sft_global_step9", "sft_global_step10", "sft_global_step100"]),
        ("Epoch N", ["Epoch 0", "Epoch 0.5", "Epoch 10"]),
        ("epochN-ckpt-N", ["epoch1-ckpt-900", "epoch2-ckpt-1800", "epoch2-ckpt-2000"]),
    ],
)
def test_checkpoints_are_in_the_order_of_their_steps_and_have_no_rank(name, labels):
    runs = [checkpoint(label, f"lab/served-as-{place}") for place, label in enumerate(reversed(labels))]
    assert series_of(*runs) == {name: labels}
    assert [line.rank for line in findings(*runs).table.lines] == [None] * 3


def test_a_models_name_may_have_the_step():
    runs = [checkpoint(None, f"vllm/out/checkpoint-{step}") for step in (1000, 200, 30)]
    assert series_of(*runs) == {"checkpoint-N": ["checkpoint-30", "checkpoint-200", "checkpoint-1000"]}


@pytest.mark.parametrize("label", ["q{}", "llama-{}b", "v{}", "seed-{}", "twostep-{}"])
def test_other_numbers_in_labels_are_rivals(label):
    assert series_of(*(checkpoint(label.format(number)) for number in (4, 6, 8))) == {}


def test_the_latest_run_of_each_series_is_ranked_among_the_others():
    short = [checkpoint(f"step-{step}", "lab/a", score=1 - step / 4) for step in (1, 2, 4)]
    long = [checkpoint(f"step-{step}", "lab/b", score=step / 5) for step in (1, 2, 4, 5)]
    found = findings(*short, *long, checkpoint("base", "lab/c", score=0.5))
    assert [len(trend.lines) for trend in found.trends] == [3, 4]
    assert names(found.table.rivals) == ["step-5", "base", "a [step-4]"]


def test_a_rise_and_a_fall_is_no_flat_line():
    runs = [checkpoint(f"step-{step}", score=score) for step, score in enumerate([0.2, 0.9, 0.2])]
    assert "It has fallen back since step-1, which scores 0.900." in text_of(*runs)


def test_the_luckiest_checkpoint_of_a_flat_series_is_seldom_called_a_peak():
    rng = random.Random(0)

    def noisy(step):
        return make_run({"4k-8k": [float(rng.random() < 0.6) for _ in range(60)]}, label=f"step-{step}")

    assert sum("fallen back" in text_of(*map(noisy, range(20))) for _ in range(100)) <= 5
