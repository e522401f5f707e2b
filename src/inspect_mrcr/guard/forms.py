"""The four things that we may change in a request, and when we give way on each.

None is a setting of the run, apart from `joins_turns`, which changes what the model reads.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from inspect_ai.model import ChatMessage

from inspect_mrcr.guard.requests import Call, Request
from inspect_mrcr.guard.servers import Ollama, Server
from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, fact_in
from inspect_mrcr.providers.model_facts import writes_unasked
from inspect_mrcr.providers.reported_usage import counted_output_tokens
from inspect_mrcr.providers.table import provider_facts
from inspect_mrcr.rules.loops import is_going_nowhere
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring import faults
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import Received, written_text

# Room for long reasoning, and at 25 tokens a second it still ends within a client's half hour.
FIRST_CAP = 40_960
# What Inspect fills in, whatever the model, for hosts whose own default is smaller still.
INSPECTS_CAP = 2048
# The limits on output that hosts tend to have.
USUAL_LIMITS = (131_072, 65_536, 32_768, 16_384, 8192, 4096)
CACHE_OPTION = "prompt_cache_options"
_UNEXPLAINED = (faults.SETTING_REFUSED, faults.OTHER)
_MAY_BE_THE_CAP = (faults.CAP_REFUSED, faults.RATE_LIMITED, faults.TOO_LARGE_FOR_ACCOUNT, *_UNEXPLAINED)


@dataclass(frozen=True)
class Form:
    cap: int | None
    """Our cap on the output, if the user set none. None leaves it to the provider."""
    limits_cache: bool
    """GPT-5.6 and later bill a quarter more for caching every prompt, unless they are sent an option."""
    joins_turns: bool | None = None
    """Whether user messages in a row become one. It is None until the server has taken or refused two."""
    sets_top_p: bool = False
    """Mistral refuses temperature 0 without `top_p=1`, which changes nothing at that temperature."""


def first_form(request: Request, model: str, server: Server) -> Form:
    """A loop on the user's own server would run to the end of the window, and some hosts stop far too soon."""
    needs_a_cap = request.inspects_cap == INSPECTS_CAP
    if server.kind or provider_facts(model).is_self_hosted:
        # Ollama writes on past the end of its window.
        needs_a_cap = not server.window or server.window > FIRST_CAP or isinstance(server, Ollama)
    return Form(cap=FIRST_CAP if needs_a_cap else None, limits_cache=writes_unasked(model))


def shaped(request: Request, form: Form) -> Request:
    config = request.config
    required_cap = None if request.inspects_cap == INSPECTS_CAP else request.inspects_cap  # Claude's API needs one
    request = request.with_config(max_tokens=config.max_tokens or form.cap or required_cap)
    if form.limits_cache and config.cache_prompt is False and not request.tools:
        request = request.with_config(extra_body={CACHE_OPTION: {"mode": "explicit"}, **(config.extra_body or {})})
    if form.joins_turns:
        request = replace(request, messages=_with_user_turns_joined(request.messages))
    if form.sets_top_p:
        request = request.with_config(top_p=1.0)
    return request


def giving_way(form: Form, call: Call, received: Received, is_first: bool) -> dict[str, Any]:
    """The change of form that may get a refused request taken. `is_first` says that none has been answered yet."""
    if isinstance(fault := received.ending, Fault):
        if fault.kind is faults.TURNS_REFUSED and form.joins_turns is None:
            return {"joins_turns": True}
        if "top_p must be 1" in fault.said and not form.sets_top_p and call.request.config.top_p is None:
            return {"sets_top_p": True}
        if form.limits_cache and (CACHE_OPTION in fault.said or (is_first and fault.kind in _UNEXPLAINED)):
            return {"limits_cache": False}
    if call.request.config.max_tokens or not (form.cap and _turns_down_a_cap(received)):
        return {}
    if not call.cut_reply:
        return {"cap": None}
    smaller = [limit for limit in USUAL_LIMITS if _room_of(call.cut_reply) < limit < form.cap]
    return {"cap": max(smaller)} if smaller else {}


def _turns_down_a_cap(received: Received) -> bool:
    """Servers count a cap against their window or the account's rate limit, and may not say that it is the cause."""
    if isinstance(received.ending, Fault):
        return received.ending.kind in _MAY_BE_THE_CAP
    return received.is_rejection and received.ending is Ending.OVERFLOW


def needs_more_room(request: Request, received: Received, window: int | None) -> bool:
    """Whether a cap that the user didn't set has cut the reply, and not the window, and it is no loop."""
    output = received.output
    if request.config.max_tokens or received.ending is not Ending.CUT or output.stop_reason == "model_length":
        return False
    if window and output.usage and output.usage.total_tokens >= window:
        return False
    if _length(received) < 0.9 * _cap_sent(received):  # servers count a little differently from how they cap
        return False
    return not is_going_nowhere(written_text(output))


def more_room(cut: Received) -> dict[str, Any]:
    return {"cap": max(FIRST_CAP, 2 * _room_of(cut))}


def _room_of(cut: Received) -> int:
    return _cap_sent(cut) or _length(cut)


def _cap_sent(received: Received) -> int:
    return fact_in(received.output.metadata, DEFAULT_CAP_KEY, int) or 0


def _length(received: Received) -> int:
    """In tokens. With no count, it is the most that the text may hold."""
    output = received.output
    counted = counted_output_tokens(output.usage) if output.usage else 0
    return counted or len(written_text(output))


def has_two_user_turns(messages: list[ChatMessage]) -> bool:
    return any(first.role == second.role == "user" for first, second in pairwise(messages))


def _with_user_turns_joined(messages: list[ChatMessage]) -> list[ChatMessage]:
    """With a newline, as Inspect joins them."""
    joined: list[ChatMessage] = []
    for message in messages:
        if joined and message.role == joined[-1].role == "user":
            joined[-1] = message.model_copy(update={"content": f"{joined[-1].text}\n{message.text}"})
        else:
            joined.append(message)
    return joined
