"""A run's time, foreseen from a pilot."""

from datetime import UTC, datetime, timedelta

import pytest
from helpers import mrcr_command, run
from inspect_ai.log import read_eval_log, write_eval_log

from inspect_mrcr import MrcrError, mrcr, plan_sweep


def seconds_for(sample):
    tokens = sample.metadata["prompt_tokens"]
    return tokens / 1000 + (tokens / 3000) ** 2


def write_pilot(at_once=1):
    """Its clock is rewritten, so that rows take `seconds_for`, and so many run side by side."""
    log = read_eval_log(run(mrcr(2, data="demo", bins="4k-16k"), log_dir="pilot").location)
    clocks = [datetime(2026, 1, 1, tzinfo=UTC)] * at_once
    for sample in sorted(log.samples, key=seconds_for, reverse=True):
        clocks.sort()
        sample.started_at, sample.working_time = clocks[0].isoformat(), seconds_for(sample)
        clocks[0] += timedelta(seconds=sample.working_time)
    write_eval_log(log, log.location)


@pytest.mark.parametrize("at_once", [1, 2])
def test_time_grows_faster_than_length(at_once):
    write_pilot(at_once)
    [plan] = plan_sweep(data="demo", needles=2, bins="16k-32k", pilot="pilot").models
    expected = sum(map(seconds_for, mrcr(2, data="demo", bins="16k-32k").dataset)) / at_once
    assert plan.seconds == pytest.approx(expected, rel=0.1)


def test_a_budget_of_time_chooses_the_rows():
    write_pilot()
    [plan] = plan_sweep(data="demo", pilot="pilot", budget_time="6m").models
    assert 250 < plan.seconds <= 360
    printed = mrcr_command("plan", "--data", "demo", "--from", "pilot", "--budget-time", "0.1 hours").stdout
    assert f"about {plan.seconds / 60:.0f} min" in printed


@pytest.mark.parametrize(("time", "message"), [("2", "with its unit"), ("2h", "give their logs with --from")])
def test_what_cannot_be_timed(time, message):
    with pytest.raises(MrcrError, match=message):
        plan_sweep(["a/b"], data="demo", budget_time=time)
