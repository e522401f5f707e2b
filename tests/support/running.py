"""Short ways to run a task or a command, and to read what came of it."""

import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from inspect_ai import eval

from inspect_mrcr import report_rows, write_report
from inspect_mrcr.cli import main

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
BIN = Path(sys.executable).parent


def run(task, model="mrcr/oracle", log_dir="logs", **options):
    return eval(task, model=model, log_dir=log_dir, log_realtime=False, **options)[0]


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
