"""Rows as Inspect samples. A sample holds only its question until it starts."""

from statistics import fmean

from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageSystem, ChatMessageUser, get_model
from inspect_ai.solver import Generate, Solver, TaskState, solver

from inspect_mrcr.data.entries import Entry
from inspect_mrcr.data.loading import SelectedRows
from inspect_mrcr.data.selection import with_leaders_ahead
from inspect_mrcr.log_schema import FORMAT, SELECTED_KEY, Attempts, RunRecord, SampleMetadata
from inspect_mrcr.rules.conversation import merge_opening_turns, read_conversation
from inspect_mrcr.rules.copies import NEAR_IDENTICAL
from inspect_mrcr.rules.grades import GRADES
from inspect_mrcr.rules.protocols import CUSTOM_DATASET
from inspect_mrcr.runtime.providers.model_facts import address_from_environment
from inspect_mrcr.runtime.referee import referee_calls
from inspect_mrcr.runtime.watch import LiveRun, current_run

_MESSAGE_TYPES: dict[str, type[ChatMessage]] = {
    "user": ChatMessageUser,
    "assistant": ChatMessageAssistant,
    "system": ChatMessageSystem,
}


def build_dataset(rows: SelectedRows, chats_ahead: int) -> MemoryDataset:
    samples = [
        Sample(id=entry.id, input=entry.question, target=entry.answer, metadata=_metadata(entry, rows).logged())
        for entry in with_leaders_ahead(rows.entries, chats_ahead)
    ]
    return MemoryDataset(samples, name=rows.store.provenance.dataset)


def _metadata(entry: Entry, rows: SelectedRows) -> SampleMetadata:
    metadata = SampleMetadata(
        needles=entry.needles,
        bin=entry.bin.label,
        index=entry.index,
        prompt_tokens=entry.prompt_tokens,
        answer_tokens=entry.answer_tokens,
        random_string_to_prepend=entry.prefix,
        date_added=entry.declared.get("date_added"),
        asked_needle=entry.asked_needle,
        depth=entry.depth,
        grade=rows.options.protocol.grade,
        data=rows.store.provenance.sha256[:12],
    )
    if entry.transcript:
        metadata.transcript = entry.transcript
    return metadata


def run_record(rows: SelectedRows, label: str | None, merge_user_turns: bool) -> RunRecord:
    record = RunRecord(
        format=FORMAT,
        **{name: value for name, value in vars(rows.store.provenance).items() if name in RunRecord.model_fields},
        needles=rows.needles,
        protocol=rows.options.protocol.name,
        selection=rows.options.selection.as_json(),
        source_rows=rows.source_counts,
        too_long=[entry.id for entry in rows.too_long],
        label=label,
        merge_user_turns=merge_user_turns,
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


@solver
def load_conversation(rows: SelectedRows, merge_user_turns: bool) -> Solver:
    """Put the row's conversation in place of the bare question.

    In `Sample.input` it would be logged five times over. As the task's `setup`, this runs whatever
    `--solver` is given.
    """
    entries = {entry.id: entry for entry in rows.entries}

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        entry = entries[str(state.sample_id)]
        messages = rows.store.messages(entry)
        if merge_user_turns:
            messages = merge_opening_turns(messages)
        if run := current_run():
            _note_the_run(state, run)
            run.progress.start(entry.id, state.epoch)
            characters = sum(len(message.content) for message in messages)
            referee_calls(get_model(), run.dispatcher.referee(entry, state.epoch, characters))
        # Given ids, because Inspect's random ones are slow to make and don't compress.
        state.messages = [
            _MESSAGE_TYPES[role](id=f"{entry.index}-{position}", content=content)
            for position, (role, content) in enumerate(messages)
        ]
        return state

    return solve


def _note_the_run(state: TaskState, run: LiveRun) -> None:
    """Metrics see only samples, and a killed run's header is never completed, so each sample carries these."""
    state.store.set(SELECTED_KEY, run.selected)
    if (weight := run.weights[state.metadata["bin"]]) != 1:
        state.metadata["weight"] = weight
    if address := address_from_environment(get_model()):
        state.metadata["address"] = address


def _note_the_ending(state: TaskState, run: LiveRun) -> None:
    attempts = run.dispatcher.release(str(state.sample_id), state.epoch)
    if attempts not in (Attempts(), Attempts(answered=1)):
        state.metadata["attempts"] = attempts.model_dump(exclude_defaults=True)
    was_answered = not state.output.empty and state.output.stop_reason != "model_length"
    run.progress.finish(str(state.sample_id), state.epoch, was_answered)
    # The window is noted only now, since a reply may have disproved it.
    if run.server.kind:
        state.metadata["server"] = run.server.kind.value
        state.metadata["window"] = run.server.window


async def finish_row(state: TaskState, slim_log: bool) -> None:
    if run := current_run():
        _note_the_ending(state, run)
    # The model's event in the log still has the whole prompt.
    if slim_log and not state.output.empty:
        state.messages = [ChatMessageUser(content=state.input_text), state.output.message]
