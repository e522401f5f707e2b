"""Lets both sides of a top-up run in one `eval`. That needs a private name of Inspect's. Without it they take turns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from inspect_ai.log import EvalSpec
from inspect_ai.model import Model

from inspect_mrcr._util.patches import replaced


def file_recorder() -> Any:
    """The class that names a log's file, or None if it has changed."""
    try:
        from inspect_ai.log._recorders.file import FileRecorder
    except ImportError:
        return None
    return FileRecorder if hasattr(FileRecorder, "_log_file_path") else None


@contextmanager
def side_by_side(folder_of: Callable[[EvalSpec], str], models: Sequence[Model]) -> Iterator[None]:
    """Gives the tasks of one `eval` each a folder of logs and a limit on connections of its own.

    Inspect has one `log_dir` for them all, and one limit for all the models whose `connection_key` is the same.
    """
    usual_path = file_recorder()._log_file_path

    def path_in_own_folder(recorder: Any, spec: EvalSpec) -> str:
        name: str = usual_path(recorder, spec).removeprefix(recorder.log_dir)
        return folder_of(spec) + name

    with ExitStack() as patches:
        patches.enter_context(replaced(file_recorder(), "_log_file_path", path_in_own_folder))
        for place, model in enumerate(models):  # two servers often have one key, and one name for their models
            own_key = partial(str, f"{model.api.connection_key()} {place}")
            patches.enter_context(replaced(model.api, "connection_key", own_key))
        yield
