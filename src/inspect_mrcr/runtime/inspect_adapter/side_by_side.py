"""Two runs in one `eval`, each with its own folder of logs and its own server.

Inspect has one `log_dir` for all the tasks of a call. It is assumed that a log's path comes from its recorder's
`_log_file_path`, and that the limit on connections is shared by the models whose `connection_key` is the same.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from inspect_ai.log import EvalSpec
from inspect_ai.log._recorders.file import FileRecorder
from inspect_ai.model import Model

from inspect_mrcr.runtime.inspect_adapter.patches import replaced


@contextmanager
def side_by_side(folder_of: Callable[[EvalSpec], str], models: Sequence[Model]) -> Iterator[None]:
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
