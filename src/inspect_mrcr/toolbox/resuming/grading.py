"""Gives our grade to the replies that lack it. No other score changes, since the user may have edited it."""

from collections.abc import Collection

from inspect_ai import Task, score
from inspect_ai.log import EvalLog, EvalSample, read_eval_log, recompute_metrics, write_eval_log

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import replacing_anywhere, writing_errors
from inspect_mrcr._util.log_archive import refuse_if_corrupt
from inspect_mrcr.log_schema import SCORER
from inspect_mrcr.rules.bins import Key
from inspect_mrcr.toolbox.ledger.samples import score_names, users_scorers
from inspect_mrcr.toolbox.resuming.task import FROM_ITS_PROGRAM, scorers_of


def grade_replies(location: str, keys: set[Key]) -> None:
    notify(f"Grading the replies in {location}.")
    if location.endswith(".eval"):
        refuse_if_corrupt(location)
    log = read_eval_log(location)
    others = users_scorers(log)
    if others and not any(sample.scores for sample in log.samples or []):
        cure = "Apply each with `inspect score LOG --overwrite --scorer NAME`, and run this again."
        raise MrcrError(f"That log was never scored, and has scorers of your own: {', '.join(others)}. {cure}")
    try:
        _grade(log, keys)
    except LookupError as error:
        raise MrcrError(f"That log's metric or reducer can't be rebuilt ({error}). {FROM_ITS_PROGRAM}") from error
    with writing_errors(location), replacing_anywhere(location) as scratch:
        write_eval_log(log, scratch, format="json" if location.endswith(".json") else "eval")


def _grade(log: EvalLog, keys: set[Key]) -> None:
    """Inspect is shown only our scorers and no role, since it would rebuild the user's metrics and start models."""
    theirs = [each for each in log.eval.scorers or [] if each.name in users_scorers(log)]
    ours = [each for each in log.eval.scorers or [] if each not in theirs]
    spec = log.eval.model_copy(update={"scorers": ours, "metrics": None, "model_roles": None})
    scorers = scorers_of(spec, Task())

    ungraded = [sample for sample in log.samples or [] if (str(sample.id), sample.epoch) in keys]
    for sample in ungraded:
        sample.scores = {name: each for name, each in (sample.scores or {}).items() if name not in scorers}
    unscored = EvalLog(eval=spec.model_copy(update={"scorers": None}), samples=ungraded)
    applied = score(unscored, scorers, action="append", model="mrcr/oracle", copy=False).eval.scorers or []
    if not score_names(log, SCORER):  # the user replaced ours
        spec.scorers, log.eval.scorers = applied, theirs + applied

    view = EvalLog(eval=spec, samples=[_with_scores(sample, scorers) for sample in log.samples or []])
    recompute_metrics(view)
    assert view.results
    log.results = log.results or view.results
    log.results.scores = [each for each in log.results.scores if each.scorer not in scorers] + view.results.scores
    log.results.headline = log.results.headline or view.results.headline
    log.reductions = [each for each in log.reductions or [] if each.scorer not in scorers] + (view.reductions or [])


def _with_scores(sample: EvalSample, names: Collection[str]) -> EvalSample:
    scores = {name: each for name, each in (sample.scores or {}).items() if name in names}
    return sample.model_copy(update={"scores": scores})
