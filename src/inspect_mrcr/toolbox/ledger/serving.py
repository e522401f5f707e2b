"""What the logs show of the model behind an address: who answered a run, and whether another has taken its place."""

from inspect_ai.log import read_eval_log_sample

from inspect_mrcr._util.log_archive import BULKY_FIELDS
from inspect_mrcr._util.redaction import clean_address
from inspect_mrcr.providers.addresses import addresses_in_environment, same_for_one_server
from inspect_mrcr.providers.prices import provider_at
from inspect_mrcr.providers.table import (
    ServerKind,
    is_deployment,
    name_at_provider,
    provider_facts,
    provider_of,
    usual_address,
)
from inspect_mrcr.rules.answerers import Answerer, are_the_same, as_name
from inspect_mrcr.toolbox.ledger.records import Result, Status
from inspect_mrcr.toolbox.ledger.runs import Run
from inspect_mrcr.trust.own_runs import own_run


def known_answerers(run: Run) -> list[Answerer]:
    """The models that answered the run. If a log didn't record that, its shortest sample is opened."""
    unrecorded = [result for result in run.results.values() if result.status is Status.SCORED and result.log]
    unrecorded = [result for result in unrecorded if result.answerer is None]
    shortest = {result.log: result for result in sorted(unrecorded, key=lambda result: -result.length)}
    named = {_named_in_sample(result, run.settings.model) for result in shortest.values()}
    return sorted(filter(None, (run.answerers | named) or _of_replies_set_aside(run)), key=str)


def _of_replies_set_aside(run: Run) -> set[Answerer | None]:
    """The user may have done that because a wrong model gave them, so they count only if there are no others."""
    return {result.answerer for result in run.requests if result.status in (Status.INVALIDATED, Status.EXCLUDED)}


def _named_in_sample(result: Result, model: str) -> Answerer:
    sample = read_eval_log_sample(result.log, result.row, result.epoch, exclude_fields=BULKY_FIELDS)
    name = as_name(sample.output.model)
    return Answerer(None if is_deployment(name, model) else name)


def answerer_of_both(one: Run, other: Run) -> Answerer | None:
    """A model that answered both runs, although they asked one server for different models."""
    if not share_a_server(one, other) or _name(one) == _name(other):
        return None
    theirs = known_answerers(other)
    return next((own for own in known_answerers(one) if any(are_the_same(own, each) for each in theirs)), None)


def share_own_address(one: Run, other: Run) -> bool:
    """Whether both ran at one address where the user may serve whatever they like."""
    if not share_a_server(one, other):
        return False
    model, address = one.settings.model, one.settings.address
    if not address:
        return provider_facts(model).is_self_hosted and bool(usual_address(model))
    return not provider_at(address)


def may_have_replaced(later: Run, earlier: Run) -> bool:
    """Whether the earlier run's requests, if they were sent now, might reach the later run's model under its name."""
    if not share_a_server(later, earlier):
        return False
    takes_any_name = later.server == ServerKind.LLAMA_CPP and any(each.loaded_model for each in later.answerers)
    if _name(later) != _name(earlier) and not takes_any_name:
        return False
    if share_own_address(later, earlier) or provider_facts(later.settings.model).is_self_hosted:
        return True
    if later.has_another_model_than(earlier) or not (later.logs and earlier.logs):
        return True
    # A hosted model that is asked the same thing twice is being compared with its earlier self.
    new, old = later.settings, earlier.settings
    return new.generation == old.generation and new.model_args == old.model_args


def whole_address(run: Run) -> str | None:
    """The address to send more rows to. A log may lack it, or hide its token, if it came from the environment."""
    logged = run.logged_settings.address
    remembered = [address for task_id in sorted(run.task_ids) if (address := own_run(task_id).address)]
    if logged is None:
        return next(iter(remembered), None)
    known = remembered + addresses_in_environment()
    return next((address for address in known if clean_address(address) == logged), logged)


def share_a_server(one: Run, other: Run) -> bool:
    if one.settings.is_imported or provider_of(one.settings.model) == "mrcr":
        return False
    return _place(one) == _place(other)


def _place(run: Run) -> str:
    """Its address, or the provider whose usual one it used."""
    if not (address := run.settings.address):
        return run.settings.model.removesuffix(_name(run))
    return same_for_one_server(address)


def _name(run: Run) -> str:
    return name_at_provider(run.settings.model)
