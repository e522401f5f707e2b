"""New writings from a model. Each is appended to a file as it arrives, so none is paid for twice."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import anyio
from anyio.from_thread import start_blocking_portal
from filelock import Timeout
from inspect_ai.model import GenerateConfig, Model, get_model

from inspect_mrcr._util.console import notify, progress
from inspect_mrcr._util.errors import MrcrError, check_format
from inspect_mrcr._util.files import cache_folder, if_it_was_killed, lock_at, text_sha256, writing_errors
from inspect_mrcr._util.tables import read_records
from inspect_mrcr.guard.installing import guarded
from inspect_mrcr.log_schema import ENDING_KEY
from inspect_mrcr.rules.conversation import ASK
from inspect_mrcr.rules.outcomes import Ending
from inspect_mrcr.scoring.faults import BROKEN_OFF
from inspect_mrcr.toolbox.synthesis.builtin_writer import all_keys
from inspect_mrcr.toolbox.synthesis.material import fingerprint

# Users keep these files, so every later release must read this format.
JOURNAL_FORMAT = 1
MAX_RETRIES = 6
_DROPPED = {Ending.CUT: "cut off", Ending.OVERFLOW: "cut off", Ending.REFUSED: "refused"}

Slot = tuple[str, int]
"""A key, and which of its writings."""


def slots_for(calls: int, per_key: int) -> list[Slot]:
    """At least this many slots, with all those of each key. A larger number only adds to the list."""
    keys = all_keys()
    return [
        (keys[group % len(keys)], group // len(keys) * per_key + nth)
        for group in range(-(-calls // per_key))
        for nth in range(per_key)
    ]


@dataclass
class ModelWriter:
    model: str
    base_url: str | None
    max_tokens: int | None
    max_connections: int
    journal: Path
    confirm: Callable[[int], bool] | None

    def write(self, slots: list[Slot]) -> list[tuple[str, str]]:
        """The usable writings of these slots, in their order. Only those not yet in the journal are paid for."""
        with self._locked():
            kept = self._read_journal()
            if missing := [slot for slot in slots if slot not in kept]:
                notify(f"{len(missing):,} calls to {self.model}; {len(slots) - len(missing):,} made before.")
                if self.confirm and not self.confirm(len(missing)):
                    raise MrcrError("Stopped before those calls. Pass --yes to make them without being asked.")
                with self.journal.open("a", encoding="utf-8") as file, start_blocking_portal() as portal:
                    # Its own thread and loop, so that it also works in a notebook.
                    calls = portal.start_task_soon(self._call_all, missing, file)
                    try:
                        calls.result()
                    finally:
                        calls.cancel()
                kept = self._read_journal()

        usable: dict[bytes, tuple[str, str]] = {}
        dropped: Counter[str] = Counter()
        for record in (kept[slot] for slot in slots):
            mark = fingerprint(record["text"])
            if reason := record["dropped"] or ("duplicate" if mark in usable else None):
                dropped[reason] += 1
            else:
                usable[mark] = record["key"], record["text"]
        if dropped:
            notify(f"Dropped: {', '.join(f'{count} {reason}' for reason, count in dropped.items())}.")
        return list(usable.values())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with writing_errors(self.journal):
            self.journal.parent.mkdir(parents=True, exist_ok=True)
            cache_folder().mkdir(parents=True, exist_ok=True)
            lock = lock_at(cache_folder() / f"{text_sha256(str(self.journal.resolve()))[:32]}.lock")
            try:
                held = lock.acquire(timeout=0)
            except Timeout as error:
                cure = f"Wait for it.{if_it_was_killed(lock)}"
                raise MrcrError(f"Another `mrcr generate` is writing {self.journal}. {cure}") from error
            with held:
                yield

    def _read_journal(self) -> dict[Slot, dict[str, Any]]:
        if not self.journal.exists():
            return {}
        self._mend_last_line()
        records = {}
        for where, cells in read_records(self.journal, ()):
            check_format(cells.get("format", JOURNAL_FORMAT), JOURNAL_FORMAT, where)
            if not {"key", "nth", "model", "text", "dropped"} <= cells.keys():
                raise MrcrError(f"{where} is damaged. Remove that line.")
            if cells["model"] != self.model:
                raise MrcrError(f"{self.journal} holds writings by {cells['model']}. Use that model, or another name.")
            records[cells["key"], cells["nth"]] = cells
        return records

    def _mend_last_line(self) -> None:
        """Removes the journal's last line if a kill has cut it short."""
        with self.journal.open("rb+") as file:
            if last := file.read().rpartition(b"\n")[2]:
                try:
                    json.loads(last)
                    file.write(b"\n")
                except ValueError:
                    file.truncate(file.tell() - len(last))

    async def _call_all(self, slots: list[Slot], file: TextIO) -> None:
        config = GenerateConfig(
            temperature=1.0,
            max_tokens=self.max_tokens,
            max_connections=self.max_connections,
            max_retries=MAX_RETRIES,
        )
        failures: list[Exception] = []
        waiting = iter(slots)

        async def work(model: Model, advance: Callable[[int], None]) -> None:
            # After a failure no new call starts, but those under way finish and are kept.
            while not failures and (slot := next(waiting, None)):
                try:
                    file.write(json.dumps(await self._call(model, slot)) + "\n")
                    file.flush()
                    advance(1)
                except Exception as error:
                    failures.append(error)

        try:
            model = get_model(self.model, base_url=self.base_url, config=config, memoize=False)
        except Exception as error:
            raise MrcrError(f"Could not use --model {self.model}: {getattr(error, 'message', error)}") from error
        with progress("Writing", len(slots)) as advance:
            async with model, anyio.create_task_group() as group:
                for _ in range(self.max_connections):
                    group.start_soon(work, model, advance)
        if failures:
            cause = failures[0].__cause__ or failures[0]
            raise MrcrError(
                f"A call to {self.model} failed: {str(cause)[:600]}\nWhat was written is kept in {self.journal}. "
                "Fix the cause, and run the same command again to resume."
            )

    async def _call(self, model: Model, slot: Slot) -> dict[str, Any]:
        key, nth = slot
        with guarded(model) as row:
            try:
                output = await model.generate(ASK + key)
                text, dropped = output.completion, _DROPPED.get((output.metadata or {})[ENDING_KEY])
            except Exception:
                if not (row.fault and row.fault.kind is BROKEN_OFF):
                    raise
                text, dropped = "", "broken off"
        if not dropped and not text.strip():
            dropped = "empty"
        return {
            "format": JOURNAL_FORMAT,
            "model": self.model,
            "key": key,
            "nth": nth,
            "text": text,
            "dropped": dropped,
        }
