"""A run's data, found again and checked against what its logs recorded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai.log import EvalLog, EvalSpec, read_eval_log

from inspect_mrcr._util.console import printable
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.data.loading import SelectedRows, rows_for
from inspect_mrcr.earlier_releases import folders_in
from inspect_mrcr.log_schema import TASK_VERSION
from inspect_mrcr.options.values import as_typed
from inspect_mrcr.rules.bins import Bin
from inspect_mrcr.rules.protocols import PROTOCOLS
from inspect_mrcr.toolbox.ledger.records import Log
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.toolbox.ledger.serving import whole_address
from inspect_mrcr.toolbox.resuming.arguments import Changes
from inspect_mrcr.trust.demands import demands_of
from inspect_mrcr.trust.own_runs import is_trusted, own_run


@dataclass(frozen=True)
class RunSource:
    """A run's latest header, the task options that load its data, and the rows from which `sample_id` picks."""

    header: EvalLog
    options: dict[str, Any]
    rows: SelectedRows
    address: str | None
    folders: list[Path]
    """What a relative path in the log may be relative to."""
    untrusted: list[str]
    """What the log asks for that needs `--trust`. Only a dry run gets this far with any."""


def load_source(run: Run, changes: Changes, new_bins: set[Bin] | None) -> RunSource:
    """Loads all the rows of the run's bins and of `new_bins`, or of every bin if that is None."""
    header = latest_header(run.logs[-1])
    _refuse_foreign(header, run.name)
    address, folders = whole_address(run), likely_folders_of(run, header.eval)
    untrusted = _why_untrusted(run.name, header, address, folders, changes)
    if untrusted and not changes.is_dry_run:
        raise MrcrError("\n".join(map(printable, untrusted)))
    options = _source_options(run, header.eval, changes, new_bins)
    return RunSource(header, options, _load(run, options), address, folders, untrusted)


def latest_header(log: Log) -> EvalLog:
    """With the arguments that the log's run was last sent with, and how that ended."""
    header = read_eval_log(log.location, header_only=True)
    if log.joined:
        header.status = log.joined.last_status
        header.eval.task_args, header.eval.model_args = log.joined.task_args, log.joined.model_args
        header.eval.config = header.eval.config.model_copy(update=log.joined.limits)
    return header


def _refuse_foreign(header: EvalLog, name: str) -> None:
    spec = header.eval
    is_ours = (spec.task_registry_name or spec.task).startswith("inspect_mrcr/") or spec.task == "mrcr"
    if not is_ours or not header.plan.steps or not header.plan.steps[0].solver.endswith("load_conversation"):
        cause = f"its task, {spec.task} of {spec.task_file or 'a program'}, is not one of this package's"
    elif spec.sandbox or spec.config.approval:
        cause = "it ran with a sandbox or an approval policy"
    elif str(spec.task_version) != str(TASK_VERSION):
        cause = f"it is of task version {spec.task_version}"
    else:
        return
    raise MrcrError(
        f"{name} can't be resumed: {cause}. Finish it with `inspect eval-retry`, and use --line for others."
    )


def likely_folders_of(run: Run, spec: EvalSpec) -> list[Path]:
    """What a relative path in the log may be relative to. Only the user's own runs are known, and logs are moved."""
    task_ids = [run.logs[0].task_id, *sorted(run.task_ids)]
    known = [folder for task_id in task_ids for folder in own_run(task_id).folders]
    known += folders_in(spec.metadata)
    location = run.logs[0].location
    above_log = [] if "://" in location else Path(location).parents
    return list(dict.fromkeys([*map(Path, known), Path.cwd(), *above_log]))


def with_data_as_typed(task_args: dict[str, Any], earlier: Log, folders: list[Path]) -> dict[str, Any]:
    """A resume gives its task the data's full path. The run's log gets what the user typed, unless it has moved."""
    path = Path(str(task_args.get("data")))
    typed = str(earlier.joined.task_args.get("data")) if earlier.joined else earlier.typed_data
    if _found_in(folders, Path(typed).expanduser()) == path:
        return task_args | {"data": typed}
    if path.is_relative_to(Path.cwd()):
        return task_args | {"data": path.relative_to(Path.cwd()).as_posix()}
    return task_args


def _found_in(folders: list[Path], data: Path) -> Path | None:
    return next((folder / data for folder in folders if (folder / data).exists()), None)


def logged_data(run: Run, spec: EvalSpec) -> str | None:
    """The task's `data` option, with a relative path found again."""
    typed = spec.task_args.get("data")
    return None if typed is None else _found(as_typed(typed), likely_folders_of(run, spec))


def _found(data: str, folders: list[Path]) -> str:
    return data if data.lower() == "demo" else str(_found_in(folders, Path(data).expanduser()) or data)


def _source_options(run: Run, spec: EvalSpec, changes: Changes, new_bins: set[Bin] | None) -> dict[str, Any]:
    record, data = run.logs[-1].record, changes.task_args.get("data")
    if data is None:
        data = logged_data(run, spec)
    elif isinstance(data, str | Path):
        data = _found(str(data), [Path.cwd()])

    options: dict[str, Any] = {"needles": record.needles, "data": data, "bins": "all"}
    if new_bins is not None:
        options["bins"] = [bin.label for bin in sorted(new_bins | {result.bin for result in run.results.values()})]
    if "protocol" not in PROTOCOLS[record.protocol].refuses:
        options |= {"protocol": record.protocol, "revision": spec.task_args.get("revision"), "max_words": "none"}
    return options


def _load(run: Run, options: dict[str, Any]) -> SelectedRows:
    cure = "Say where that data is now with -T data=."
    try:
        rows = rows_for(PROTOCOLS[run.logs[-1].record.protocol].task, **options)
    except MrcrError as error:
        raise MrcrError(f"The data of {run.name} could not be loaded. {error.message} {cure}") from error
    found = rows.store.provenance
    for record in (log.record for log in run.logs):
        # DeepMind's set is a file for each band, and a run's logs may each have had other bands.
        same_files = all(found.files.get(name, sha256) == sha256 for name, sha256 in record.files.items())
        is_same_set = same_files and (found.dataset, found.revision) == (record.dataset, record.revision)
        if not (is_same_set or found.sha256 == record.sha256):
            raise MrcrError(f"{options['data']} is not the data that {run.name} ran on: its content differs. {cure}")
    if absent := run.asked_rows - {entry.id for entry in rows.entries}:
        raise MrcrError(f"{options['data']} lacks rows of {run.name}, such as {min(absent)}. {cure}")
    return rows


def _why_untrusted(name: str, header: EvalLog, address: str | None, folders: list[Path], changes: Changes) -> list[str]:
    """The lines that say what the log wants and how to allow it. There are none if it may be run."""
    if changes.trust:
        return []
    typed = {f"-M {argument}" for argument in changes.model_args}
    if changes.model_base_url:
        typed.add("--model-base-url")
    demands = [demand for demand in demands_of(header, address, folders) if demand.given_by not in typed]
    demands = [demand for demand in demands if not demand.is_in_environment]
    wanted = dict.fromkeys(demand.words for demand in demands if not any(map(is_trusted, demand.keys)))
    if not wanted:
        return []
    return [
        f"The log of {name} asks for something that you have not run before. It would:",
        *(f"  {words}" for words in wanted),
        "If it is your log, or you trust whoever wrote it, add --trust.",
    ]
