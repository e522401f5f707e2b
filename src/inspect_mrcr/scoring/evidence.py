"""What a sample's events show: the row, the last request, and the model's answer if there is one.

The events are in the log, so all of this holds when regrading too.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from inspect_ai.event import ErrorEvent, Event, ModelEvent, SampleLimitEvent, ToolEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, ModelOutput, get_model
from inspect_ai.solver import TaskState

from inspect_mrcr.log_schema import ENDING_KEY, NOT_OWN, OTHER_MODEL_KEY, UNCHOSEN_CAP_KEY, fact_in
from inspect_mrcr.providers.model_facts import inspects_cap
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.grades import exact_match
from inspect_mrcr.rules.loops import is_going_nowhere
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.faults import Fault
from inspect_mrcr.scoring.responses import conversation_in, ending_of, reasoning_text, reply_text, written_text

_UNCHOSEN_CAP = (
    "The reply was cut by a cap that nobody seems to have chosen. Set max_tokens, or use guarded_generate() in place "
    "of generate()."
)


@dataclass(frozen=True)
class Answer:
    ending: Ending
    text: str
    """The reply, or the server's words about an overflow."""
    reasoning: str
    request: ModelEvent | None
    """The last request to a model. A solver may answer without any."""
    had_tools: bool

    @cached_property
    def sent(self) -> str:
        """The text of that request."""
        return "".join(message.text for message in self.request.input) if self.request else ""


@dataclass(frozen=True)
class NoAnswer:
    reason: str
    explanation: str
    is_logged_as_error: bool = False

    @property
    def needs_an_error(self) -> bool:
        """Another try may get an answer, and nothing has marked the row for one yet."""
        return self.reason != NOT_OWN and not self.is_logged_as_error


def find_answer(state: TaskState, gold: str, prefix: str) -> Answer | NoAnswer:
    calls = [event for event in transcript().events if isinstance(event, ModelEvent)]
    request, interruption = _last_request_and_interruption()
    if request and request.cache == "read":
        return NoAnswer(NOT_OWN, "The reply came from Inspect's cache, which may hold another model's replies.")
    if any(call.output.fallback for call in calls):
        return NoAnswer(NOT_OWN, "A fallback model answered.")
    for call in calls:
        if change := fact_in(call.output.metadata, OTHER_MODEL_KEY, str):
            return NoAnswer(NOT_OWN, change)

    output = state.output
    if interruption and not reply_text(output).startswith(prefix):
        # Inspect raises a token or cost limit after the reply that crossed it, which then never reaches the state.
        if not (request and _answers_the_question(request, state.input_text, prefix)):
            return _interrupted(interruption)
        output = request.output
    if not _is_a_reply(output):
        return NoAnswer("no_response", "The solver ended without a reply.")

    text = reply_text(output)
    if request and not request.error and reply_text(request.output) == text:
        ending = ending_of(request.output, request.call, str(state.model), gold, request.config.max_tokens)
    elif output.empty:
        ending = Ending.FINISHED
    else:
        ending = ending_of(output, None, str(state.model), gold)
    if isinstance(ending, Fault):
        return NoAnswer("broken_off", ending.message)
    was_stopped_early = ending is Ending.CUT and not exact_match(text, gold)
    if request and was_stopped_early and _was_cut_by_an_unchosen_cap(request, state):
        return NoAnswer("unchosen_cap", _UNCHOSEN_CAP)
    if request and not request.output.empty and request.output.message.tool_calls:
        text = _submitted(text, request.output, prefix)
    return Answer(ending, text, reasoning_text(output), request, had_tools=any(call.tools for call in calls))


def _was_cut_by_an_unchosen_cap(request: ModelEvent, state: TaskState) -> bool:
    """Only where the guard wasn't there to give it more room. A loop would have gained nothing by that."""
    output, cap = request.output, request.config.max_tokens
    if ENDING_KEY in (output.metadata or {}) or output.empty or output.stop_reason == "model_length":
        return False
    if is_going_nowhere(written_text(output)):
        return False
    model = get_model()
    if str(model) == request.model and not model.config.max_tokens:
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


def _interrupted(interruption: Event) -> NoAnswer:
    if isinstance(interruption, SampleLimitEvent):
        return NoAnswer("limit", f"The {interruption.type} limit came before an answer. {interruption.message}")
    return NoAnswer("no_response", "An error came before an answer.", is_logged_as_error=True)


def _is_a_reply(output: ModelOutput) -> bool:
    if output.empty:
        return bool(reply_text(output))
    # An agent that never replied is given the conversation's last writing as its output.
    return not _is_from_the_row(output.message)


def _is_from_the_row(message: ChatMessage) -> bool:
    """Whether it is one of the dataset's messages, to which `chat_messages` gives ids of this form."""
    return message.source == "input" or bool(re.fullmatch(r"\d+-\d+", message.id or ""))


def _last_request_and_interruption() -> tuple[ModelEvent | None, Event | None]:
    request, interruption = None, None
    for event in transcript().events:
        if isinstance(event, ModelEvent) and event.origin not in ("scorer", "sentinel"):
            request, interruption = event, None
        elif isinstance(event, SampleLimitEvent | ErrorEvent):
            interruption = interruption or event
    return request, interruption


def _answers_the_question(request: ModelEvent, question: str, prefix: str) -> bool:
    """Whether the request got the answer itself, and not a step on the way such as a summary or a tool call."""
    if request.error or request.pending or request.output.empty or request.output.message.tool_calls:
        return False
    if reply_text(request.output).lstrip().startswith(prefix):
        return True
    last = request.input[-1]
    return _is_from_the_row(last) and question in last.text and not request.tools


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
