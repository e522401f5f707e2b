"""Logs with chosen scores: a real log's header and sample, rewritten through Inspect's log API."""

import functools
import itertools
import math
import tempfile
from pathlib import Path

from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelUsage

from inspect_mrcr import mrcr
from support.rows import make_row, write_rows
from support.running import run
from support.scripted_runs import BINS

_numbers = itertools.count()


@functools.cache
def _template():
    with tempfile.TemporaryDirectory() as folder:
        log = read_eval_log(run(mrcr(data=write_rows(f"{folder}/r.jsonl", [make_row(0, 8)])), log_dir=folder).location)
    log.samples[0].events, log.samples[0].messages, log.samples[0].attachments = [], [], {}
    log.results = log.reductions = None
    del log.samples[0].metadata["attempt_usage"]  # so that `model_usage` counts
    return log


def write_log(
    by_bin,
    model="lab/model",
    folder="logs",
    config=None,
    status="success",
    found=None,
    when="2026-01-01T00:00",
    first_row=0,
    **record,
):
    """`by_bin` holds each row's score, a list of them for epochs, or None for a row that never finished.

    A bin's rows are evenly spread over its lengths, from the shortest to the longest.
    """
    log, number = _template().model_copy(deep=True), next(_numbers)
    sample, log.samples, log.status = log.samples[0], [], status
    log.eval.model, log.eval.task_id, log.eval.dataset.sample_ids = model, f"task{number}", []
    log.eval.created = f"{when}:00.{number:06d}+00:00"
    log.plan.config = log.plan.config.merge(config or {})
    sizes = {bin: len(rows) for bin, rows in by_bin.items()}
    log.eval.metadata["mrcr"] |= {"dataset": "openai/mrcr", "revision": "fixed", "source_rows": sizes} | record
    for bin, rows in by_bin.items():
        top = 8192 << BINS.index(bin)
        for index, row in enumerate(rows):
            lengths = {"prompt_tokens": top // 2 + top * (index + 1) // (2 * len(rows)) - 50, "answer_tokens": 50}
            log.eval.dataset.sample_ids.append(row_id := f"8needle_{bin}_{first_row + index:03d}")
            epochs = row if isinstance(row, list) else [] if row is None else [row]
            log.eval.config.epochs = max(len(epochs), log.eval.config.epochs or 1)
            for epoch, value in enumerate(epochs, 1):
                asked = 1 + index % 8
                outcome = "context_overflow" if math.isnan(value) else "right_needle" if value > 0.9 else "wrong_needle"
                facts = {"outcome": outcome, "exact_match": value == 1, "lenient": max(value, 0.5), "prompt_cut": False}
                facts |= {"needle_visible": True, "returned_needle": asked if value > 0.9 else 1 + asked % 8} | (
                    found or {}
                )
                score = sample.scores["mrcr_scorer"].model_copy(update={"value": value, "metadata": facts})
                changes = {
                    "id": row_id,
                    "epoch": epoch,
                    "scores": sample.scores | {"mrcr_scorer": score},
                    "metadata": sample.metadata
                    | lengths
                    | {"bin": bin, "asked_needle": asked, "depth": (asked - 0.5) / 8},
                    "started_at": log.eval.created,
                    "model_usage": {
                        model: ModelUsage(
                            input_tokens=70, input_tokens_cache_read=30, output_tokens=5, reasoning_tokens=2
                        )
                    },
                    "working_time": 4.0,
                }
                log.samples.append(sample.model_copy(update=changes))
    Path(folder).mkdir(exist_ok=True, parents=True)
    write_eval_log(log, path := f"{folder}/{number}.eval")
    return path
