"""Gives our grade to the replies that lack it. No other score changes, since the user may have edited it."""

import tempfile
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.from_thread import start_blocking_portal
from inspect_ai import Task, score_async
from inspect_ai.log import (
    EvalLog,
    EvalResults,
    EvalSample,
    EvalSpec,
    read_eval_log,
    read_eval_log_sample_async,
    recompute_metrics,
    write_eval_log_async,
)
from inspect_ai.util import DisplayType, display_type

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import stamp_of, writing_errors
from inspect_mrcr._util.log_archive import (
    BULKY_FIELDS,
    SampleCopy,
    as_archive,
    copy_samples,
    read_summaries,
    refuse_if_corrupt,
)
from inspect_mrcr.log_schema import SCORER
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.ledger.samples import score_names, users_scorers
from inspect_mrcr.toolbox.resuming.one_log import NOTHING_LOST, refuse_if_edited, replace_log
from inspect_mrcr.toolbox.resuming.task import FROM_ITS_PROGRAM, scorers_of


def add_grades(location: str, keys: set[Key]) -> None:
    stamps = {location: stamp_of(location)}
    notify(f"Grading the replies in {location}.")
    with writing_errors(tempfile.gettempdir(), NOTHING_LOST), tempfile.TemporaryDirectory() as folder:
        source, graded = as_archive(location, folder), Path(folder, "graded.eval")
        refuse_if_corrupt(source)
        log = read_eval_log(source, exclude_fields=BULKY_FIELDS)
        if (others := users_scorers(log)) and not any(sample.scores for sample in log.samples or []):
            cure = "Apply each with `inspect score LOG --overwrite --scorer NAME`, and run this again."
            raise MrcrError(f"That log was never scored, and has scorers of your own: {', '.join(others)}. {cure}")
        try:
            with start_blocking_portal() as portal:  # a notebook's own thread already has an event loop
                files = portal.call(_grade, log, keys, folder, display_type())
        except LookupError as error:
            raise MrcrError(f"That log's metric or reducer can't be rebuilt ({error}). {FROM_ITS_PROGRAM}") from error
        kept = [each for each in read_summaries(source) if (str(each["id"]), each["epoch"]) not in keys]
        copies = [SampleCopy(source, summary, {}) for summary in kept]
        copies += [SampleCopy(file, read_summaries(file)[0], {}) for file in files]
        copy_samples(copies, graded, log.reductions)
        refuse_if_edited(stamps)
        replace_log(location, str(graded), log, hides_address=False)


async def _grade(log: EvalLog, keys: set[Key], folder: str, display: DisplayType) -> list[str]:
    """Brings the log's scores and results up to date. Each graded sample is written whole, to a log of its own."""
    theirs = [each for each in log.eval.scorers or [] if each.name in users_scorers(log)]
    # The log is not trusted yet, so no option or role is made from it. The task's metrics may be the user's code.
    ours = [each.model_copy(update={"options": {}}) for each in log.eval.scorers or [] if each not in theirs]
    spec = log.eval.model_copy(update={"scorers": ours, "metrics": None, "model_roles": None})
    scorers = scorers_of(spec, Task())
    ungraded = [sample for sample in log.samples or [] if (str(sample.id), sample.epoch) in keys]
    files = [f"{folder}/{place}.eval" for place in range(len(ungraded))]
    one_at_a_time = anyio.Lock()  # a full run's conversations would take 10 GB

    @asynccontextmanager
    async def whole_sample(place: int) -> AsyncIterator[EvalSample]:
        async with one_at_a_time:
            sample = ungraded[place]
            whole = await read_eval_log_sample_async(log.location, sample.id, sample.epoch)
            whole.scores = {name: each for name, each in (whole.scores or {}).items() if name not in scorers}
            yield whole
            sample.scores, sample.metadata = whole.scores, whole.metadata
            await write_eval_log_async(EvalLog(eval=spec, samples=[whole], status="success"), files[place])

    blank = EvalLog(eval=spec.model_copy(update={"scorers": None}), results=EvalResults(total_samples=len(ungraded)))
    scored = await score_async(blank, scorers, model="mrcr/oracle", samples=whole_sample, display=display)
    if not score_names(log, SCORER):  # the user replaced ours
        spec.scorers, log.eval.scorers = scored.eval.scorers, theirs + (scored.eval.scorers or [])
    _recompute_results(log, spec, scorers)
    return files


def _recompute_results(log: EvalLog, spec: EvalSpec, names: Collection[str]) -> None:
    """Only those of the scorers in `spec`, whose scores have these names."""
    ours = EvalLog(eval=spec, samples=[_with_scores(sample, names) for sample in log.samples or []])
    recompute_metrics(ours)
    assert ours.results
    log.results = log.results or ours.results
    log.results.scores = [each for each in log.results.scores if each.scorer not in names] + ours.results.scores
    log.results.headline = log.results.headline or ours.results.headline
    log.reductions = [each for each in log.reductions or [] if each.scorer not in names] + (ours.reductions or [])


def _with_scores(sample: EvalSample, names: Collection[str]) -> EvalSample:
    scores = {name: each for name, each in (sample.scores or {}).items() if name in names}
    return sample.model_copy(update={"scores": scores})
