"""What we assume of the log that a run is writing: its header, its metrics' tables and a sample's first event."""

import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from inspect_ai.event import StateEvent
from inspect_ai.log import EvalConfig, EvalResults, EvalScore, EvalSpec, transcript
from inspect_ai.scorer import Metric, Scorer
from inspect_ai.util import registry_info

from inspect_mrcr.log_schema import PACKAGE
from inspect_mrcr.rules.conversation import Message

_UNSCORED_TAG = re.compile(r"\d+ unscored")


def list_package(spec: EvalSpec) -> None:
    """Inspect lists only the package that registered the task, and `mrcr.py` is in none."""
    spec.packages[PACKAGE] = version(PACKAGE)


def tag_unscored(spec: EvalSpec, unscored: int) -> None:
    """The viewer's list of logs has no column for these, but shows tags. The spec becomes the log's header."""
    # A retry or a resume inherits the tags of an earlier log.
    tags = [tag for tag in spec.tags or [] if not _UNSCORED_TAG.fullmatch(tag)]
    if unscored:
        tags.append(f"{unscored} unscored")
    spec.tags = tags or None


def join_tables(scorer: Scorer, unreduced_metric: Callable[[], Metric], epochs: int) -> None:
    """A metric that sees every epoch gets a second table under its scorer's name. With one epoch, it needs none."""
    fresh = unreduced_metric()
    if epochs == 1:
        registry_info(fresh).metadata["scores"] = "auto"
    name = registry_info(fresh).name
    declared = registry_info(scorer).metadata
    declared["metrics"] = [fresh if registry_info(metric).name == name else metric for metric in declared["metrics"]]


def join_recomputed_tables(results: EvalResults, config: EvalConfig) -> None:
    """The same for metrics that Inspect has computed anew, from the names in a log."""
    if (config.epochs or 1) > 1 or config.epochs_reducer:
        return
    by_name: dict[str, EvalScore] = {}
    for score in results.scores:
        by_name.setdefault(score.name, score).metrics |= score.metrics
        score.reducer = None
    results.scores = list(by_name.values())
    if results.headline:
        results.headline.reducer = None


def messages_after_setup(question: str) -> list[Message]:
    """A sample's first state event is a JSON Patch, which changes the bare question and adds the other messages."""
    setup = next((event for event in transcript().events if isinstance(event, StateEvent)), None)
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    for change in setup.changes if setup else []:
        parent, _, name = change.path.rpartition("/")
        if parent == "/messages/0":
            messages[0][name] = change.value
        elif parent == "/messages" and isinstance(change.value, dict):
            messages.append(change.value)
    return [Message(str(message["role"]), str(message["content"])) for message in messages]
