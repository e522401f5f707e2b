"""What can be wrong with one row, found by solving it from its text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inspect_mrcr.rules.conversation import Message, ordinal, read_conversation


def row_problems(
    messages: Sequence[Message], answer: str, prefix: str, needles: int, declared: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Each problem's kind, and its detail. `declared` is the row's other columns, None where absent."""
    conversation = read_conversation(messages)
    question, found, wanted = conversation.question, conversation.needles, conversation.wanted

    counts = {"n_needles": needles, "total_messages": len(messages), "n_chars": conversation.length}
    for column, actual in counts.items():
        if declared.get(column) not in (None, actual):
            yield "wrong_count", f"{column} is {declared[column]} and should be {actual}"
    if question is None:
        yield "no_question", "the conversation does not end in an MRCR question"
        return

    if len(found) != needles:
        kind = "too_many_needles" if len(found) > needles else "too_few_needles"
        yield kind, f"{len(found)} replies are a {question.key[:100]}, not {needles}"
    texts = [turn.text.strip() for turn in found]
    for place, text in enumerate(texts):
        if (first := texts.index(text)) != place:
            yield (
                "identical_needles",
                f"the {ordinal(first + 1)} and {ordinal(place + 1)} needles are the same",
            )

    if conversation.unit == "turn":  # a transcript doesn't show where a reply's whitespace ends
        gold, needle = answer.strip()[len(prefix) :].strip(), wanted and wanted.text.strip()
        answer = answer.strip()
    else:
        gold, needle = answer[len(prefix) :], wanted and wanted.text
    in_column = re.search(r"Prepend (\S+)", declared.get("view_ops") or "")
    prefixes = question.prefix, in_column[1] if in_column else prefix, answer[: len(prefix)]
    if len(set(prefixes)) > 1:
        yield "hash_mismatch", "the question has {!r}, the column {!r} and the answer {!r}".format(*prefixes)

    if gold != needle and answer != f"{question.prefix}{needle}":
        what = f"the {ordinal(texts.index(gold.strip()) + 1)} needle" if gold.strip() in texts else "no needle"
        if wanted and gold.strip() == wanted.text.strip():
            what = "that needle with other whitespace around it"
        yield "wrong_gold", f"the question asks for the {ordinal(question.needle)}, and the gold is {what}"
    if wanted and declared.get("desired_msg_index") not in (None, wanted.position - 1):
        yield (
            "wrong_index",
            f"desired_msg_index is {declared['desired_msg_index']}, not {wanted.position - 1}",
        )
