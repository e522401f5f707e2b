"""A run's time, foreseen from a pilot."""

import pytest
from inspect_ai.log import read_eval_log, write_eval_log
from support.running import mrcr_command, run

from inspect_mrcr import MrcrError, mrcr, plan_sweep


def seconds_for(sample):
    tokens = sample.metadata["prompt_tokens"]
    return tokens / 1000 + (tokens / 3000) ** 2


def in_turn(waiting):
    return waiting[:1], 1


def slowing_each_other(waiting):
    return waiting, 1 / len(waiting)


def side_by_side(waiting):
    return waiting, 1


def write_pilot(server=in_turn, connections=1):
    """Its clock is rewritten, so that rows take `seconds_for`. `server` says which it works on, and how fast."""
    log = read_eval_log(run(mrcr(2, data="demo", bins="4k-16k"), log_dir="pilot").location)
    unsent = sorted(log.samples, key=seconds_for, reverse=True)
    left, sent, waiting, clock = {sample.id: seconds_for(sample) for sample in unsent}, {}, [], 0
    while unsent or waiting:
        while unsent and len(waiting) < connections:
            waiting.append(unsent.pop(0))
            sent[waiting[-1].id] = clock
        served, speed = server(waiting)
        done = min(served, key=lambda sample: left[sample.id])
        work = left[done.id]
        left |= {sample.id: left[sample.id] - work for sample in served}
        clock += work / speed
        waiting.remove(done)
        done.started_at, done.total_time, done.working_time = "2026-01-01T00:00:00Z", clock, clock - sent[done.id]
    write_eval_log(log, log.location)
    return log


@pytest.mark.parametrize(
    ("server", "connections", "speed"),
    [(in_turn, 1, 1), (side_by_side, 2, 2)],
)
def test_time_grows_faster_than_length(server, connections, speed):
    write_pilot(server, connections)
    [plan] = plan_sweep(data="demo", needles=2, bins="16k-32k", pilot="pilot").models
    expected = sum(map(seconds_for, mrcr(2, data="demo", bins="16k-32k").dataset)) / speed
    assert plan.seconds == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(("server", "connections"), [(in_turn, 1), (in_turn, 4), (slowing_each_other, 4)])
def test_a_pilot_whose_rows_overlapped_is_named(server, connections):
    write_pilot(server, connections)
    [plan] = plan_sweep(data="demo", needles=2, bins="16k-32k", pilot="pilot").models
    assert any("--max-connections 1" in remark for remark in plan.remarks) == (connections > 1)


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
