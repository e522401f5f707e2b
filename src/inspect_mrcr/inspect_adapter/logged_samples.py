"""What we assume of a sample's events and messages, as Inspect logs them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inspect_mrcr.rules.conversation import Message

if TYPE_CHECKING:
    from inspect_ai.event import Event
    from inspect_ai.model import ContentText


def messages_after_setup(question: str, events: Sequence["Event"]) -> list[Message]:
    """A sample's first state event is a JSON Patch, which changes the bare question and adds the other messages."""
    setup = next((event for event in events if event.event == "state"), None)
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    for change in setup.changes if setup else []:
        parent, _, name = change.path.rpartition("/")
        if parent == "/messages/0":
            messages[0][name] = change.value
        elif parent == "/messages" and isinstance(change.value, dict):
            messages.append(change.value)
    return [Message(str(message["role"]), str(message["content"])) for message in messages]


def is_commentary(part: "ContentText") -> bool:
    """OpenAI's Responses API marks what a model says on the way to its final answer."""
    return isinstance(part.internal, dict) and part.internal.get("message_phase") == "commentary"
