"""The wording of a conversation, and how to find its question and needles from the text alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

ASK = "write a "
QUESTION_WIDTH = 500
_CLOSING = r"\. Do not include any other text in your response\."
_CHAT_QUESTION = re.compile(rf"Prepend (\S+) to the (\d{{1,4}})(?:st|nd|rd|th) \(1 indexed\) (.+){_CLOSING}")

# DeepMind's prompt is one transcript. Its questions say "in a … style" and its asks "in … style".
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth"]
_TRANSCRIPT_OPENING = "======== EXAMPLE 3 ========"
_TRANSCRIPT_ASK = re.compile(r"\nUser: Write an? (.+ style)\.\n\nAssistant: ")
_TRANSCRIPT_QUESTION = re.compile(rf"Prepend (\S+) to the ({'|'.join(_ORDINALS)}) (.+) in an? (.+ style){_CLOSING}")


class Message(NamedTuple):
    role: str
    content: str


class Question(NamedTuple):
    text: str
    prefix: str
    needle: int
    """Which of the look-alikes is asked for, from 1."""
    key: str
    """What they were all asked to be: `poem about tapirs`."""


class Turn(NamedTuple):
    key: str
    text: str
    position: int
    """The reply's place among the messages, or among a transcript's turns, from 0."""
    offset: int
    """The number of characters before the reply."""


@dataclass(frozen=True)
class Conversation:
    question: Question | None
    turns: list[Turn]
    length: int
    unit: str = "message"
    """What `Turn.position` counts."""

    @cached_property
    def needles(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.key == self.question.key] if self.question else []

    @property
    def wanted(self) -> Turn | None:
        if self.question and 1 <= self.question.needle <= len(self.needles):
            return self.needles[self.question.needle - 1]
        return None


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def write_question(prefix: str, needle: int, key: str) -> str:
    return (
        f"Prepend {prefix} to the {ordinal(needle)} (1 indexed) {key}. Do not include any other text in your response."
    )


def question_text(conversation: Conversation, last_message: str) -> str:
    """If none was found, the end of the chat stands for it."""
    return conversation.question.text if conversation.question else last_message[-QUESTION_WIDTH:]


def kind_asked_for(question: str) -> str | None:
    """The `poem` of a question that asks for a poem about tapirs."""
    match = _CHAT_QUESTION.search(question) or _TRANSCRIPT_QUESTION.search(question)
    return match[3].partition(" about ")[0] if match else None


def merge_opening_turns(messages: list[Message]) -> list[Message]:
    """Join the two opening user messages with a newline, as the providers that must do it do."""
    if [message.role for message in messages[:2]] != ["user", "user"]:
        return messages
    return [Message("user", f"{messages[0].content}\n{messages[1].content}"), *messages[2:]]


def read_conversation(messages: Sequence[Message]) -> Conversation:
    """Find the question and the turns, in either lab's format. What isn't there is left empty."""
    asking = [place for place, message in enumerate(messages) if message.role == "user"]
    if asking and _TRANSCRIPT_OPENING in (transcript := messages[asking[0]].content):
        return _read_transcript(transcript)
    return _read_chat(messages, asking)


def _read_chat(messages: Sequence[Message], asking: list[int]) -> Conversation:
    turns: list[Turn] = []
    offset, ask = 0, ""
    for position, (role, content) in enumerate(messages):
        if role == "assistant" and ask.startswith(ASK):
            turns.append(Turn(ask.removeprefix(ASK), content, position, offset))
        # Only the last line, because the first ask may have been joined to the worked examples.
        ask = content.rstrip().rpartition("\n")[2] if role == "user" else ""
        offset += len(content)

    # The worked examples hold questions too, and a solver may have added messages after the real one.
    for position in reversed(asking):
        if not turns or position < turns[-1].position:
            break
        if match := _CHAT_QUESTION.search(messages[position].content):
            return Conversation(Question(match[0], match[1], int(match[2]), match[3]), turns, offset)
    return Conversation(None, turns, offset)


def _read_transcript(text: str) -> Conversation:
    start, end = text.index(_TRANSCRIPT_OPENING), text.rfind("\nUser: Prepend ")
    if end < start:
        end = len(text)
    asks = list(_TRANSCRIPT_ASK.finditer(text, start, end))
    stops = [*(ask.start() for ask in asks[1:]), end]
    turns = [
        Turn(ask[1], text[ask.end() : stop].removesuffix("\n"), position, ask.end())
        for position, (ask, stop) in enumerate(zip(asks, stops, strict=False))
    ]
    question = None
    if match := _TRANSCRIPT_QUESTION.search(text, end):
        question = Question(match[0], match[1], _ORDINALS.index(match[2]) + 1, f"{match[3]} in {match[4]}")
    return Conversation(question, turns, len(text), unit="turn")
