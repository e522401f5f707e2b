"""The MRCR long-context benchmark for Inspect AI. What is exported here keeps working in later releases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.runtime.inspect_adapter.versions import changes_explained, register_refusing_tasks

if TYPE_CHECKING:
    from inspect_mrcr.dataset import mrcr_samples
    from inspect_mrcr.metrics import score_metrics
    from inspect_mrcr.outcome_scorer import mrcr_outcome, outcome_metrics
    from inspect_mrcr.runtime.inspect_adapter.typed_paths import TypedPath
    from inspect_mrcr.runtime.safeguards import guarded_generate
    from inspect_mrcr.scorer import mrcr_scorer
    from inspect_mrcr.tasks import deepmind_mrcr_v2, mrcr, mrcr_2needle, mrcr_4needle, mrcr_8needle
    from inspect_mrcr.toolbox.checking import check_data
    from inspect_mrcr.toolbox.comparing.compare import compare_runs
    from inspect_mrcr.toolbox.planning.plan import plan_sweep
    from inspect_mrcr.toolbox.preparing import prepare_data
    from inspect_mrcr.toolbox.replies.exporting import export_rows
    from inspect_mrcr.toolbox.replies.hf_dataset import mrcr_dataset
    from inspect_mrcr.toolbox.replies.importing import grade_replies
    from inspect_mrcr.toolbox.replies.table_checks import check_table
    from inspect_mrcr.toolbox.report.reports import report_rows, report_table, write_report
    from inspect_mrcr.toolbox.resuming.resume import resume_runs
    from inspect_mrcr.toolbox.reward import grade
    from inspect_mrcr.toolbox.synthesis.generate import generate_set

__all__ = [
    "MrcrError",
    "TypedPath",
    "check_data",
    "check_table",
    "compare_runs",
    "deepmind_mrcr_v2",
    "export_rows",
    "generate_set",
    "grade",
    "grade_replies",
    "guarded_generate",
    "mrcr",
    "mrcr_2needle",
    "mrcr_4needle",
    "mrcr_8needle",
    "mrcr_dataset",
    "mrcr_outcome",
    "mrcr_samples",
    "mrcr_scorer",
    "outcome_metrics",
    "plan_sweep",
    "prepare_data",
    "report_rows",
    "report_table",
    "resume_runs",
    "score_metrics",
    "write_report",
]

_TASKS = ("mrcr", "mrcr_2needle", "mrcr_4needle", "mrcr_8needle", "deepmind_mrcr_v2")
# Any `inspect` command may import this package, so what only `mrcr` commands need waits until it is used.
_MODULES = {
    **dict.fromkeys(_TASKS, "tasks"),
    "TypedPath": "runtime.inspect_adapter.typed_paths",
    "check_data": "toolbox.checking",
    "check_table": "toolbox.replies.table_checks",
    "compare_runs": "toolbox.comparing.compare",
    "export_rows": "toolbox.replies.exporting",
    "generate_set": "toolbox.synthesis.generate",
    "grade": "toolbox.reward",
    "grade_replies": "toolbox.replies.importing",
    "guarded_generate": "runtime.safeguards",
    "mrcr_dataset": "toolbox.replies.hf_dataset",
    "mrcr_outcome": "outcome_scorer",
    "mrcr_samples": "dataset",
    "mrcr_scorer": "scorer",
    "outcome_metrics": "outcome_scorer",
    "plan_sweep": "toolbox.planning.plan",
    "prepare_data": "toolbox.preparing",
    "report_rows": "toolbox.report.reports",
    "report_table": "toolbox.report.reports",
    "resume_runs": "toolbox.resuming.resume",
    "score_metrics": "metrics",
    "write_report": "toolbox.report.reports",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with changes_explained():
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# Importing these registers the `mrcr/` models, and the tasks with their parts. Logs can be read without them.
try:
    with changes_explained():
        import_module(f"{__name__}.runtime.providers.reference_models")
        import_module(f"{__name__}.tasks")
except MrcrError as problem:
    register_refusing_tasks(_TASKS, problem)
