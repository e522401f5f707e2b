"""The time and peak memory of each way to write a full run's log anew. It calls no model but the oracle.

python benchmarks/joining.py DATA
"""

import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from inspect_ai import eval, eval_retry
from inspect_ai.log import merge_eval_log_shards
from measure import peak_memory_mb

from inspect_mrcr import mrcr, resume_runs
from inspect_mrcr.toolbox.resuming import resume


def run(folder: Path, data: str, rows: int) -> None:
    options = {"log_realtime": False, "log_buffer": 200, "log_header_only": True}
    eval(mrcr(4, data=data), model="mrcr/oracle", limit=rows, log_dir=str(folder), display="none", **options)


def add_rows_without_joining(folder: Path, data: str) -> None:
    with patch.object(resume, "join_logs", lambda run, locks: run):
        resume_runs(folder, task_args={"per_bin": "all"})


def join(folder: Path, data: str) -> None:
    resume_runs(folder)


def retry(folder: Path, data: str) -> None:
    eval_retry(str(min(folder.glob("*.eval"))), log_dir=str(folder), display="none")


def merge_shards(folder: Path, data: str) -> None:
    shard = folder / "merged.shards" / "0"
    shard.mkdir(parents=True)
    shutil.copy(min(folder.glob("*.eval")), shard)
    merge_eval_log_shards(str(folder / "merged.eval"), mrcr(4, data=data))


def report(name: str, step: Callable[..., None], *arguments: object) -> None:
    start = time.monotonic()
    step(*arguments)
    memory = peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF))
    print(f"| {name} | {time.monotonic() - start:.0f} s | {memory:,.0f} MB |", flush=True)


def timed(name: str, step: Callable[..., None], *arguments: object) -> None:
    """In a process of its own, for its own peak."""
    process = multiprocessing.get_context("spawn").Process(target=report, args=(name, step, *arguments))
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(f"{name} failed")


def main(data: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        timed("(Running 792 rows)", run, folder, data, 792)
        timed("(Adding 8 more)", add_rows_without_joining, folder, data)
        timed("Our join, when the run was widened and every sample's weight changes", join, folder, data)
        timed("Inspect's retry", retry, folder, data)
        timed("Our join, when samples are only copied", join, folder, data)
        timed("Inspect's `merge_eval_log_shards`", merge_shards, folder, data)


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
