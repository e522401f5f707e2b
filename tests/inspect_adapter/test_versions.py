"""A later Inspect may move what we import. The user is told so, and can still read their logs."""

import ast
from pathlib import Path

import pytest
from support.imports import files_reached_from
from support.processes import python
from support.running import ROOT, STORED

LOG = STORED / "run.eval"
# Inspect's own modules have what they need by then, so only we miss these.
REMOVAL = """
import sys
import inspect_ai, inspect_ai.log, inspect_ai.model, inspect_ai.util
from inspect_ai._cli.main import main as inspect_main
del inspect_ai.util.EarlyStopping, inspect_ai.log.RecoveryNotAvailable
program = sys.argv.pop(1)
if program == "inspect":
    inspect_main()
else:
    del inspect_ai.model.get_model_info
    from inspect_mrcr.cli import main
    main()
"""


@pytest.mark.parametrize(
    "command",
    [
        ("inspect", "eval", "inspect_mrcr/mrcr_4needle", "-T", "data=demo", "--model", "mrcr/oracle"),
        ("inspect", "eval", "mrcr.py", "-T", "data=demo", "--model", "mrcr/oracle"),
        ("mrcr", "compare", LOG, LOG),
    ],
)
def test_a_run_is_refused_in_a_sentence_with_the_tested_version(command):
    Path("mrcr.py").write_bytes((ROOT / "mrcr.py").read_bytes())
    status, output = python(REMOVAL, *command)
    assert status != 0
    assert "inspect-ai==0.3.299" in output
    assert len(output.strip().splitlines()) == 1


def test_logs_can_still_be_read():
    status, output = python(REMOVAL, "mrcr", "report", LOG)
    assert status == 0
    assert "95% interval" in output


def test_a_report_needs_no_more_of_inspect_than_its_logs():
    files = files_reached_from("toolbox/report/reports.py") | files_reached_from("toolbox/report/page.py")
    imports = [node for path in files for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ImportFrom)]
    needed = {alias.name for node in imports if node.module.startswith("inspect_ai") for alias in node.names}
    readers = {name for name in needed if name.startswith("read_eval_log")}
    assert needed - readers == {"EvalLog", "EvalSampleSummary", "ModelUsage", "list_eval_logs"}
