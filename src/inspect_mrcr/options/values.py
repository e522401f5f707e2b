"""Single values as people type them, turned into checked ones.

Inspect passes `-T` values through YAML and then splits them on commas, so `128,000` arrives as
`["128", "000"]`. Everything here first turns a value back into the text that was typed.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal

import yaml

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.rules.bins import Bin, K, M, Span, bins_between, parts_of_bins
from inspect_mrcr.rules.protocols import OPENAI_COMMITS

Typed = str | int | float | Sequence[str | int] | Mapping[str, int] | None

MAX_EPOCHS, MAX_EDGES = 1000, 50
BIN_EDGES = [4 * K << doubling for doubling in range(15)]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_COUNT = re.compile(r"(\d{1,3}(?:[,_ ]\d{3}){1,4}|\d{1,15}(?:\.\d+)?(?:e\+?\d)?) ?([km]?)")


def as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}:{item}" for key, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def parse_list(value: object) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in as_typed(value).split(",") if item.strip()))


def _is_unset(value: Typed) -> bool:
    return value is None or as_typed(value).strip().lower() in ("none", "all")


def _count(text: str) -> int | None:
    match = _COUNT.fullmatch(text.strip().lower())
    if not match:
        return None
    number = Decimal(re.sub("[,_ ]", "", match[1])) * {"": 1, "k": K, "m": M}[match[2]]
    # `128.000` is 128,000 to half the world, so it is refused and not read as 128.
    ambiguous = not match[2] and "e" not in match[1] and "." in match[1]
    return None if ambiguous else int(number)


def parse_size(name: str, value: Typed) -> int | None:
    """A positive number of tokens or words, or None for no limit."""
    if _is_unset(value):
        return None
    text = as_typed(value)
    if isinstance(value, float) and value >= K and value.is_integer():  # 1e6, from Python
        text = str(int(value))
    if not (count := _count(text)):
        raise MrcrError(f"{name}={text} is not a size. Give one like 131072, 128k or 1m (k is 1,024).")
    return count


def parse_tokens(name: str, value: Typed) -> int:
    """A size that may be 0."""
    return 0 if as_typed(value).strip() == "0" else parse_size(name, value) or 0


def parse_whole(name: str, value: Typed, least: int, most: int | None = None) -> int:
    text = as_typed(value).strip()
    if re.fullmatch(r"\d{1,20}", text) and int(text) >= least and (most is None or int(text) <= most):
        return int(text)
    valid = f"from {least} to {most}" if most else f"of {least} or more"
    raise MrcrError(f"{name}={text} is not valid. Give one whole number {valid}.")


def parse_seconds(name: str, value: str | None) -> float | None:
    """A time such as `45m`, `1.5h`, `1h30m` or `2 days`."""
    if value is None:
        return None
    part = r"(\d{1,9}(?:\.\d+)?) ?(s|m|h|d)(?:ec|econd|in|inute|r|our|ay)?s? ?"
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{part})+", text):
        raise MrcrError(f"{name}={value} is not a time. Give one with its unit, like 45m, 2h or 3d.")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def parse_choice(name: str, value: object, choices: Collection[str]) -> str:
    text = as_typed(value).strip().lower()
    if text not in choices:
        raise MrcrError(f"{name}={as_typed(value)} is not valid. Choose from: {', '.join(choices)}.")
    return text


def parse_switch(name: str, value: object) -> bool:
    return parse_choice(name, value, ("true", "false", "yes", "no", "1", "0")) in ("true", "yes", "1")


def parse_yaml(name: str, text: str) -> object:
    """As Inspect reads `-M`."""
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise MrcrError(f"The value of {name} is not valid YAML. Put quotes around it.") from error


def parse_label(value: object) -> str | None:
    """YAML reads `1.10` as 1.1, `010` as 8 and `12:30` as 750, and then nothing shows which of them was typed."""
    if value is None:
        return None
    was_split_at_commas = isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value)
    if isinstance(value, str) or was_split_at_commas or type(value) is date:
        return as_typed(value)
    raise MrcrError(
        f"The label was read as {value}, and not as text, so labels such as 1.1 and 1.10 would be one. "
        "Start it with a letter, as in label=v1.10, or quote it twice: -T label='\"1.10\"'."
    )


def parse_needles(value: Typed) -> int | None:
    if value is None:
        return None
    text = as_typed(value).strip()
    if not re.fullmatch(r"[1-9]\d{0,3}", text):
        raise MrcrError(
            f"needles={text} is not valid. Give one count: 2, 4 or 8, or what a local set holds. "
            "To run several, pass the tasks mrcr_2needle, mrcr_4needle and mrcr_8needle to `inspect eval-set`."
        )
    return int(text)


def parse_spans(value: Typed) -> list[Span] | None:
    """Ranges of lengths such as `4k-8k,100k-400k`, or None for all lengths."""
    if _is_unset(value):
        return None
    spans = []
    for typed in as_typed(value).split(","):
        edges = [_count(edge) for edge in re.split("[-–]", typed)]
        low, high = edges[0], edges[-1]
        # An edge such as the 4 of `4-8k` has lost its k.
        if len(edges) != 2 or low is None or high is None or 0 < low < K // 2 or not low < high <= BIN_EDGES[-1]:
            labels = ", ".join(bin.label for bin in bins_between(4 * K, M))
            raise MrcrError(
                f"bins={as_typed(value)} is not valid. Give labels ({labels}, 1m-2m and so on), "
                "a list of them, or any span of lengths, such as 4k-128k or 100k-400k."
            )
        spans.append(Span(low, high))
    return spans


def parse_edges(value: Typed) -> tuple[int, ...]:
    """Lengths at which to cut, such as `32k,40k,48k`. Ranges, as in `32k-40k,40k-48k`, give their ends."""
    if _is_unset(value):
        return ()
    counts = [_count(typed) for typed in re.findall(r"[^,;\s–-]+", as_typed(value))]
    # An edge such as the 32 of `32,40k` has lost its k.
    edges = {count for count in counts if count is not None and not 0 < count < K // 2}
    if not counts or set(counts) != edges or len(edges) > MAX_EDGES:
        raise MrcrError(
            f"lengths={as_typed(value)[:200]} is not valid. Give up to {MAX_EDGES} lengths in tokens, "
            "such as 32k,40k,48k (k is 1,024)."
        )
    return tuple(sorted(edges))


def parse_bins(value: Typed) -> tuple[Bin, ...] | None:
    """The bins that those ranges reach into, or None for all bins."""
    spans = parse_spans(value)
    return tuple(sorted({bin for span in spans for bin in span.bins})) if spans else None


def parse_whole_bins(name: str, value: Typed) -> tuple[Bin, ...]:
    if parts_of_bins(parse_spans(value) or []):
        raise MrcrError(f"{name}={as_typed(value)} ends inside a bin. Give whole bins here, such as 4k-32k.")
    return parse_bins(value) or ()


def parse_per_bin(value: Typed, bins: tuple[Bin, ...] | None) -> int | dict[Bin, int] | None:
    """One count, a count for each of `bins` in order, or counts by name: `4k-32k:20,32k-64k:5`."""
    if _is_unset(value):
        return None
    items = [item.rpartition(":") for item in as_typed(value).split(",")]
    counts = [parse_whole("per_bin", count, least=1) for _, _, count in items]
    if all(span for span, _, _ in items):
        bins_of_items = [parse_whole_bins("per_bin", span) for span, _, _ in items]
        return {bin: count for named, count in zip(bins_of_items, counts, strict=True) for bin in named}
    if len(counts) == 1:
        return counts[0]
    if any(span for span, _, _ in items) or len(counts) != len(bins or ()):
        raise MrcrError(
            f"per_bin={as_typed(value)} does not give one count for each of bins=. "
            "Set bins to as many, or name them: per_bin=4k-32k:20,32k-64k:5."
        )
    return dict(zip(bins or (), counts, strict=True))


def refuse_unknown(names: Iterable[str], valid: Sequence[str], task: str | None = None) -> None:
    """Inspect only warns of a misspelt option, and would then pay for a run on the defaults."""
    if not (unknown := [name for name in names if name not in valid]):
        return
    sentences = [f"The task {task} has no option '{unknown[0]}'." if task else f"There is no option '{unknown[0]}'."]
    if guess := difflib.get_close_matches(unknown[0].lower(), valid, n=1):
        sentences.append(f"Did you mean '{guess[0]}'?")
    sentences.append(f"The options are: {', '.join(valid)}.")
    if task:
        sentences.append(
            "Inspect gives each -T to all the tasks of a command. If this one is for another task, "
            "run that with a command and a --log-dir of its own."
        )
    raise MrcrError(" ".join(sentences))


def parse_revision(value: Typed) -> str:
    text = as_typed(value).strip().lower()
    for name, commit in OPENAI_COMMITS.items():
        if text == name or (len(text) >= 7 and commit.startswith(text)):
            return name
    if not re.fullmatch("[0-9a-f]{40}", text):
        raise MrcrError(f"revision={text} is not valid. Give fixed, original or a commit's 40-character hash.")
    return text
