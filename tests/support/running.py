"""Short ways to run a task or a command, and to read what came of it."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from zipfile import ZipFile

import pytest
from click.testing import CliRunner
from inspect_ai import Task, eval
from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample_summaries
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.solver import generate, solver

from inspect_mrcr import mrcr, mrcr_scorer, report_rows, report_table, resume_runs, write_report
from inspect_mrcr.cli import main
from inspect_mrcr.rules.conversation import Message, read_conversation
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.diagnosis import assess
from inspect_mrcr.scoring.evidence import Answer
from support.rows import messages_of, rows_in_bins, write_rows
from support.servers import BAD_LUCK, Request

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
PLENTY = {"top_up": True, "budget_tokens": "1m"}
BIN = Path(sys.executable).parent


def run(task, model="mrcr/oracle", log_dir="logs", **options):
    return eval(task, model=model, log_dir=log_dir, log_realtime=False, **options)[0]


def built_model(server, client, **settings):
    """The server's model as an object, with settings of its own."""
    how, config = server.model(client), GenerateConfig(**settings)
    return get_model(how["model"], base_url=how["model_base_url"], config=config, **how["model_args"])


def only_log(folder="logs"):
    [info] = list_eval_logs(folder)
    return read_eval_log(info)


def panel(log):
    return {name: metric.value for score in log.results.scores for name, metric in score.metrics.items()}


def scores(log):
    """The official scores, in the order of the source's rows."""
    samples = sorted(log.samples, key=lambda sample: (sample.metadata["index"], sample.epoch))
    return [sample.scores["mrcr_scorer"] for sample in samples if sample.scores]


def results(log):
    """Each row's error or outcome, in the order of the source's rows."""
    samples = sorted(log.samples, key=lambda sample: sample.metadata["index"])
    return [s.error.message if s.error else s.scores["mrcr_scorer"].metadata["outcome"] for s in samples]


def ids(task):
    return [sample.id for sample in task.dataset]


def mrcr_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    show_on_failure(arguments, result.output)
    return result


def show_on_failure(command, output):
    print("$", *command, f"\n{output}", file=sys.stderr)


def chromium_path():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    return path or pytest.skip("needs Chromium on the PATH")


def report_text(logs="logs", **options):
    """On one line, so that no test depends on where it is wrapped."""
    return " ".join(write_report(logs, **options).split())


def outcomes(logs="logs"):
    return report_rows(logs)["outcome"].tolist()


def save_table(logs, path="baseline.csv", **options):
    Path(path).write_text(write_report(logs, rows=True, **options), "utf-8")
    return path


def dollars(**options):
    return report_table("logs", **options)["dollars"].iloc[-1]


@solver
def keep_last(messages):
    async def solve(state, generate):
        state.messages = state.messages[-messages:]
        return state

    return solve


def assessed(row, reply, ending=Ending.FINISHED, reasoning="", grade="openai"):
    """The rules' verdict on a reply, with no run. A function is given the row as a server would see it."""
    text = reply(Request({"messages": messages_of(row)})) if callable(reply) else reply
    conversation = read_conversation([Message(**message) for message in messages_of(row)])
    answer, prefix = row["answer"], row["random_string_to_prepend"]
    ratio, found, lines = assess(Answer(ending, text, reasoning), answer, prefix, conversation, GRADES[grade])
    return SimpleNamespace(ratio=ratio, explanation="\n".join(lines), **dict(found))


def errors_of(log):
    return [summary.error for summary in sorted(read_eval_log_sample_summaries(log.location), key=lambda s: s.id)]


def names_in(logs="logs", column="short_name"):
    return sorted(set(report_table(logs)[column]))


def standing(logs="logs"):
    """Each line's scored rows, mean and marks."""
    lines = report_table(logs).query("figure == 'mean_all'")
    return lines[["rows_scored", "score", "partial", "unfinished"]].to_numpy().tolist()


def run_with_row_1_failing(server, log_dir="logs", task_args=None, **options):
    server.script = lambda request: BAD_LUCK if request.prefix.endswith("1") else request.answer
    task = mrcr(data=write_rows("rows.jsonl", rows_in_bins([3])), **task_args or {})
    log = run(task, **server.model() | options, log_dir=log_dir)
    server.fail_rows()
    return log


def resume_without_joining(logs, **options):
    """As if it were killed at its last step. Returns the log of its retry."""
    with patch("inspect_mrcr.toolbox.resuming.resume.keep", lambda retry, retried: None):
        resume_runs(logs, **options)
    return max(Path(logs).glob("mrcr-retry-*/*_*.eval"), key=os.path.getmtime)


def spoil_a_checksum(log):
    """Returns the name of the sample, the first by name, that now fails its checksum."""
    with ZipFile(log) as archive:
        name = min(name for name in archive.namelist() if name.startswith("samples/"))
        checksum = archive.getinfo(name).CRC.to_bytes(4, "little")
    log.write_bytes(log.read_bytes().replace(checksum, bytes(4)))
    return name


def own_task(dataset, **changes):
    parts = {"solver": generate(), "scorer": mrcr_scorer(), "config": GenerateConfig(temperature=0)}
    return Task(dataset=dataset, **parts | changes)


def seeds(usual):
    """For a property test. MRCR_TEST_SEEDS=100 tries more than there is usually time for."""
    return range(int(os.environ.get("MRCR_TEST_SEEDS", usual)))
