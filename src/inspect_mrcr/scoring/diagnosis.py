"""Why a reply scored what it did. Nothing here changes the official ratio."""

import re
from difflib import SequenceMatcher

from inspect_mrcr.log_schema import ScoreMetadata
from inspect_mrcr.rules.conversation import Conversation, Turn, ordinal
from inspect_mrcr.rules.copies import find_original
from inspect_mrcr.rules.grades import Grade, after_last_prefix, exact_match
from inspect_mrcr.rules.loops import final_loop
from inspect_mrcr.rules.outcomes import Ending, Outcome

DIFFERENCES_SHOWN, DIFFERENCE_WIDTH, WORDS_COMPARED = 3, 40, 2000


_CHANGES = {"replace": "Miscopied {old} as {new}", "delete": "Left out {old}", "insert": "Added {new}"}


_REFUSAL = re.compile(
    r"\s*(?:(?:I['’]m sorry|Sorry|I apologi[sz]e),? (?:but )?)?"
    r"I(?: can['’]?t| cannot| won['’]t|(?:['’]m| am) unable to) "
    r"(?:help|assist|comply|fulfil)"
)


# What a server leaves in a reply if its reasoning parser or chat template doesn't fit the model.
_LEFT_OVER = re.compile(r"(?i)\A\s+\Z|[<\[◁]/?(?:\w+:)?(?:think|thought|reasoning)|<\|\w+\|?>|assistantfinal")


def assess(
    reply: str, reasoning: str, ending: Ending, answer: str, prefix: str, conversation: Conversation, grade: Grade
) -> tuple[float, ScoreMetadata, list[str]]:
    """A reply's official ratio, what is logged beside it, and the lines that explain it."""
    ratio, is_exact = grade.official(reply, answer, prefix), exact_match(reply, answer)
    opens_with_prefix = grade.opens_with_prefix(reply, prefix)
    outcome, returned, lines = _what_it_copied(reply, answer, prefix, conversation)
    if ending is Ending.REFUSED or (prefix not in reply and _REFUSAL.match(reply)):
        outcome = Outcome.REFUSED
        lines.append("The model or a filter refused.")
    elif loop := _own_loop(reply or reasoning, answer, conversation):
        outcome = Outcome.LOOP
        lines.append(f"The {'reply' if reply else 'reasoning'} ends in a loop: {_show_whitespace(loop)}")
    elif ending is Ending.LOOP and not is_exact:
        outcome = Outcome.LOOP
        lines.append("The server stopped the reply, which had run into a loop.")
    elif ending is Ending.CUT and not is_exact:  # some servers call every stop a length stop
        outcome = Outcome.OUTPUT_CUT
        lines.append("The reply was cut off.")
    elif not reply.strip():
        outcome = Outcome.EMPTY_REPLY
        lines.append("The model stopped without writing anything.")
    elif not opens_with_prefix:
        outcome = Outcome.MISSING_PREFIX
        lines.append(f"The reply starts with {_show_whitespace(reply)}, not with the prefix.")

    prefix_only_at_start = reply.rfind(prefix) == 0  # then the lenient ratio is the official one
    found = ScoreMetadata.of(outcome)
    found.exact_match = is_exact
    found.returned_needle = returned
    found.lenient = ratio if prefix_only_at_start else max(ratio, grade.ungated(reply, answer, prefix))
    if grade.has_strict_reading:
        found.strict = ratio if opens_with_prefix else 0.0
    if outcome is Outcome.MISSING_PREFIX:
        found.stray_opening = prefix in reply and bool(_LEFT_OVER.search(reply.rpartition(prefix)[0]))
    return ratio, found, lines


def _own_loop(text: str, answer: str, conversation: Conversation) -> str | None:
    """A song may end in a refrain, and to copy that is no loop."""
    loop = final_loop(text)
    if not loop or loop in answer or any(loop in turn.text for turn in conversation.turns):
        return None
    return loop


def _what_it_copied(
    reply: str, answer: str, prefix: str, conversation: Conversation
) -> tuple[Outcome, int | None, list[str]]:
    """The outcome, the needle's number if it is one, and an explanation. A missing prefix makes no difference here."""
    needles, wanted, unit = conversation.needles, conversation.wanted, conversation.unit
    if wanted is None:
        return Outcome.UNKNOWN, None, ["The needles could not be found in this conversation."]

    text = after_last_prefix(reply, prefix)
    original = find_original(text, conversation)
    if original is None and text != reply:  # the copy may stand before the prefix
        text = reply.replace(prefix, "")
        original = find_original(text, conversation)

    returned = needles.index(original) + 1 if original in needles else None
    if original is None:
        outcome, what = Outcome.OTHER, "the reply copies none of the writings"
    elif returned is None:
        outcome = Outcome.DISTRACTOR
        what = f"returned a {original.key[:100]} ({unit} {original.position})"
    elif original == wanted:
        outcome, what = Outcome.RIGHT_NEEDLE, "returned it"
    else:
        outcome, what = Outcome.WRONG_NEEDLE, f"returned the {ordinal(returned)} ({unit} {original.position})"

    asked = f"{ordinal(needles.index(wanted) + 1)} of {len(needles)} ({unit} {wanted.position})"
    lines = [f"Asked for the {asked}; {what}."]
    if original and original.text != text:
        lines += _differences(original, text)
    if wanted.text.strip() != answer.removeprefix(prefix).strip():
        lines.append("This row's right answer is not the needle that it asks for: see `mrcr check`.")
    return outcome, returned, lines


def _show_whitespace(text: str) -> str:
    """A short, quoted piece of text in which every character can be seen."""
    shown = text[:DIFFERENCE_WIDTH].translate(str.maketrans(" \n\t", "·↵→"))
    shown = "".join(char if char.isprintable() else f"<U+{ord(char):04X}>" for char in shown)
    return f"«{shown}{'…' if len(text) > DIFFERENCE_WIDTH else ''}»"


def _differences(original: Turn, copy: str) -> list[str]:
    before, after = (re.findall(r"\S+\s*|\s+", text)[:WORDS_COMPARED] for text in (original.text, copy))
    changes = [
        _CHANGES[tag].format(old=_show_whitespace("".join(before[i:j])), new=_show_whitespace("".join(after[k:m])))
        for tag, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes()
        if tag != "equal"
    ]
    more = len(changes) - DIFFERENCES_SHOWN
    return changes[:DIFFERENCES_SHOWN] + ([f"and {more} more."] if more > 0 else [])
