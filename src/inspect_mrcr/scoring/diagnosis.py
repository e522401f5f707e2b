"""Why a reply scored what it did. Nothing here changes the official ratio."""

import json
import re
from difflib import SequenceMatcher

from inspect_mrcr.log_schema import DEFAULT_CAP_KEY, MAYBE_CUT_KEY, ScoreMetadata
from inspect_mrcr.rules.conversation import Conversation, ordinal
from inspect_mrcr.rules.copies import find_original
from inspect_mrcr.rules.grades import Grade, after_last_prefix, exact_match
from inspect_mrcr.rules.loops import final_loop
from inspect_mrcr.rules.outcomes import Ending, Outcome
from inspect_mrcr.scoring.evidence import Answer

DIFFERENCES_SHOWN, DIFFERENCE_WIDTH, WORDS_COMPARED = 3, 40, 2000
_CHANGES = {"replace": "Miscopied {old} as {new}", "delete": "Left out {old}", "insert": "Added {new}"}
_REFUSAL = re.compile(
    r"\s*(?:(?:I['’]m sorry|Sorry|I apologi[sz]e),? (?:but )?)?"
    r"I(?: can['’]?t| cannot| won['’]t|(?:['’]m| am) unable to) (?:help|assist|comply|fulfil)"
)
# What a server leaves in a reply if its reasoning parser or chat template doesn't fit the model.
_LEFT_OVER = re.compile(r"(?i)\A\s+\Z|[<\[◁]/?(?:\w+:)?(?:think|thought|reasoning)|<\|\w+\|?>|assistantfinal")


def assess(
    answer: Answer, gold: str, prefix: str, conversation: Conversation, grade: Grade
) -> tuple[float, ScoreMetadata, list[str]]:
    """A reply's official ratio, what is logged beside it, and the lines that explain it."""
    reply = answer.text
    ratio = grade.official(reply, gold, prefix)
    outcome, returned, lines = _what_it_copied(reply, gold, prefix, conversation)
    if flaw := _flaw(answer, gold, prefix, conversation, grade):
        outcome, sentence = flaw
        lines.append(sentence)

    found = ScoreMetadata.of(outcome)
    found.exact_match, found.returned_needle = exact_match(reply, gold), returned
    prefix_only_at_start = reply.rfind(prefix) == 0  # then the lenient ratio is the official one
    found.lenient = ratio if prefix_only_at_start else max(ratio, grade.ungated(reply, gold, prefix))
    if grade.has_strict_reading:
        found.strict = ratio if grade.opens_with_prefix(reply, prefix) else 0.0
    if outcome is Outcome.MISSING_PREFIX:
        found.stray_opening = prefix in reply and bool(_LEFT_OVER.search(reply.rpartition(prefix)[0]))
    if outcome is Outcome.EMPTY_REPLY:
        found.answer_in_reasoning = prefix in answer.reasoning
    if found.answer_in_reasoning:
        lines.append("The answer is in the model's reasoning.")
    # Inspect removes reasoning that was finished, so a tag that is left was never closed.
    is_only_reasoning = not reply or reply.lstrip().startswith("<think>") or (reply.isspace() and answer.reasoning)
    if outcome is Outcome.OUTPUT_CUT and is_only_reasoning:
        found.cut_in_reasoning = True
    return ratio, found, lines + _about_the_request(answer, conversation, found)


def _flaw(answer: Answer, gold: str, prefix: str, chat: Conversation, grade: Grade) -> tuple[Outcome, str] | None:
    """The first of the outcomes that matter more than what the reply copied."""
    reply, is_exact = answer.text, exact_match(answer.text, gold)
    if answer.ending is Ending.REFUSED or (prefix not in reply and _REFUSAL.match(reply)):
        return Outcome.REFUSED, "The model or a filter refused."
    loop = final_loop(reply or answer.reasoning)
    if loop and loop not in gold and not any(loop in turn.text for turn in chat.turns):  # a song may end in a refrain
        return Outcome.LOOP, f"The {'reply' if reply else 'reasoning'} ends in a loop: {_show_whitespace(loop)}"
    if answer.ending is Ending.LOOP and not is_exact:
        return Outcome.LOOP, "The server stopped the reply, which had run into a loop."
    if answer.ending is Ending.CUT and not is_exact:  # some servers call every stop a length stop
        return Outcome.OUTPUT_CUT, "The reply was cut off."
    if not reply.strip():
        return Outcome.EMPTY_REPLY, "The model stopped without writing anything."
    if not grade.opens_with_prefix(reply, prefix):
        return Outcome.MISSING_PREFIX, f"The reply starts with {_show_whitespace(reply)}, not with the prefix."
    return None


def _what_it_copied(reply: str, gold: str, prefix: str, chat: Conversation) -> tuple[Outcome, int | None, list[str]]:
    """The outcome, the needle's number if it is one, and an explanation. A missing prefix makes no difference here."""
    needles, wanted, unit = chat.needles, chat.wanted, chat.unit
    if wanted is None:
        return Outcome.UNKNOWN, None, ["The needles could not be found in this conversation."]

    text = after_last_prefix(reply, prefix)
    original = find_original(text, chat)
    if original is None and text != reply:  # the copy may stand before the prefix
        text = reply.replace(prefix, "")
        original = find_original(text, chat)

    returned = needles.index(original) + 1 if original in needles else None
    if original is None:
        outcome, what = Outcome.OTHER, "the reply copies none of the writings"
    elif returned is None:
        outcome, what = Outcome.DISTRACTOR, f"returned a {original.key[:100]} ({unit} {original.position})"
    elif original == wanted:
        outcome, what = Outcome.RIGHT_NEEDLE, "returned it"
    else:
        outcome, what = Outcome.WRONG_NEEDLE, f"returned the {ordinal(returned)} ({unit} {original.position})"

    asked = f"{ordinal(needles.index(wanted) + 1)} of {len(needles)} ({unit} {wanted.position})"
    lines = [f"Asked for the {asked}; {what}."]
    if original and original.text != text:
        lines += _differences(original.text, text)
    if wanted.text.strip() != gold.removeprefix(prefix).strip():
        lines.append("This row's right answer is not the needle that it asks for: see `mrcr check`.")
    return outcome, returned, lines


def _about_the_request(answer: Answer, chat: Conversation, found: ScoreMetadata) -> list[str]:
    """It also fills in the rest of `found`."""
    if not answer.request:
        return []
    lines, noted = [], answer.request.output.metadata or {}
    if answer.had_tools:
        found.used_tools = True
    if chat.wanted:
        needle = chat.wanted.text.strip()
        as_json = (json.dumps(needle, ensure_ascii=escape)[1:-1] for escape in (True, False))  # as a tool may give it
        found.needle_visible = needle in answer.sent or any(each in answer.sent for each in as_json)
    if found.needle_visible is False:
        lines.append("That needle was not in the last request.")
    if answer.ending is Ending.CUT and (cap := noted.get(DEFAULT_CAP_KEY)):
        lines.append(f"No --max-tokens was given, and the request was capped at {cap:,} tokens.")
    if noted.get(MAYBE_CUT_KEY):
        found.prompt_cut = True
        lines.append("The reply ran past the end of the window, so the server dropped the start of the prompt.")
    return lines


def _show_whitespace(text: str) -> str:
    """A short, quoted piece of text in which every character can be seen."""
    shown = text[:DIFFERENCE_WIDTH].translate(str.maketrans(" \n\t", "·↵→"))
    shown = "".join(char if char.isprintable() else f"<U+{ord(char):04X}>" for char in shown)
    return f"«{shown}{'…' if len(text) > DIFFERENCE_WIDTH else ''}»"


def _differences(original: str, copy: str) -> list[str]:
    before, after = (re.findall(r"\S+\s*|\s+", text)[:WORDS_COMPARED] for text in (original, copy))
    changes = [
        _CHANGES[tag].format(old=_show_whitespace("".join(before[i:j])), new=_show_whitespace("".join(after[k:m])))
        for tag, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes()
        if tag != "equal"
    ]
    more = len(changes) - DIFFERENCES_SHOWN
    return changes[:DIFFERENCES_SHOWN] + ([f"and {more} more."] if more > 0 else [])
