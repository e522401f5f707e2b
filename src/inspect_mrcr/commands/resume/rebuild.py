"""The task that runs what a line lacks, on the line's own data."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inspect_ai import Task
from inspect_ai.log import EvalLog, EvalSpec, read_eval_log

import inspect_mrcr.tasks as tasks
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.commands.resume.arguments import SENDING, WIDENING, Changes, model_arguments, solver_arguments
from inspect_mrcr.log_schema import FOLDERS_KEY, RECORD_KEY, RESUME_FORMAT, RESUME_KEY, ResumeRecord, RunRecord, by_row
from inspect_mrcr.options import as_typed, parse_options
from inspect_mrcr.report.lines import Line
from inspect_mrcr.report.log_files import folder_of
from inspect_mrcr.rules.bins import Bin, bin_of_id
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.store.loading import SelectedRows, load_rows


@dataclass(frozen=True)
class Rerun:
    line: Line
    missing: set[tuple[str, int]] = field(default_factory=set)
    task: Task | None = None
    eval_arguments: dict[str, Any] = field(default_factory=dict)
    prompt_tokens: int = 0
    answer_tokens: int = 0
    facts: list[str] = field(default_factory=list)
    """What it would load, and where it would send."""


def rebuild(line: Line, done: set[tuple[str, int]], changes: Changes) -> Rerun:
    widening = {name: value for name, value in changes.task_args.items() if name in WIDENING}
    epochs = max(changes.epochs or 1, *(epoch for _, epoch in line.wanted))
    wanted = line.wanted | _every_epoch({row for row, _ in line.wanted}, changes.epochs or 0)
    if not (widening or wanted - done):
        return Rerun(line)

    latest = line.logs[-1]
    header = read_eval_log(latest.location, header_only=True)
    _refuse_foreign(header, line.name)
    folders = _likely_folders(line, header.eval)
    source = _source_options(line, header.eval, folders, changes.task_args.get("data"))
    task_name = PROTOCOLS[latest.record.protocol].task
    selection = _widened_selection(line, task_name, widening)
    # All rows of the line's bins, from which `sample_id` picks: its logs may each have had another selection.
    everything = source | {"bins": selection["bins"] or "all"}
    if "protocol" in source:
        everything["max_words"] = "none"
    rows = _load(line, task_name, everything)
    too_long = []
    if widening:
        widened = load_rows(parse_options(task_name, **everything | _as_options(selection, source)))
        wanted |= _every_epoch({entry.id for entry in widened.entries}, epochs)
        too_long = [entry.id for entry in widened.too_long]
    if not (missing := wanted - done):
        return Rerun(line)

    task = getattr(tasks, task_name)(**everything, **_shaping_options(latest.record, header.eval, changes))
    # The data's names stay the line's, since a moved copy may have been recognised by its hash alone.
    record = task.metadata[RECORD_KEY] | latest.record.model_dump(include={"dataset", "revision", "commit"})
    continues = sorted({log.task_id for log in line.logs})
    task.metadata |= {
        RECORD_KEY: RunRecord(**record | {"selection": selection, "too_long": too_long}).logged(),
        RESUME_KEY: ResumeRecord(format=RESUME_FORMAT, continues=continues, epochs=by_row(missing)).logged(),
        FOLDERS_KEY: [str(folder) for folder in folders],
    }

    facts = [f"Data: {source.get('data') or latest.record.dataset}"]
    arguments = model_arguments(header, changes, facts) | solver_arguments(header, folders, changes, facts)
    arguments |= _run_arguments(line, header.eval, missing, arguments)
    entries = {entry.id: entry for entry in rows.entries}
    prompt_tokens = sum(entries[row].prompt_tokens for row, _ in missing)
    answer_tokens = sum(entries[row].answer_tokens for row, _ in missing)
    return Rerun(line, missing, task, arguments, prompt_tokens, answer_tokens, facts)


def _shaping_options(record: RunRecord, spec: EvalSpec, changes: Changes) -> dict[str, Any]:
    """The task's options that don't choose rows."""
    options = {"label": record.label, "slim_log": spec.task_args.get("slim_log", False)}
    options |= {name: value for name, value in (spec.task_args | changes.task_args).items() if name in SENDING}
    if record.merge_user_turns:
        options["merge_user_turns"] = True
    return options


def _run_arguments(line: Line, spec: EvalSpec, missing: set[tuple[str, int]], others: dict[str, Any]) -> dict[str, Any]:
    rows, epochs = list(by_row(missing)), max(epoch for _, epoch in missing)
    arguments: dict[str, Any] = {
        "sample_id": rows,
        "epochs": epochs,
        "log_dir": folder_of(line.logs[0].location),
        "log_model_api": spec.config.log_model_api,
        "tags": spec.tags,
    }
    if len(missing) > len(rows) and not (others.get("batch") or others.get("time_limit")):
        arguments["max_samples"] = len(rows) * epochs  # so that a row's epochs run together
    return arguments


def _every_epoch(rows: set[str], epochs: int) -> set[tuple[str, int]]:
    return {(row, epoch) for row in rows for epoch in range(1, epochs + 1)}


def _refuse_foreign(header: EvalLog, name: str) -> None:
    spec = header.eval
    is_ours = (spec.task_registry_name or spec.task).startswith("inspect_mrcr/") or spec.task == "mrcr"
    if not is_ours or not header.plan.steps or not header.plan.steps[0].solver.endswith("load_conversation"):
        cause = f"its task, {spec.task} of {spec.task_file or 'a program'}, is not one of this package's"
    elif spec.sandbox or spec.config.approval:
        cause = "it ran with a sandbox or an approval policy"
    elif str(spec.task_version) != str(tasks.TASK_VERSION):
        cause = f"it is of task version {spec.task_version}"
    else:
        return
    raise MrcrError(
        f"{name} can't be rebuilt: {cause}. Finish it with `inspect eval-retry`, and use --line for others."
    )


def _likely_folders(line: Line, spec: EvalSpec) -> list[Path]:
    """What a relative path in the log may be relative to. Early logs don't say, and logs are often moved."""
    location = line.logs[0].location
    above_log = [] if "://" in location else Path(location).parents
    return list(dict.fromkeys([*map(Path, (spec.metadata or {}).get(FOLDERS_KEY, [])), Path.cwd(), *above_log]))


def _source_options(line: Line, spec: EvalSpec, folders: list[Path], moved_to: object) -> dict[str, Any]:
    record, data = line.logs[-1].record, spec.task_args.get("data")
    options: dict[str, Any] = {"needles": record.needles, "data": data}
    if isinstance(moved_to, str | Path) and Path(moved_to).expanduser().exists():
        options["data"] = str(Path(moved_to).expanduser().absolute())
    elif moved_to is not None:
        options["data"] = moved_to
    elif data is not None and (typed := as_typed(data)).lower() != "demo":
        found = (folder / Path(typed).expanduser() for folder in folders)
        options["data"] = next((str(path) for path in found if path.exists()), typed)
    if "protocol" not in PROTOCOLS[record.protocol].refuses:
        options |= {"protocol": record.protocol, "revision": spec.task_args.get("revision")}
    return options


def _widened_selection(line: Line, task_name: str, widening: dict[str, Any]) -> dict[str, Any]:
    """The latest log's selection, over the bins of all of them, with what was asked for laid over it."""
    selections = [log.record.selection for log in line.logs]
    latest = selections[-1]
    typed = {name: "all" if value is None else value for name, value in widening.items()}
    # A list of counts is for the bins that were given, or else for the line's.
    if "," in (counts := as_typed(typed.get("per_bin"))) and ":" not in counts:
        typed.setdefault("bins", latest["bins"] or "all")
    asked = parse_options(task_name, **typed).selection.as_json()
    changed = {name: asked[name] for name in typed}
    if isinstance(asked["per_bin"], dict):
        changed["bins"] = asked["bins"]
    spans = [selection["bins"] for selection in (*selections, changed) if "bins" in selection]
    bins = None if None in spans else sorted({label for labels in spans for label in labels}, key=Bin.named)
    widened = latest | changed | {"bins": bins}
    if isinstance(widened["per_bin"], dict):  # a bin that it doesn't name keeps the rows that it has
        had = Counter(bin_of_id(row).label for row in {row for row, _ in line.wanted})
        widened["per_bin"] = dict(had | Counter(widened["per_bin"]))
    return widened


def _as_options(selection: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    options = {name: "all" if value is None else value for name, value in selection.items()}
    if "protocol" not in source:
        del options["max_words"]
    return options


def _load(line: Line, task_name: str, options: dict[str, Any]) -> SelectedRows:
    cure = "Say where that data is now with -T data=."
    try:
        rows = load_rows(parse_options(task_name, **options))
    except MrcrError as error:
        raise MrcrError(f"The data of {line.name} could not be loaded. {error.message} {cure}") from error
    found = rows.store.provenance
    for record in (log.record for log in line.logs):
        # DeepMind's set is a file for each band, and a line's logs may each have had other bands.
        same_files = all(found.files.get(name, sha256) == sha256 for name, sha256 in record.files.items())
        is_same_set = same_files and (found.dataset, found.revision) == (record.dataset, record.revision)
        if not (is_same_set or found.sha256 == record.sha256):
            raise MrcrError(f"{options['data']} is not the data that {line.name} ran on: its content differs. {cure}")
    if absent := {row for row, _ in line.wanted} - {entry.id for entry in rows.entries}:
        raise MrcrError(f"{options['data']} lacks rows of {line.name}, such as {min(absent)}. {cure}")
    return rows
