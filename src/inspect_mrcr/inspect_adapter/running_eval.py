"""What we assume of a running `eval`: its log's place, header and metrics, and the order of its rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from inspect_ai._control.eval_state import get_eval_state
from inspect_ai._eval.task.scheduler import SampleScheduler
from inspect_ai.log import EvalConfig, EvalResults, EvalScore, EvalSpec
from inspect_ai.log._recorders.file import FileRecorder
from inspect_ai.model import Model
from inspect_ai.scorer import Metric, Scorer
from inspect_ai.util import registry_info

from inspect_mrcr.inspect_adapter.patches import replaced, wrapped
from inspect_mrcr.inspect_adapter.versions import broken_assumption
from inspect_mrcr.log_schema import PACKAGE

Start = tuple[int, int]
"""A sample's place in the dataset, and an epoch."""
_order: ContextVar[tuple[Callable[[Start], Any], ExitStack] | None] = ContextVar("mrcr_order", default=None)
_UNSCORED_TAG = re.compile(r"\d+ unscored")


def log_location(spec: EvalSpec) -> str:
    """A URL, or a full path with forward slashes. Its header has been written by now."""
    if not (state := get_eval_state(spec.eval_id)):
        raise broken_assumption("says where a run's log is")
    location = state.log_location.removeprefix("file://")
    return location if "://" in location else Path(location).absolute().as_posix()


def start_rows_in_order(key: Callable[[Start], Any]) -> None:
    """Sets the order in which rows start. Inspect would start every first epoch before any second."""
    patch = ExitStack()
    _order.set((key, patch))
    patch.enter_context(wrapped(SampleScheduler, "run", _run_in_order, only_in=_order))


def _run_in_order(run: Callable[..., Any], scheduler: object, plan: list[Start], *args: Any, **kwargs: Any) -> Any:
    order = _order.get()
    assert order
    key, patch = order
    _order.set(None)
    patch.close()
    return run(scheduler, sorted(plan, key=key), *args, **kwargs)


@contextmanager
def side_by_side(folder_of: Callable[[EvalSpec], str], models: Sequence[Model]) -> Iterator[None]:
    """Gives the tasks of one `eval` each a folder of logs and a limit on connections of its own.

    Inspect has one `log_dir` for them all, and one limit for all the models whose `connection_key` is the same.
    """
    usual_path = FileRecorder._log_file_path

    def path_in_own_folder(recorder: FileRecorder, spec: EvalSpec) -> str:
        name = usual_path(recorder, spec).removeprefix(recorder.log_dir)
        return folder_of(spec) + name

    with ExitStack() as patches:
        patches.enter_context(replaced(FileRecorder, "_log_file_path", path_in_own_folder))
        for place, model in enumerate(models):  # two servers often have one key, and one name for their models
            own_key = partial(str, f"{model.api.connection_key()} {place}")
            patches.enter_context(replaced(model.api, "connection_key", own_key))
        yield


def list_package(spec: EvalSpec) -> None:
    """Adds our version to the log. Inspect lists only the task's package, and `mrcr.py` is in none."""
    spec.packages[PACKAGE] = version(PACKAGE)


def tag_unscored(spec: EvalSpec, unscored: int) -> None:
    """Tags the log with its number of unscored rows, which the viewer's list of logs has no column for."""
    # A retry or a resume inherits the tags of an earlier log.
    tags = [tag for tag in spec.tags or [] if not _UNSCORED_TAG.fullmatch(tag)]
    if unscored:
        tags.append(f"{unscored} unscored")
    spec.tags = tags or None


def join_tables(scorer: Scorer, unreduced_metric: Callable[[], Metric], epochs: int) -> None:
    """Keeps a scorer's metrics in one table if there is one epoch. Inspect would put this metric in a second."""
    fresh = unreduced_metric()
    if epochs == 1:
        registry_info(fresh).metadata["scores"] = "auto"
    name = registry_info(fresh).name
    declared = registry_info(scorer).metadata
    declared["metrics"] = [fresh if registry_info(metric).name == name else metric for metric in declared["metrics"]]


def join_recomputed_tables(results: EvalResults, config: EvalConfig) -> None:
    """The same for metrics that Inspect has computed anew, from the names in a log."""
    if (config.epochs or 1) > 1 or config.epochs_reducer:
        return
    by_name: dict[str, EvalScore] = {}
    for score in results.scores:
        by_name.setdefault(score.name, score).metrics |= score.metrics
        score.reducer = None
    results.scores = list(by_name.values())
    if results.headline:
        results.headline.reducer = None
