"""What a log records of its data and its selection, in its header and on its samples."""

from collections import Counter
from collections.abc import Collection
from importlib.metadata import version
from statistics import fmean
from typing import Any

from inspect_ai.dataset import Sample

from inspect_mrcr._util.files import text_sha256
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.log_schema import FORMAT, PACKAGE, RECORD_KEY, TASK_VERSION, RunRecord
from inspect_mrcr.options.task_options import RunOptions
from inspect_mrcr.rules.bins import Bin, bin_of_id, count_by_bin, row_weight
from inspect_mrcr.rules.conversation import read_conversation
from inspect_mrcr.rules.copies import NEAR_IDENTICAL
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.protocols import CUSTOM_DATASET


def run_record(rows: SelectedRows, options: RunOptions) -> RunRecord:
    record = RunRecord(
        format=FORMAT,
        **{name: value for name, value in vars(rows.store.provenance).items() if name in RunRecord.model_fields},
        needles=rows.needles,
        protocol=rows.options.protocol.name,
        selection=rows.options.selection.as_json(),
        source_rows=rows.source_counts,
        too_long=[entry.id for entry in rows.too_long],
        label=options.label,
        merge_user_turns=options.merge_user_turns,
        package_version=version(PACKAGE),
    )
    if rows.out_of_range:
        record.out_of_range = {entry.id: entry.length for entry in rows.out_of_range}
    if record.dataset == CUSTOM_DATASET and _has_near_identical_needles(rows):
        record.near_identical_needles = True
    return record


def _has_near_identical_needles(rows: SelectedRows) -> bool:
    """Judged by what a wrong needle would score in a few of the shortest rows."""
    ratio, ratios = GRADES[rows.options.protocol.grade].ratio, []
    for entry in sorted(rows.in_source, key=lambda entry: entry.length)[:5]:
        needles = read_conversation(rows.store.messages(entry)).needles
        if len(needles) > 1:
            ratios.append(ratio(needles[0].text[:5000], needles[1].text[:5000]))
    return bool(ratios) and fmean(ratios) > NEAR_IDENTICAL


def record_in_samples(record: RunRecord) -> dict[str, Any]:
    """Metadata for every sample, since the header of a user's own task is not ours to write."""
    logged = record.model_copy(update={"task_version": TASK_VERSION}).logged()
    return {RECORD_KEY: logged, "selection_id": text_sha256(repr(logged))[:12]}


def shares_by_bin(record: RunRecord, rows: Collection[str], shard: str | None = None) -> dict[Bin, dict[str, Any]]:
    """Metadata that tells a sample its share of a run of these rows. Metrics see nothing but the scored samples."""
    selected = count_by_bin(map(bin_of_id, rows))
    drawn = Counter(map(bin_of_id, {*rows, *record.too_long}))
    in_range = Counter(record.source_rows) - Counter(count_by_bin(map(bin_of_id, record.out_of_range)))
    weights = {bin: row_weight(in_range[bin.label], count) for bin, count in drawn.items()}
    represented = {label: count * weights[Bin.named(label)] for label, count in selected.items()}
    of_run = {"rows_selected": selected, "rows_represented": represented, "shard": shard}
    return {bin: of_run | {"weight": weights[bin], "rows_drawn": count} for bin, count in drawn.items()}


def with_shares(samples: list[Sample], record: RunRecord) -> list[Sample]:
    shares = shares_by_bin(record, [str(sample.id) for sample in samples])
    return [
        sample.model_copy(update={"metadata": (sample.metadata or {}) | shares[bin_of_id(str(sample.id))]})
        for sample in samples
    ]
