"""Sorts logs into tables that are comparable, and within each into lines."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.report.logs import ERROR, Attempt, Log
from inspect_mrcr.rules.protocols import PROTOCOLS


class Measurement(NamedTuple):
    """Scores are comparable only if all of this is the same."""

    dataset: str
    protocol: str
    needles: int
    revision: str
    task_version: str


@dataclass
class Line:
    """One model, label and settings, with each row at most once."""

    logs: list[Log]
    name: str = ""
    attempts: dict[tuple[str, int], Attempt] = field(init=False)

    def __post_init__(self) -> None:
        self.attempts = {}
        for log in self.logs:
            for attempt in log.attempts:
                if attempt.scores or not getattr(self.attempts.get(attempt[:2]), "scores", None):
                    self.attempts[attempt.row, attempt.epoch] = attempt

    @property
    def identity(self) -> tuple[str, str | None, str]:
        log = self.logs[0]
        return log.model, log.record.label, json.dumps(log.settings, sort_keys=True)

    @property
    def scored_rows(self) -> set[str]:
        return {attempt.row for attempt in self.attempts.values() if attempt.scores}

    @property
    def unfinished(self) -> bool:
        """A row that was selected still has no result."""
        done = {attempt[:2] for attempt in self.attempts.values() if attempt.outcome != ERROR}
        latest = {log.task_id: log for log in self.logs}.values()
        return any(
            (row, epoch) not in done for log in latest for row in log.selected for epoch in range(1, log.epochs + 1)
        )


@dataclass
class Table:
    measurement: Measurement
    lines: list[Line]

    @property
    def logs(self) -> list[Log]:
        return [log for line in self.lines for log in line.logs]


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
    for log in logs:
        runs[log.task_id].append(log)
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
    return line.logs[0].location.rpartition("/")[0]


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
            line.name = name if len(lines) == 1 else f"{name} run {number}"
