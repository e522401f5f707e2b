"""The MRCR long-context benchmark for Inspect AI. What is exported here keeps working in later releases."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.dataset import mrcr_samples
from inspect_mrcr.metrics import score_metrics
from inspect_mrcr.outcome_scorer import mrcr_outcome, outcome_metrics
from inspect_mrcr.runtime.guard import guarded_generate
from inspect_mrcr.runtime.inspect_adapter.typed_paths import TypedPath
from inspect_mrcr.runtime.providers import reference_models  # noqa: F401 - registers the `mrcr/` models
from inspect_mrcr.scorer import mrcr_scorer
from inspect_mrcr.tasks import deepmind_mrcr_v2, mrcr, mrcr_2needle, mrcr_4needle, mrcr_8needle

if TYPE_CHECKING:
    from inspect_mrcr.commands.check import check_data
    from inspect_mrcr.commands.compare import compare_runs
    from inspect_mrcr.commands.export import export_rows, mrcr_dataset
    from inspect_mrcr.commands.generate import generate_set
    from inspect_mrcr.commands.grade import grade_replies
    from inspect_mrcr.commands.grade.reply import grade
    from inspect_mrcr.commands.plan import plan_sweep
    from inspect_mrcr.commands.prepare import prepare_data
    from inspect_mrcr.commands.report import report_rows, report_table, write_report
    from inspect_mrcr.commands.resume import resume_runs

__all__ = [
    "MrcrError",
    "TypedPath",
    "check_data",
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

# Any `inspect` command may import this package, so what only `mrcr` commands need waits until it is used.
_LAZY = {
    "check_data": "commands.check",
    "generate_set": "commands.generate",
    "plan_sweep": "commands.plan",
    "prepare_data": "commands.prepare",
    "report_table": "commands.report",
    "resume_runs": "commands.resume",
    "compare_runs": "commands.compare",
    "report_rows": "commands.report",
    "export_rows": "commands.export",
    "mrcr_dataset": "commands.export",
    "grade": "commands.grade.reply",
    "grade_replies": "commands.grade",
    "write_report": "commands.report",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
