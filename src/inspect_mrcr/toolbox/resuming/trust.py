"""Someone else's log is only data. Nothing that it names is imported or sent to until the user says so."""

from pathlib import Path

from inspect_ai.log import EvalLog

from inspect_mrcr.runtime.demands import demands_of
from inspect_mrcr.runtime.own_runs import is_trusted
from inspect_mrcr.toolbox.resuming.arguments import Changes


def why_untrusted(name: str, header: EvalLog, address: str | None, folders: list[Path], changes: Changes) -> list[str]:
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
