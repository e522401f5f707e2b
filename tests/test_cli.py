"""Exit statuses, output, and the commands that messages name."""

import ast
import os
import re
import subprocess
from inspect import signature

from inspect_ai._cli.eval import eval_command
from support.rows import make_row, write_rows
from support.running import BIN, ROOT, mrcr_command
from support.scripted_logs import write_log

from inspect_mrcr import mrcr, plan_sweep
from inspect_mrcr.cli import main
from inspect_mrcr.providers.table import _PROVIDERS
from inspect_mrcr.rules.outcomes import PROBLEMS
from inspect_mrcr.scoring import faults
from inspect_mrcr.toolbox.ledger.settings import TRANSPORT_ARGS
from inspect_mrcr.toolbox.resuming.changes import Changes


def refused_flags(command, text):
    """Those in the text that `mrcr COMMAND`, or for a new run `inspect eval`, would not take."""
    parameters = (eval_command if command == "new run" else main.commands[command]).params
    accepted = {"--help", *(flag for parameter in parameters for flag in parameter.opts)}
    refused = [flag for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*", text) if flag not in accepted]
    task_options = re.findall(r"-T (\w+)=", text)
    if command == "new run":
        return refused + [name for name in task_options if name not in signature(mrcr).parameters]
    Changes(task_args=dict.fromkeys(task_options))
    return refused + [name for name in re.findall(r"-M (\w+)=", text) if name not in TRANSPORT_ARGS]


def test_every_command_that_a_message_names_takes_its_flags():
    nodes = [node for path in (ROOT / "src").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    named = [found for text in texts for found in re.findall(r"`mrcr ([a-z]+)([^`]*(?:` with [^.]*)?)", text)]
    assert len(named) > 30
    assert [(command, text) for command, text in named if refused_flags(command, text)] == []


def test_every_cure_in_the_tables_names_flags_of_the_command_that_applies_it():
    kinds = [kind for kind in vars(faults).values() if isinstance(kind, faults.FaultKind)]
    cures = {kind.cure for kind in [*kinds, *PROBLEMS]}
    cures |= {f"`mrcr resume LOGS -M {each.timeout_arg}=`" for each in _PROVIDERS.values() if each.timeout_arg}
    for sentence in (sentence for cure in cures for sentence in cure.split(". ")):
        named = re.search(r"new run|(?<=`mrcr )[a-z]+", sentence)
        # A failed row is finished by a resume, unless its cure says otherwise.
        assert refused_flags(named[0] if named else "resume", sentence) == [], sentence


def test_an_output_that_cannot_be_written_exits_with_2_and_a_pipe_gets_utf8():
    write_log({"4k-8k": [1]}, label="ラベル†")
    command = [BIN / "mrcr", "compare", "logs", "logs", "--margin", "0.99"]
    legacy = os.environ | {"PYTHONIOENCODING": "cp1252"}
    reader, closed_pipe = os.pipe()
    os.close(reader)
    piped, broken = (subprocess.Popen(command, stdout=out, env=legacy) for out in (subprocess.PIPE, closed_pipe))
    assert "ラベル†" in piped.communicate()[0].decode()
    assert piped.returncode == 0
    assert broken.wait() == 2


def test_a_fault_is_never_taken_for_a_verdict():
    assert mrcr_command("compare", "~nouser/b.csv", "new").exit_code == 2


def test_commands_are_quoted_for_windows(monkeypatch):
    write_rows("my set/2needle.parquet", [make_row()])
    plan_sweep(data="my set")  # the libraries that look at the platform are imported before it changes
    monkeypatch.setattr("inspect_mrcr._util.console.sys", type("sys", (), {"platform": "win32"}))
    assert '-T "data=my set"' in plan_sweep(data="my set").command
