"""What a log records of its data and selection, under `metadata["mrcr"]`.

Users keep logs, so keys may be added here, but never renamed, removed or given a new meaning.
"""

from typing import Any, TypedDict

from inspect_mrcr.data.loading import Rows

RECORD_KEY = "mrcr"
RECORD_FORMAT = 1
SCORER = "mrcr_scorer"


class RunRecord(TypedDict):
    format: int
    dataset: str
    revision: str
    commit: str | None
    sha256: str
    files: dict[str, str]
    recipe: dict[str, Any] | None
    needles: int
    protocol: str
    selection: dict[str, Any]
    source_rows: dict[str, int]
    too_long: list[str]
    """The ids of the rows that a length filter left out."""
    label: str | None
    merge_user_turns: bool


def run_record(rows: Rows, label: str | None, merge_user_turns: bool) -> RunRecord:
    provenance = rows.store.provenance
    return RunRecord(
        format=RECORD_FORMAT,
        dataset=provenance.dataset,
        revision=provenance.revision,
        commit=provenance.commit,
        sha256=provenance.sha256,
        files=provenance.files,
        recipe=provenance.recipe,
        needles=rows.needles,
        protocol=rows.protocol.name,
        selection=rows.selection.as_json(),
        source_rows=rows.source_counts,
        too_long=[entry.id for entry in rows.selected.too_long],
        label=label,
        merge_user_turns=merge_user_turns,
    )
