"""What a sample's events show: the row, the model's answer if there is one, and whether it read the whole prompt.

The events are in the log, so all of this holds when regrading too.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from inspect_ai.event import ModelEvent, ToolEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, ModelOutput, get_model
from inspect_ai.solver import TaskState

from inspect_mrcr._util.log_archive import starts_scoring
from inspect_mrcr.log_schema import (
    ENDING_KEY,
    MAYBE_CUT_KEY,
    NOT_OWN,
    OTHER_MODEL_KEY,
    UNCHOSEN_CAP_KEY,
    WINDOW_KEY,
    fact_in,
)
from inspect_mrcr.providers.model_facts import inspects_cap
from inspect_mrcr.providers.reported_usage import with_counts
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.grades import exact_match
from inspect_mrcr.rules.loops import is_going_nowhere
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.rules.prompt_cuts import was_cut
from inspect_mrcr.rules.usage import Usage
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import conversation_in, ending_of, reasoning_text, reply_text, written_text

_UNCHOSEN_CAP = "A cap that nobody seems to have chosen cut the reply. Set max_tokens, or use guarded_generate()."


@dataclass(frozen=True)
class Answer:
    ending: Ending
    text: str
    """The reply, or the server's words about an overflow."""
    reasoning: str = ""
    request: ModelEvent | None = None
    """The last request to a model. A solver may answer without any."""
    had_tools: bool = False

    @cached_property
    def sent(self) -> str:
        """The text of that request."""
        return "".join(message.text for message in self.request.input) if self.request else ""


class NoAnswer(NamedTuple):
    reason: str
    explanation: str
    needs_an_error: bool = True
    """Another try may get an answer, and nothing has marked the row for one yet."""


def find_answer(state: TaskState, gold: str, prefix: str) -> Answer | NoAnswer:
    calls, request, interruption = [], None, None
    for event in transcript().events:
        if starts_scoring(event):
            break
        if event.event == "model":
            calls.append(event)
        if event.event == "model" and event.origin not in ("scorer", "sentinel"):
            request, interruption = event, None
        elif event.event == "sample_limit" and not interruption:
            interruption = NoAnswer("limit", f"The {event.type} limit came before an answer. {event.message}")
        elif event.event == "error" and not interruption:
            interruption = NoAnswer("no_response", "An error came before an answer.", needs_an_error=False)
    if why := _why_not_own(request, calls):
        return NoAnswer(NOT_OWN, why, needs_an_error=False)

    output = state.output
    if interruption and not reply_text(output).startswith(prefix):
        # Inspect raises a token or cost limit after the reply that crossed it, which then never reaches the state.
        if not (request and _answers_the_question(request, state.input_text, prefix)):
            return interruption
        output = request.output
    text = reply_text(output)
    # An agent that never replied is given the conversation's last writing as its output.
    if (output.empty and not text) or (not output.empty and _is_from_the_row(output.message)):
        return NoAnswer("no_response", "The solver ended without a reply.")

    if request and not request.error and reply_text(request.output) == text:
        ending = ending_of(request.output, request.call, str(state.model), gold, request.config.max_tokens)
    else:
        ending = Ending.FINISHED if output.empty else ending_of(output, None, str(state.model), gold)
    if isinstance(ending, Fault):
        return NoAnswer("broken_off", ending.message)
    if request and ending is Ending.CUT and not exact_match(text, gold) and _had_an_unchosen_cap(request, state):
        return NoAnswer("unchosen_cap", _UNCHOSEN_CAP)
    if request and not request.output.empty and request.output.message.tool_calls:
        text = _submitted(text, request.output, prefix)
    return Answer(ending, text, reasoning_text(output), request, had_tools=any(call.tools for call in calls))


def _why_not_own(request: ModelEvent | None, calls: list[ModelEvent]) -> str | None:
    if request and request.cache == "read":
        return "The reply came from Inspect's cache, which may hold another model's replies."
    if any(call.output.fallback for call in calls):
        return "A fallback model answered."
    return next(filter(None, (fact_in(call.output.metadata, OTHER_MODEL_KEY, str) for call in calls)), None)


def _answers_the_question(request: ModelEvent, question: str, prefix: str) -> bool:
    """Whether the request got the answer itself, and not a step on the way such as a summary or a tool call."""
    if request.error or request.pending or request.output.empty or request.output.message.tool_calls:
        return False
    was_the_row = _is_from_the_row(request.input[-1]) and question in request.input[-1].text and not request.tools
    return was_the_row or reply_text(request.output).lstrip().startswith(prefix)


def _is_from_the_row(message: ChatMessage) -> bool:
    """Whether it is one of the dataset's messages, to which `chat_messages` gives ids of this form."""
    return message.source == "input" or bool(re.fullmatch(r"\d+-\d+", message.id or ""))


def _had_an_unchosen_cap(request: ModelEvent, state: TaskState) -> bool:
    """Only where the guard wasn't there to give it more room. A loop would have gained nothing by that."""
    output, cap = request.output, request.config.max_tokens
    was_guarded = ENDING_KEY in (output.metadata or {})
    if was_guarded or output.empty or output.stop_reason == "model_length" or is_going_nowhere(written_text(output)):
        return False
    if str(model := get_model()) == request.model and not model.config.max_tokens:
        state.metadata[UNCHOSEN_CAP_KEY] = cap in (None, inspects_cap(model, request.config))
    return cap is None or bool(state.metadata.get(UNCHOSEN_CAP_KEY))


def _submitted(text: str, last: ModelOutput, prefix: str) -> str:
    """What an agent submitted. Inspect's agents put the model's last words and a delimiter in front of that."""
    ids = [call.id for call in last.message.tool_calls or []]
    added = text.strip().removeprefix(reply_text(last).strip())
    for event in reversed(transcript().events):
        if not (isinstance(event, ToolEvent) and event.id in ids and isinstance(event.result, str)) or event.error:
            continue
        delimiter = added.removesuffix(event.result.strip())
        # If the prefix is in between, a solver has built its own answer from what a tool found.
        if added.endswith(event.result.strip()) and prefix not in delimiter:
            return event.result
    return text


def row_conversation(state: TaskState) -> Conversation:
    """The row as the dataset has it, whatever a solver has done to the messages since."""
    if isinstance(state.input, str):
        conversation = read_conversation(_messages_after_setup(state.input))
    else:
        conversation = conversation_in(state.input)
    # In another task, any solver may have loaded it.
    return conversation if conversation.turns else conversation_in(state.messages)


def _messages_after_setup(question: str) -> list[Message]:
    """A sample's first state event is a JSON Patch, which changes the bare question and adds the other messages."""
    setup = next((event for event in transcript().events if event.event == "state"), None)
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    for change in setup.changes if setup else []:
        parent, _, name = change.path.rpartition("/")
        if parent == "/messages/0":
            messages[0][name] = change.value
        elif parent == "/messages" and isinstance(change.value, dict):
            messages.append(change.value)
    return [Message(str(message["role"]), str(message["content"])) for message in messages]


def sign_of_a_cut(state: TaskState, answer: Answer, conversation: Conversation) -> str | None:
    """The evidence that the server dropped part of the prompt. It is empty if it didn't, and None with no count."""
    output = answer.request.output if answer.request else state.output
    row_tokens = fact_in(state.metadata, "prompt_tokens", int)
    is_of_a_request = answer.request or "imported_usage" in state.metadata
    if not (is_of_a_request and output.usage and row_tokens and conversation.turns):
        return None
    if MAYBE_CUT_KEY in (output.metadata or {}):  # the server itself has been asked
        return ""
    share_sent = min(1, len(answer.sent) / conversation.length) if answer.request else 1
    sent = round(row_tokens * share_sent)
    counted = with_counts(Usage(output.model, sent), output.usage).prompt
    is_cut = was_cut(
        counted,
        sent if share_sent > 0.9 else sent / 2,  # a solver's own text may take far fewer tokens than the row's
        examples=row_tokens * conversation.turns[0].offset / conversation.length,
        may_be_cached=state.epoch > 1 or bool(state.metadata.get("transcript")),
        window=fact_in(output.metadata, WINDOW_KEY, int),
    )
    return f"The server counted {counted:,} prompt tokens of about {sent:,} sent." if is_cut else ""
