"""Which model answered a request. Names are compared exactly, since names that look alike prove nothing."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from inspect_mrcr._util.redaction import clean_text

LONGEST_NAME = 300
# SGLang's model is recorded as its path, these words, and the version of its weights.
WEIGHT_VERSION = "weight version"


@dataclass(frozen=True)
class Answerer:
    """Each field is a key of a sample's metadata and a column of the per-row table. None means that nobody said."""

    answered_by: str | None = None
    """The model that the response names."""
    upstream_host: str | None = None
    """The provider that a gateway says it used."""
    loaded_model: str | None = None
    """What the server last said that it has loaded: a path, a repository or a digest."""

    def __post_init__(self) -> None:
        """A server may name its model by the checkpoint's full path."""
        vars(self).update({field: said and clean_text(said) for field, said in vars(self).items()})

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        words = [self.answered_by or "a model"]
        if self.upstream_host:
            words.append(f"on {self.upstream_host}")
        if self.loaded_model:
            words.append(f"loaded from {self.loaded_model}")
        return " ".join(words)


def as_name(said: object) -> str | None:
    """A name that a server gave, cut to what a log's summary keeps, and without control characters."""
    if not isinstance(said, str):
        return None
    printable = "".join(char if char.isprintable() else " " for char in said[:LONGEST_NAME])
    return " ".join(printable.split()) or None


def answerer_in(body: dict[str, Any]) -> Answerer:
    """The model that a raw response names. If it names none, Inspect's output would claim the one asked for."""
    return Answerer(as_name(body.get("model") or body.get("modelVersion")), as_name(body.get("provider")))


def _said(field: str, answerers: Collection[Answerer]) -> set[str]:
    return {value for answerer in answerers if (value := getattr(answerer, field))}


def are_several(answerers: Collection[Answerer]) -> bool:
    return any(len(_said(field, answerers)) > 1 for field in vars(Answerer()))


def is_another_model(answerer: Answerer, known: Collection[Answerer]) -> bool:
    """Whether it is none of the known ones. The same model on another host counts as known."""
    for field in ("answered_by", "loaded_model"):
        now, before = getattr(answerer, field), _said(field, known)
        if now and before and now not in before:
            return True
    return False


def are_the_same(one: Answerer, other: Answerer) -> bool:
    if len(_said("upstream_host", [one, other])) > 1:
        return False
    # Some servers repeat any name that they are asked for, so what they have loaded says more.
    if one.loaded_model and other.loaded_model:
        return one.loaded_model == other.loaded_model
    return one.answered_by is not None and one.answered_by == other.answered_by
