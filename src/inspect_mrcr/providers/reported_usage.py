"""What a response says that it used and cost."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from inspect_ai.model import ModelUsage

from inspect_mrcr.providers.dialects import Json, as_object
from inspect_mrcr.rules.answerers import as_name
from inspect_mrcr.rules.prompt_cuts import SHARE_OF_OUR_COUNT
from inspect_mrcr.rules.usage import Usage

# These are the providers' names for the ordinary price. A batch's discount is known from the request.
_STANDARD_TIERS = {"default", "standard", "auto", "on_demand", "unspecified", "batch"}


def counted_prompt_tokens(usage: ModelUsage | None) -> int:
    """All of them, since Inspect reports cached tokens apart from the rest."""
    if usage is None:
        return 0
    return usage.input_tokens + (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)


def counted_output_tokens(usage: ModelUsage) -> int:
    """Some servers count thinking only in the total, or only as reasoning."""
    return max(usage.output_tokens, usage.reasoning_tokens or 0, usage.total_tokens - counted_prompt_tokens(usage))


def with_counts(request: Usage, counts: ModelUsage | None) -> Usage:
    if counts is None:
        return request
    left_out = _input_only_in_total(counts, request.sent)
    return replace(
        request,
        fresh=counts.input_tokens + left_out,
        cache_read=counts.input_tokens_cache_read or 0,
        cache_write=counts.input_tokens_cache_write or 0,
        output=counted_output_tokens(counts) - left_out,
        reasoning=counts.reasoning_tokens or 0,
    )


def _input_only_in_total(counts: ModelUsage, sent: int) -> int:
    """Prompt tokens that a server counts only in its total. Any other excess in the total is reasoning."""
    prompt = counted_prompt_tokens(counts)
    unexplained = counts.total_tokens - prompt - max(counts.output_tokens, counts.reasoning_tokens or 0)
    return unexplained if prompt < SHARE_OF_OUR_COUNT * sent <= prompt + unexplained else 0


def with_terms(usage: Usage, body: Json) -> Usage:
    """Adds the service tier that answered and any cost, which only the raw response has."""
    reported = as_object(body.get("usage") or body.get("usageMetadata"))
    return replace(usage, service_tier=_service_tier(body, reported), billed=_billed(reported))


def _service_tier(body: Json, reported: Json) -> str | None:
    named = [body.get("service_tier"), *map(reported.get, ("service_tier", "serviceTier", "speed", "trafficType"))]
    # Vertex says ON_DEMAND_PRIORITY where the others say priority.
    tiers = [re.sub("^(?:on_demand|traffic_type)_", "", name.lower()) for name in map(as_name, named) if name]
    return next((tier for tier in tiers if tier not in _STANDARD_TIERS), None)


def _billed(reported: Json) -> float | None:
    """A cost of 0 is no report, since gateways give that for a model whose price they don't know."""
    dollars = _dollars(reported.get("cost"))
    if reported.get("is_byok"):  # with the user's own key, OpenRouter's cost is only its fee
        dollars += _dollars(as_object(reported.get("cost_details")).get("upstream_inference_cost"))
    return dollars or None


def _dollars(value: object) -> float:
    return value if isinstance(value, int | float) and 0 < value < math.inf else 0


def totals_in(summary: Json) -> dict[str, ModelUsage]:
    """What Inspect counted for a sample, by model."""
    return {model: ModelUsage(**used) for model, used in summary.get("model_usage", {}).items()}


def usage_from_totals(totals: dict[str, ModelUsage], request: Usage, was_answered: bool) -> Iterator[Usage]:
    """For a sample whose attempts were not metered. `request` is what it asked of the run's own model."""
    if was_answered or request.model in totals:
        yield with_counts(request, totals.get(request.model))
    for model, counts in totals.items():
        if model != request.model:
            yield with_counts(Usage(model, counted_prompt_tokens(counts)), counts)
