"""Sorts logs into tables that are comparable, and within each into lines."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.log_schema import IMPORTED_PROVIDER
from inspect_mrcr.options import as_typed
from inspect_mrcr.report.log_files import folder_of
from inspect_mrcr.report.logs import ERROR, UNGRADED, Attempt, Log
from inspect_mrcr.rules.copies import NEAR_IDENTICAL
from inspect_mrcr.rules.outcomes import Outcome
from inspect_mrcr.rules.protocols import CUSTOM_DATASET, PROTOCOLS


class Measurement(NamedTuple):
    """Scores are comparable only if all of this is the same."""

    dataset: str
    protocol: str
    needles: int
    revision: str
    task_version: str


@dataclass(eq=False)
class Line:
    """One model, label and settings, with each row at most once."""

    logs: list[Log]
    name: str = ""
    short_name: str = ""
    """Without the provider, where that tells no two models apart."""
    run: int = 1
    """Tells apart the lines of a table that are alike in all else."""
    attempts: dict[tuple[str, int], Attempt] = field(init=False)

    def __post_init__(self) -> None:
        self.attempts = {}
        # `inspect score` may leave the original beside its regraded copy.
        refereed = {(log.eval_id, a.row, a.epoch) for log in self.logs for a in log.attempts if not a.is_unrefereed}
        for log in self.logs:
            # A resume runs a scored row again only if that score was of a reply that the server broke off.
            for key in log.wanted if log.continues else ():
                if key in self.attempts and self.attempts[key].is_unrefereed:
                    del self.attempts[key]
            for attempt in log.attempts:
                if attempt.is_unrefereed and (log.eval_id, attempt.row, attempt.epoch) in refereed:
                    continue
                earlier = self.attempts.get((attempt.row, attempt.epoch))
                if attempt.scores or not (earlier and earlier.scores):
                    self.attempts[attempt.row, attempt.epoch] = attempt

    @cached_property
    def identity(self) -> tuple[str, str | None, str]:
        log = self.logs[0]
        return log.model, log.record.label, json.dumps(log.settings, sort_keys=True)

    @property
    def is_imported(self) -> bool:
        return self.logs[0].model.startswith(f"{IMPORTED_PROVIDER}/")

    @cached_property
    def used_tools(self) -> bool:
        return any(attempt.used_tools for attempt in self.attempts.values())

    @property
    def scored_rows(self) -> set[str]:
        return {attempt.row for attempt in self.attempts.values() if attempt.scores}

    @cached_property
    def wanted(self) -> set[tuple[str, int]]:
        return set().union(*(log.wanted for log in self.logs))

    @property
    def done(self) -> set[tuple[str, int]]:
        return {key for key, attempt in self.attempts.items() if attempt.outcome != ERROR}

    @cached_property
    def unfinished(self) -> bool:
        return not self.wanted <= self.done

    @cached_property
    def selection(self) -> str:
        parts = []
        epochs = max((epoch for _, epoch in self.wanted), default=1)
        # A resume's selection covers those before it.
        for log in [log for log in self.logs if log.continues][-1:] or self.logs:
            chosen = dict(log.record.selection)
            if chosen["per_bin"] is None:
                del chosen["seed"]
            words = [f"{name}={as_typed(value)}" for name, value in chosen.items() if value is not None]
            if epochs > 1:
                words.append(f"epochs={epochs}")
            parts.append(" ".join(words) or "all rows")
        return "; ".join(dict.fromkeys(parts))

    def remarks(self) -> Iterator[str]:
        for location in dict.fromkeys(a.log for a in self.attempts.values() if a.outcome == UNGRADED):
            yield f"{location} has replies with no grade, as after --no-score. `mrcr resume` grades them for nothing."
        if not any(log.continues for log in self.logs):
            for location in dict.fromkeys(a.log for a in self.attempts.values() if a.is_unrefereed):
                yield (
                    f"{location} was graded by release 0.1, which scored replies that a server broke off. "
                    "Regrading with `inspect score` takes any out, and `mrcr resume` runs them again."
                )


@dataclass
class Table:
    measurement: Measurement
    lines: list[Line]

    @property
    def logs(self) -> list[Log]:
        return [log for line in self.lines for log in line.logs]

    @cached_property
    def has_near_identical_needles(self) -> bool:
        """As the task found, or in a log from before it looked, as the ratios of wrong needles show."""
        if self.measurement.dataset != CUSTOM_DATASET:
            return False
        attempts = (attempt for line in self.lines for attempt in line.attempts.values())
        wrong = [a.scores["official"] for a in attempts if a.scores and a.outcome == Outcome.WRONG_NEEDLE]
        return any(log.record.near_identical_needles for log in self.logs) or (
            bool(wrong) and fmean(wrong) > NEAR_IDENTICAL
        )


def sort_into_tables(logs: list[Log], notes: list[str]) -> list[Table]:
    groups: list[tuple[Measurement, dict[str, str], list[Log]]] = []
    for log in logs:
        measurement, files = _measurement(log), log.record.files
        for known, known_files, members in groups:
            # DeepMind's bands have no published checksums, so two copies of one may differ.
            if known == measurement and all(known_files.get(name, sha) == sha for name, sha in files.items()):
                known_files.update(files)
                members.append(log)
                break
        else:
            groups.append((measurement, dict(files), [log]))
    tables = [Table(measurement, _lines(members, notes)) for measurement, _, members in groups]
    for table in tables:
        _name_lines(table)
    return sorted(tables, key=lambda table: table.measurement)


def lines_called(name: str, lines: list[Line], flag: str) -> list[Line]:
    """By their full name, or else by a model, a label or any part of a name. Several tables may have the one name."""
    found = (
        [line for line in lines if line.name == name]
        or [line for line in lines if name in (*line.identity[:2], line.short_name)]
        or [line for line in lines if name.casefold() in line.name.casefold()]
    )
    names = list(dict.fromkeys(line.name for line in found or lines))
    if not found:
        raise MrcrError(f"No line is called {name}. Give {flag} one of: {'; '.join(names)}")
    if len({(line.identity, line.run) for line in found}) > 1:
        raise MrcrError(f"{name} fits several lines. Give {flag} one of: {'; '.join(names)}")
    return found


def _measurement(log: Log) -> Measurement:
    record = log.record
    protocol = PROTOCOLS[record.protocol]
    as_run = (
        record.revision,
        record.selection["max_words"],
        log.settings.get("temperature"),
        log.settings.get("max_tokens"),
    )
    as_defined = protocol.revision, protocol.max_words, protocol.temperature, protocol.max_tokens
    name = protocol.name + (" (modified)" if protocol.fixed_settings and as_run != as_defined else "")
    return Measurement(record.dataset, name, record.needles, record.revision, log.task_version)


def _lines(logs: list[Log], notes: list[str]) -> list[Line]:
    runs: dict[str, list[Log]] = defaultdict(list)
    run_of: dict[str, str] = {}
    for log in logs:
        # A resume makes one run of itself and all that it continues.
        joined = [run for run in dict.fromkeys(run_of.get(id) for id in (*log.continues, log.task_id)) if run]
        home_id = joined[0] if joined else log.task_id
        for other in joined[1:]:
            runs[home_id] += runs.pop(other)
        runs[home_id].append(log)
        run_of |= {member.task_id: home_id for member in runs[home_id]}
    lines: list[Line] = []
    for run in map(Line, runs.values()):
        # Runs that scored the same rows stay apart: they may be two checkpoints served under one name.
        rows = run.scored_rows
        homes = [line for line in lines if line.identity == run.identity and not line.scored_rows & rows]
        if not homes:
            lines.append(run)
            continue
        nearby = [line for line in homes if _folder(line) == _folder(run)]
        if len(nearby or homes) > 1:
            notes.append(
                f"{run.logs[0].location} could be a part of several runs of {run.logs[0].model}, and was joined "
                "to the earliest. Report each run's folder by itself, or give runs a label."
            )
        home = (nearby or homes)[0]
        lines[lines.index(home)] = Line(home.logs + run.logs)
    return lines


def _folder(line: Line) -> str:
    return folder_of(line.logs[0].location)


def _shortened(setting: str) -> str:
    """Two long prompts may differ only at their ends."""
    return setting if len(setting) <= 60 else f"{setting[:53]}… {text_sha256(setting)[:5]}"


def _name_lines(table: Table) -> None:
    """A line is named by its model and label, and by the settings in which it differs."""
    protocol = PROTOCOLS[table.logs[0].record.protocol]
    usual: dict[str, Any] = {"temperature": protocol.temperature, "max_tokens": protocol.max_tokens}
    namesakes: dict[str, list[Line]] = defaultdict(list)
    for line in table.lines:
        model, label, _ = line.identity
        shown = [
            _shortened(f"{key}={value}")
            for key, value in line.logs[0].settings.items()
            if any(
                other.logs[0].settings.get(key) != value
                and (value != usual.get(key) or other.identity[:2] == (model, label))
                for other in table.lines
            )
        ]
        name = model + (f" [{label}]" if label else "") + (f" ({', '.join(shown)})" if shown else "")
        namesakes[name].append(line)
    for name, lines in namesakes.items():
        for number, line in enumerate(lines, 1):
            line.run = number
            line.name = name if len(lines) == 1 else f"{name} run {number}"
    models = {line.identity[0] for line in table.lines}
    for line in table.lines:
        model = line.identity[0]
        short = model.rpartition("/")[2]
        is_clear = sum(other.rpartition("/")[2] == short for other in models) == 1 and not model.startswith(
            ("mrcr/", f"{IMPORTED_PROVIDER}/")
        )
        line.short_name = short + line.name.removeprefix(model) if is_clear and short else line.name
