"""The messages as the task's setup left them, from the JSON Patch in the sample's first state event."""

from typing import Any

from inspect_ai.event import StateEvent
from inspect_ai.log import transcript

from inspect_mrcr.rules.conversation import Message


def messages_after_setup(question: str) -> list[Message]:
    """The patch changes the first message, which was the bare question, and adds the others."""
    setup = next((event for event in transcript().events if isinstance(event, StateEvent)), None)
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    for change in setup.changes if setup else []:
        parent, _, name = change.path.rpartition("/")
        if parent == "/messages/0":
            messages[0][name] = change.value
        elif parent == "/messages" and isinstance(change.value, dict):
            messages.append(change.value)
    return [Message(str(message["role"]), str(message["content"])) for message in messages]
