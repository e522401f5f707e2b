"""The time and peak memory of resuming a full run in which a few rows failed, of the ways that were not taken, and of
grading a full run.

python benchmarks/resuming.py DATA
"""

import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from inspect_ai import eval, eval_retry
from inspect_ai.log import read_eval_log, read_eval_log_samples, write_eval_log
from instant_server import InstantServer
from measure import peak_memory_mb

from inspect_mrcr import mrcr, resume_runs


def run(folder: Path, data: str, url: str, score: bool = True) -> None:
    options = {"log_realtime": False, "log_buffer": 200, "log_header_only": True, "max_connections": 10}
    model = {"model": "openai-api/bench/instant", "model_base_url": url}
    eval(mrcr(4, data=data), log_dir=str(folder), score=score, **model, **options)


def resume(folder: Path) -> None:
    [resumed] = resume_runs(folder)
    print(f"It sent {resumed.requests} rows, and {resumed.lacking} have no result.", file=sys.stderr)


def retry(log: Path) -> None:
    eval_retry(str(log), log_dir=str(log.parent / "retried"))


def rewrite(log: Path) -> None:
    """The least that it takes to leave a sample out of a log, or to invalidate one, by Inspect's public interface."""
    header = read_eval_log(log, header_only=True)
    write_eval_log(header.model_copy(update={"samples": read_eval_log_samples(log)}), log.with_name("copy.eval"))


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
    os.environ.update(BENCH_API_KEY="none", INSPECT_DISPLAY="none")
    server = InstantServer(refuses=lambda body: len(body) % 89 == 0)
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch, "logs"), Path(scratch, "resumed.eval")
        timed("(The run)", run, folder, data, server.url)
        server.refuses = lambda body: False
        timed("`mrcr resume`", resume, folder)
        shutil.copy(min(folder.glob("*.eval")), log)
        timed("`inspect eval-retry`, with nothing to send", retry, log)
        timed("Inspect's writer, given the samples one at a time", rewrite, log)
        timed("(A run with `--no-score`)", run, Path(scratch, "ungraded"), data, server.url, False)
        timed("`mrcr resume`, with all 800 replies to grade", resume, Path(scratch, "ungraded"))


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).absolute()))
