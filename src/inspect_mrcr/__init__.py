"""The MRCR long-context benchmark for Inspect AI. What is exported here keeps working in later releases."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# This is the one list of exports. Each is imported only when it is used, so `grade` doesn't wait for Inspect.
if TYPE_CHECKING:
    from inspect_mrcr._util.errors import MrcrError as MrcrError
    from inspect_mrcr.dataset import mrcr_samples as mrcr_samples
    from inspect_mrcr.guard.solver import guarded_generate as guarded_generate
    from inspect_mrcr.metrics import score_metrics as score_metrics
    from inspect_mrcr.options.typed_paths import TypedPath as TypedPath
    from inspect_mrcr.outcome_scorer import mrcr_outcome as mrcr_outcome
    from inspect_mrcr.outcome_scorer import outcome_metrics as outcome_metrics
    from inspect_mrcr.scorer import mrcr_scorer as mrcr_scorer
    from inspect_mrcr.tasks import deepmind_mrcr_v2 as deepmind_mrcr_v2
    from inspect_mrcr.tasks import mrcr as mrcr
    from inspect_mrcr.tasks import mrcr_2needle as mrcr_2needle
    from inspect_mrcr.tasks import mrcr_4needle as mrcr_4needle
    from inspect_mrcr.tasks import mrcr_8needle as mrcr_8needle
    from inspect_mrcr.toolbox.checking import check_data as check_data
    from inspect_mrcr.toolbox.comparing.compare import compare_runs as compare_runs
    from inspect_mrcr.toolbox.planning.plan import plan_sweep as plan_sweep
    from inspect_mrcr.toolbox.preparing import prepare_data as prepare_data
    from inspect_mrcr.toolbox.replies.exporting import export_rows as export_rows
    from inspect_mrcr.toolbox.replies.hf_dataset import mrcr_dataset as mrcr_dataset
    from inspect_mrcr.toolbox.replies.importing import grade_replies as grade_replies
    from inspect_mrcr.toolbox.replies.table_checks import check_table as check_table
    from inspect_mrcr.toolbox.report.reports import report_rows as report_rows
    from inspect_mrcr.toolbox.report.reports import report_table as report_table
    from inspect_mrcr.toolbox.report.reports import write_report as write_report
    from inspect_mrcr.toolbox.resuming.resume import resume_runs as resume_runs
    from inspect_mrcr.toolbox.reward import grade as grade
    from inspect_mrcr.toolbox.synthesis.generate import generate_set as generate_set


def _modules_by_export() -> dict[str, str]:
    """Reads the list above, which Python itself never runs."""
    [block] = (node for node in ast.parse(Path(__file__).read_bytes()).body if isinstance(node, ast.If))
    return {line.names[0].name: str(line.module) for line in block.body if isinstance(line, ast.ImportFrom)}


_MODULES = _modules_by_export()
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
