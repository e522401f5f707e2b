"""What a sample's events show: the row, the last request, and the model's answer if there is one.

The events are in the log, so all of this holds when regrading too.
"""

import re
from dataclasses import dataclass
from typing import Any

from inspect_ai.event import ErrorEvent, Event, ModelEvent, SampleLimitEvent, StateEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage, ModelCall, ModelOutput
from inspect_ai.solver import TaskState

from inspect_mrcr.calls.faults import UNEXPLAINED, Fault
from inspect_mrcr.calls.judge import judge
from inspect_mrcr.calls.referee import ENDING_KEY
from inspect_mrcr.calls.responses import read_output, reasoning_text, reply_text
from inspect_mrcr.rules.conversation import Conversation, Message, read_conversation
from inspect_mrcr.rules.grades import exact_match
from inspect_mrcr.rules.outcomes import Ending

# The ids that `load_conversation` gives a row's messages.
_ROW_MESSAGE_ID = re.compile(r"\d+-\d+")


@dataclass(frozen=True)
class Answer:
    ending: Ending
    text: str
    reasoning: str
    request: ModelEvent | None
    """The last one. A solver may answer without any."""
    had_tools: bool


@dataclass(frozen=True)
class NoAnswer:
    reason: str
    explanation: str
    is_logged_as_error: bool = False


def find_answer(state: TaskState, gold: str, prefix: str) -> Answer | NoAnswer:
    request, interruption = _last_request_and_interruption()
    output = state.output
    if interruption and not reply_text(output).startswith(prefix):
        # Inspect raises a token or cost limit after the reply that crossed it, which then never reaches the state.
        if request and _answers_the_question(request, state.input_text, prefix):
            output = request.output
        elif isinstance(interruption, SampleLimitEvent):
            return NoAnswer("limit", f"The {interruption.type} limit came before an answer. {interruption.message}")
        else:
            return NoAnswer("no_response", "An error came before an answer.", is_logged_as_error=True)

    text = reply_text(output)
    # An agent that never replied is given the conversation's last writing as its output.
    if not text if output.empty else _ROW_MESSAGE_ID.fullmatch(output.message.id or ""):
        return NoAnswer("no_response", "The solver ended without a reply.")
    if request and not request.error and reply_text(request.output) == text:
        ending = ending_of(request.output, request.call, str(state.model), gold)
    elif output.empty:
        ending = Ending.FINISHED
    else:
        ending = ending_of(output, None, str(state.model), gold)
    if isinstance(ending, Fault):
        return NoAnswer("broken_off", ending.message)
    had_tools = any(isinstance(event, ModelEvent) and event.tools for event in transcript().events)
    return Answer(ending, text, reasoning_text(output), request, had_tools)


def ending_of(output: ModelOutput, call: ModelCall | None, model: str, gold: str) -> Ending | Fault:
    """The referee's verdict, or for an output that it never saw, a verdict on what the log still has."""
    if ending := (output.metadata or {}).get(ENDING_KEY):
        return Ending(ending)
    response = read_output(output, call)
    # `hf/` never gives a reason. From any other provider, `unknown` may have been an abort.
    is_unexplained = call is None and not output.empty and output.stop_reason == "unknown"
    if is_unexplained and not model.startswith("hf/") and not exact_match(reply_text(output), gold):
        return Fault(UNEXPLAINED, "the stop reason `unknown`")
    return judge(response)


def _last_request_and_interruption() -> tuple[ModelEvent | None, Event | None]:
    request, interruption = None, None
    for event in transcript().events:
        if isinstance(event, ModelEvent) and event.origin not in ("scorer", "sentinel"):
            request, interruption = event, None
        elif isinstance(event, SampleLimitEvent | ErrorEvent):
            interruption = interruption or event
    return request, interruption


def _answers_the_question(request: ModelEvent, question: str, prefix: str) -> bool:
    """And is not a step on the way, such as a summary or a tool call."""
    if request.error or request.pending or request.output.empty or request.output.message.tool_calls:
        return False
    asked = any(
        _ROW_MESSAGE_ID.fullmatch(message.id or "") and question in message.text for message in request.input[-1:]
    )
    return (asked and not request.tools) or reply_text(request.output).lstrip().startswith(prefix)


def row_conversation(state: TaskState) -> Conversation:
    """The row as the dataset has it. A solver may have changed the messages since the setup's event recorded them."""
    setup = next((event for event in transcript().events if isinstance(event, StateEvent)), None)
    first: dict[str, Any] = {"role": "user", "content": state.input_text}
    others: list[dict[str, Any]] = []
    for change in setup.changes if setup else []:
        if change.path in ("/messages/0/role", "/messages/0/content"):
            first[change.path.rpartition("/")[2]] = str(change.value)
        elif change.path.rpartition("/")[0] == "/messages" and isinstance(change.value, dict):
            others.append(change.value)
    conversation = read_conversation([Message(str(m["role"]), str(m["content"])) for m in (first, *others)])
    # The scorers are exported, and another task may have its conversation in `Sample.input`.
    return conversation if conversation.turns else conversation_in(state.messages)


def conversation_in(messages: list[ChatMessage]) -> Conversation:
    return read_conversation([Message(message.role, message.text) for message in messages])
