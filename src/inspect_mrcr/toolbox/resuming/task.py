"""A run's task, with the solver, scorers and limits that its log names."""

import json
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from itertools import zip_longest
from pathlib import Path
from typing import Any

from inspect_ai import Epochs, Task, eval, task_with
from inspect_ai.log import EvalLog, EvalSpec
from inspect_ai.model import get_model
from inspect_ai.scorer import ScoreReducers
from inspect_ai.solver import SolverSpec
from inspect_ai.util import TokenLimit, registry_create, registry_info

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.redaction import REDACTED, clean_settings, is_secret
from inspect_mrcr.data.run_record import record_in_samples
from inspect_mrcr.log_schema import OUTCOME_SCORER, SCORER, TASK_VERSION
from inspect_mrcr.outcome_scorer import mrcr_outcome
from inspect_mrcr.scorer import mrcr_scorer
from inspect_mrcr.toolbox.ledger.samples import bare_name
from inspect_mrcr.toolbox.resuming.changes import Changes
from inspect_mrcr.toolbox.resuming.parts import Part
from inspect_mrcr.trust.demands import found_in, has_default_solver, solver_file, solvers_of

LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")
FROM_ITS_PROGRAM = "Call inspect_mrcr.resume_runs from the program that defines it."


def as_logged(task: Task, part: Part, changes: Changes) -> Task:
    """The task on the part's rows, with all that the run's command or program added to it."""
    header, spec, rows = part.first_header, part.first_header.eval, part.rows
    if (spec.sandbox and not task.sandbox) or (spec.config.approval and not task.approval):
        raise _cant_resume(part, "it was given a sandbox or an approval policy")
    if str(spec.task_version) != str(task.version) or part.base.record.task_version not in (None, TASK_VERSION):
        raise _cant_resume(part, "its task has another version now")
    if file := solver_file(spec):
        path = _file(part, file)
        in_file = SolverSpec(str(spec.solver).replace(file, str(path), 1), {}, spec.solver_args_passed or {})
        _import(path, Task(), solver=in_file)
    if solvers := [_created("solver", name, arguments) for name, arguments in solvers_of(header)]:
        task_with(task, solver=solvers[0] if len(solvers) == 1 else solvers)
    limits: dict[str, Any] = dict.fromkeys(LIMITS) | limits_of(part, changes)
    return task_with(
        task,
        dataset=task.dataset.filter(lambda sample: sample.id in rows),
        scorer=scorers_of(spec, task),
        epochs=Epochs(max(epoch for _, epoch in part.keys), _reducers(spec, task)),
        model_roles=_roles(part),
        fail_on_error=True,
        continue_on_fail=True,
        **limits,
    )


def limits_of(part: Part, changes: Changes) -> dict[str, Any]:
    """With one request a row, a limit that stopped it once would only stop it again."""
    if changes.lift_limits or has_default_solver(part.first_header):
        return {}
    config = part.last_header.eval.config
    limits = {name: value for name in LIMITS if (value := getattr(config, name)) is not None}
    if config.token_limit and config.token_limit_type:
        limits["token_limit"] = TokenLimit(tokens=config.token_limit, type=config.token_limit_type)
    return limits


def users_task(part: Part) -> Task:
    spec, folder = part.first_header.eval, Path.cwd()
    if not spec.task_registry_name:
        cure = "Run the program that made it with `eval_set`"
        raise _cant_resume(part, "its Task was not made by a function with @task", cure)
    if spec.task_file:
        path = _file(part, spec.task_file)
        _import(path, f"{path}@{spec.task_registry_name}", task_args=spec.task_args_passed)
        folder = path.parent
    with chdir(folder):
        task: Task = _created("task", spec.task_registry_name, spec.task_args_passed)
    data = {str(sample.id): (sample.metadata or {}).get("data") for sample in task.dataset}
    if any(data.get(row) != part.base.record.sha256[:12] for row in part.rows):
        raise _cant_resume(part, "its task now has other data", "Give it the earlier data again")
    if part.base.is_of_users_task:  # its samples carry the record, which has this package's version
        for sample in task.dataset:
            sample.metadata = (sample.metadata or {}) | record_in_samples(part.base.record)
    return task


def _file(part: Part, typed: str) -> Path:
    if not (path := found_in(part.likely_folders, typed)).is_file():
        raise MrcrError(f"The file {path} was not found. Run this in the folder where the run started.")
    return path


def _import(path: Path, task: Task | str, **arguments: Any) -> None:
    """Inspect imports it, so that a call of `eval` in the file fails, and doesn't start a new run."""
    if not any(getattr(module, "__file__", None) == str(path) for module in list(sys.modules.values())):
        starting_header(task, model="mrcr/oracle", **arguments)


def starting_header(task: Task | str, **arguments: Any) -> EvalLog:
    """The header that the task's log would have. Nothing is sent."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            headers = eval(task, run_samples=False, log_dir=folder, log_realtime=False, **arguments)
        except Exception as error:  # it may be the user's code
            cure = 'If its file calls `eval`, put that under `if __name__ == "__main__":`.'
            raise MrcrError(f"Inspect could not load the task: {getattr(error, 'message', error)} {cure}") from error
    if not headers or headers[0].status == "cancelled":
        raise KeyboardInterrupt
    if headers[0].error:
        raise MrcrError("Inspect could not start a log in the temporary folder. Free some space, and run this again.")
    return headers[0]


def refuse_if_changed(part: Part, header: EvalLog) -> None:
    """`header` is the one that its retry would have. The task's file may have been edited since the run."""
    for old, new in zip_longest(_calls_in(part.first_header), _calls_in(header), fillvalue="nothing"):
        if old != new:
            cure = "Undo any edit to it, or else run the program that made it with `eval_set`"
            raise _cant_resume(part, f"it had {old}, and would now have {new}", cure)


def _calls_in(header: EvalLog) -> list[str]:
    """Its steps and scorers, but for those of ours that a retry changes or adds."""
    calls = [(bare_name(step.solver), step.params_passed) for step in header.plan.steps]
    calls += [(bare_name(scorer.name), scorer.options or {}) for scorer in header.eval.scorers or []]
    ours = ("load_conversation", SCORER, OUTCOME_SCORER)
    return [f"{name} {json.dumps(clean_settings(given), sort_keys=True)}" for name, given in calls if name not in ours]


def scorers_of(spec: EvalSpec, task: Task) -> dict[str, Any]:
    """Under the names that the run's other rows have. The task's own are taken before any is made from the log."""
    own = task.scorer.values() if isinstance(task.scorer, dict) else task.scorer or []
    unused = [(bare_name(registry_info(scorer).name), scorer) for scorer in own]
    scorers = {}
    earlier: Counter[str] = Counter()
    for logged in spec.scorers or []:
        name = bare_name(logged.name)
        if found := next((each for each in unused if each[0] == name), None):
            unused.remove(found)
        whole_name = f"inspect_mrcr/{name}" if name in (SCORER, OUTCOME_SCORER) else logged.name
        score_name = logged.score_name or f"{name}{earlier[name] or ''}"  # Inspect numbers a name that repeats
        scorers[score_name] = found[1] if found else _created("scorer", whole_name, logged.options)
        earlier[name] += 1
    if not earlier[SCORER]:  # the user replaced ours
        scorers |= {SCORER: mrcr_scorer(), OUTCOME_SCORER: mrcr_outcome()}
    return scorers


def _reducers(spec: EvalSpec, task: Task) -> ScoreReducers | None:
    """A log has only a reducer's name and `k`, so the task's own are taken, unless a flag replaced them."""
    if own := task.epochs_reducer:
        header = starting_header(Task(epochs=Epochs(task.epochs or 1, own)), model="mrcr/oracle")
        if header.eval.config.epochs_reducer == spec.config.epochs_reducer:
            return own
    return spec.config.epochs_reducer


def _created(kind: Any, name: str, arguments: dict[str, Any] | None) -> Any:
    name = name.rpartition("@")[2]
    if any(mark in str(arguments) for mark in ("<lambda>", "<unknown>", REDACTED)):
        raise MrcrError(f"The {kind} {name} can't be rebuilt: an argument of it is not in the log. Use `eval_set`.")
    errors = []
    for each in (kind, "agent") if kind == "solver" else (kind,):
        try:
            return registry_create(each, name, **arguments or {})
        except Exception as error:  # it is the user's code
            errors.append(error)
    cure = f"{FROM_ITS_PROGRAM} If you have, use `eval_set`."
    raise MrcrError(f"The {kind} {name} can't be rebuilt ({errors[0]}). {cure}") from errors[0]


def _roles(part: Part) -> dict[str, Any]:
    roles = {}
    for role, logged in (part.last_header.eval.model_roles or {}).items():
        if isinstance(logged, list) or REDACTED in str(logged) or any(is_secret(*each) for each in logged.args.items()):
            raise _cant_resume(part, f"its role {role} has several models, or a key")
        roles[role] = get_model(logged.model, config=logged.config, base_url=logged.base_url, **logged.args)
    return roles


def _cant_resume(part: Part, cause: str, cure: str = "Finish it with `inspect eval-retry`") -> MrcrError:
    return MrcrError(f"{part.run.name} can't be resumed: {cause}. {cure}, and use --line for other runs.")
