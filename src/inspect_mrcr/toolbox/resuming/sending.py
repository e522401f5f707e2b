"""Runs the tasks that `rebuild.py` makes, and reads back the logs that they wrote."""

from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from inspect_ai import Task, eval, task_with
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.util import DisplayType

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.log_schema import RESUME_KEY
from inspect_mrcr.scoring.faults import LOST_BATCH, Fault
from inspect_mrcr.toolbox.ledger.logs import read_logs
from inspect_mrcr.toolbox.ledger.places import find_logs
from inspect_mrcr.toolbox.ledger.records import Log
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import share_a_server
from inspect_mrcr.toolbox.resuming.own_files import home_of
from inspect_mrcr.toolbox.resuming.rebuild import Rerun
from inspect_mrcr.toolbox.resuming.side_by_side import file_recorder, side_by_side
from inspect_mrcr.trust.own_runs import mark_as_dead


class Sent(NamedTuple):
    logs: list[Log]
    was_interrupted: bool = False
    outage: Fault | None = None
    """The fault of a server that was down when the run ended."""
    refusal: str | None = None
    """What to tell the user, if it met another model or a lost batch. Only `--force` goes on from there."""


def can_go_together(one: Run, other: Run) -> bool:
    """Two runs on one server would only spoil each other's cache."""
    return not (one.task_ids & other.task_ids or share_a_server(one, other)) and bool(file_recorder())


def send(reruns: Sequence[Rerun], display: DisplayType | None = None) -> list[Sent]:
    """Runs them, all at the same time. Several must pass `can_go_together`, and have the same `eval_arguments`."""
    folders = [home_of(rerun.run) for rerun in reruns]
    before = set(find_logs(folders, recursive=False))
    headers = logs_of(partial(_evaluate, reruns, display))
    # After Ctrl-C, Inspect returns no log although it has written one.
    written, _ = read_logs(sorted(set(find_logs(folders, recursive=False)) - before))
    was_interrupted = len(headers) < len(reruns) or any(header.status == "cancelled" for header in headers)
    return [_sent(rerun, written, was_interrupted) for rerun in reruns]


def logs_of(evaluate: Callable[[], list[EvalLog]]) -> list[EvalLog]:
    """What a call of Inspect's `eval` returns. There are none if it was stopped."""
    try:
        return evaluate()
    except CancelledError:  # as after SIGTERM
        return []
    except Exception as error:  # a missing key or package, a solver that can't be loaded, or a full disk
        raise MrcrError(f"Inspect could not run it: {getattr(error, 'message', error)}") from error


def _evaluate(reruns: Sequence[Rerun], display: DisplayType | None) -> list[EvalLog]:
    def folder_of(spec: EvalSpec) -> str:
        continues = (spec.metadata or {})[RESUME_KEY]["continues"]
        return next(home_of(rerun.run) for rerun in reruns if rerun.run.logs[0].task_id in continues)

    tasks = list(map(_with_its_model, reruns))
    models = [task.model for task in tasks if task.model]
    arguments: dict[str, Any] = {"log_dir": home_of(reruns[0].run), **reruns[0].eval_arguments}
    with side_by_side(folder_of, models) if len(tasks) > 1 else nullcontext():
        return eval(tasks, model=None, max_tasks=len(tasks), display=display, log_header_only=True, **arguments)


def _with_its_model(rerun: Rerun) -> Task:
    assert rerun.task
    assert rerun.model
    return task_with(rerun.task, model=rerun.model.load(), config=rerun.task.config.merge(rerun.model.config))


def _sent(rerun: Rerun, written: list[Log], was_interrupted: bool) -> Sent:
    run, live = rerun.run, rerun.watch.last_run
    own = [log for log in written if run.logs[0].task_id in log.continues]
    if unfinished := next((log for log in own if log.is_open), None):
        mark_as_dead(unfinished.eval_id)
        raise MrcrError(f"Inspect could not finish its log in {home_of(run)}. Free some space, and run this again.")
    if not live:
        return Sent(own, was_interrupted)
    refusal = next((fault.message for fault in live.faults.values() if fault.kind is LOST_BATCH), None)
    if change := live.guard.change_of_model:
        refusal = (
            f"Stopped {run.name}. {change} None of the new model's replies count. Serve the earlier model "
            "again, or start a new run. If they are the same model, or you want the two in one score, add --force."
        )
    return Sent(own, was_interrupted, live.guard.silence.fault, refusal)
