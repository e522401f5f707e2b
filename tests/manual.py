"""Runs the examples on a page of the manual. `python tests/manual.py` writes what they print into the pages.

A `bash` or `python` block is run, unless it names a file to be saved as.
A `console` block is run too, and holds what its commands print. An `sh` block needs a real server or dataset, and is
not run. A loopback stand-in takes the place of OpenAI's API, and the prices are those of price_table.py.
"""

import os
import re
import shlex
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner
from inspect_ai._cli.main import inspect
from support import price_table
from support.rows import prose
from support.running import ROOT
from support.servers import ModelServer

from inspect_mrcr.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(bash|console|python[^\n]*)\n(.*?)^```$")
ENVIRONMENT = {
    "OPENAI_API_KEY": "none",
    "COLUMNS": "100",
    "INSPECT_DISPLAY": "log",
    "INSPECT_EVAL_NO_LOG_REALTIME": "1",
}
ELISION = "…"
# A run and a price are dated, and a price names the version of its table.
VARYING = re.compile(r"genai-prices[\s\d.]+,|\d{4}-\d\d-\d\d(\s+to\s+\d{4}-\d\d-\d\d)?")


def with_fresh_output(page):
    """The page's text, after its examples have been run in the working folder."""
    _write_user_files()
    with ModelServer() as server, patch.dict(os.environ, ENVIRONMENT):
        server.script = _answer
        return BLOCK.sub(
            lambda block: f"```{block[1]}\n{_run_block(*block.groups(), server)}```", page.read_text("utf-8")
        )


def _answer(request):
    """A flat context is one message, to which the stand-in has only a wrong answer."""
    return request.answer if len(request.messages) > 1 else "No."


def _write_user_files():
    shutil.copytree(ROOT / "examples", "examples")
    files = {f"contracts/{number}.txt": prose(number, 3000) for number in range(8)}
    for clause in ("termination clause", "liability clause"):
        files |= {f"clauses/{clause}/{number}.txt": prose(f"{clause} {number}") for number in range(8)}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def _run_block(kind, text, server):
    if kind.startswith("python "):
        Path(kind.split()[1]).write_text(text, "utf-8")
    elif kind == "python":
        with patch.dict(os.environ, OPENAI_BASE_URL=f"{server.url}/v1"):
            exec(text, {})
    elif kind == "bash":
        for command in text.replace("\\\n", "").splitlines():
            _run_command(command)
    else:
        return "".join(map(_run_shown, re.split(r"(?m)^(?=\$ )", text)[1:]))
    return text


def _run_shown(shown):
    """If the page ends the output with an elision, it keeps as many lines as it has."""
    command, output = re.match(r"(?s)(\$ .*?(?<!\\)\n)(.*)", shown).groups()
    printed = _run_command(command[2:].replace("\\\n", ""))
    if output.endswith(f"{ELISION}\n"):
        printed = "".join(printed.splitlines(keepends=True)[: output.count("\n") - 1]) + f"{ELISION}\n"
    return command + printed


def _run_command(command):
    program, *words = shlex.split(command, comments=True)
    *words, _, target = words if ">" in words else [*words, None, None]
    words = [str(ROOT / word) if word == "mrcr.py" else word for word in words]
    words = [found for word in words for found in (sorted(map(str, Path().glob(word))) if "*" in word else [word])]
    result = CliRunner().invoke({"mrcr": main, "inspect": inspect}[program], words, catch_exceptions=False)
    # These two give an answer with their status.
    assert result.exit_code in ((0, 1, 3) if words[0] in ("compare", "resume") else (0,)), f"{command}\n{result.output}"
    if target:
        Path(target).write_text(result.stdout, "utf-8")
    return "" if program == "inspect" else result.stdout


if __name__ == "__main__":
    price_table.use(price_table.table())
    for each in PAGES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.dict(os.environ, PWD=folder):
            each.write_text(with_fresh_output(each), "utf-8")
            if each.name == "README.md":
                _run_command("mrcr report logs --figures charts")
                shutil.copyfile(next(Path("charts").glob("*score-by-length.svg")), ROOT / "docs/reference-models.svg")
