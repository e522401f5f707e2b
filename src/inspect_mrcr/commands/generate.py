"""`mrcr generate`: gather the material, assemble rows, and stream them to a Parquet file."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr._util.console import notify, progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import refuse_to_replace, replacing, writing_errors
from inspect_mrcr._util.memory import in_batches
from inspect_mrcr.options import Typed, parse_options, parse_whole, parse_whole_bins
from inspect_mrcr.rules.bins import K, M, bins_between, count_by_bin
from inspect_mrcr.rules.conversation import read_conversation
from inspect_mrcr.sources import find_source, openai_mrcr, read_rows
from inspect_mrcr.store.provenance import RECIPE_KEY, SET_FORMAT
from inspect_mrcr.synthesis.assembler import Assembler, TooLittleMaterialError, plan_rows
from inspect_mrcr.synthesis.builtin_writer import builtin_writings
from inspect_mrcr.synthesis.documents import read_passages
from inspect_mrcr.synthesis.material import Material
from inspect_mrcr.synthesis.model_writer import ModelWriter, slots_for
from inspect_mrcr.synthesis.shared_chats import SharedChatAssembler, fewest_groups
from inspect_mrcr.synthesis.text_files import TextReader
from inspect_mrcr.synthesis.user_writings import read_writings

MAX_NEEDLES, MAX_PER_BIN, MAX_ROW_TOKENS = 64, 10_000, 16 * M
MAX_QUESTIONS = 200
ROW_GROUP_CHARACTERS = 32 * 2**20
# A guess at a model's writing, made before any is seen, and how often a shortfall is made up.
TOKENS_PER_CALL, TOP_UPS = 300, 3
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("prompt", "answer", "random_string_to_prepend")]
    + [(name, pa.int64()) for name in ("n_needles", "desired_msg_index", "total_messages", "n_chars")]
    + [("date_added", pa.string())]
)


@dataclass(frozen=True)
class GeneratedSet:
    path: Path
    rows: dict[str, int]
    """By bin."""
    recipe: dict[str, Any]
    """How it was made, as the file itself records."""


def generate_set(
    out: str | Path,
    *,
    needles: Typed = 8,
    bins: Typed = "4k-128k",
    per_bin: Typed = 20,
    seed: Typed = 0,
    questions_per_chat: Typed = 1,
    writings: str | Path | None = None,
    documents: str | Path | None = None,
    key_column: str = "key",
    text_column: str = "text",
    model: str | None = None,
    model_base_url: str | None = None,
    max_tokens: int | None = None,
    max_connections: int = 10,
    force: bool = False,
    confirm: Callable[[int], bool] | None = None,
) -> GeneratedSet:
    """Write a fresh set in OpenAI's format. With neither `writings` nor `model`, the built-in writer is used.

    Args:
        out: The Parquet file to write.
        needles: Look-alikes in each row, from 2 to 64.
        bins: The bins to fill, spelt as for the task.
        per_bin: Rows in each bin.
        seed: The same inputs and seed give the same bytes.
        questions_per_chat: This many of a bin's rows share a chat, and differ only in their last message.
        writings: A CSV, TSV, .xlsx or JSON Lines table, a folder with a subfolder for each key,
            or an MRCR set (`official`, or a Parquet file).
        documents: A .txt, .md, .docx or .pdf file, or a folder of them, to use as the haystack.
        key_column: The column of that table that says what each text is. Texts with one key are look-alikes.
        text_column: The column of the texts.
        model: An Inspect model to write new texts. They are kept in `OUT.writings.jsonl`.
        model_base_url: That model's address.
        max_tokens: A cap on each of its writings.
        max_connections: How many calls to make at once.
        force: Replace `out` if it exists.
        confirm: Given the number of calls before they are made. It stops them by returning False.
    """
    path = Path(out).expanduser()
    count = parse_whole("needles", needles, 2, MAX_NEEDLES)
    rows_per_bin, seed = parse_whole("per_bin", per_bin, 1, MAX_PER_BIN), parse_whole("seed", seed, 0)
    questions = parse_whole("questions_per_chat", questions_per_chat, 1, MAX_QUESTIONS)
    chosen_bins = parse_whole_bins("bins", bins) or bins_between(4 * K, M)
    if chosen_bins[-1].top > MAX_ROW_TOKENS:
        raise MrcrError("The longest bin that can be generated is 8m-16m. Ask for shorter --bins.")
    if path.suffix != ".parquet" or path.is_dir():
        raise MrcrError(f"{path} is not the name of a Parquet file. Give one that ends in .parquet.")
    refuse_to_replace(path, force)
    if model and writings:
        raise MrcrError("--model and --writings are two sources of writings. Give one of them.")

    plans = plan_rows(count, chosen_bins, rows_per_bin, seed)
    reader = TextReader()
    passages = [] if documents is None else read_passages(Path(documents).expanduser(), reader)
    # Among documents, writings are only the needles and a few other keys.
    wanted_tokens = 0 if passages else plans[-1].tokens

    def assembler_for(texts: Iterable[tuple[str, str]]) -> Assembler:
        material = Material.of(texts, passages)
        reader.report()
        if questions > 1:
            return SharedChatAssembler(material, count, plans, seed, min(questions, rows_per_bin))
        return Assembler(material, count, plans, seed)

    built_in = partial(builtin_writings, count, wanted_tokens, plans[0].tokens, seed, fewest_groups(questions, count))
    if model:
        if passages:  # too few documents must be refused before anything is paid for
            assembler_for(built_in())
        calls_at_once = parse_whole("max_connections", max_connections, 1)
        journal = path.with_suffix(".writings.jsonl")
        writer = ModelWriter(model, model_base_url, max_tokens, calls_at_once, journal, confirm)
        source, assembler = model, _with_model(writer, count, wanted_tokens, assembler_for)
    elif writings is None:
        source, assembler = "built-in", assembler_for(built_in())
    elif _is_set(writings):
        source, assembler = "an MRCR set", assembler_for(_turns_of_set(str(writings), count))
    else:
        texts = read_writings(Path(writings).expanduser(), reader, key_column, text_column)
        source, assembler = "the user's", assembler_for(texts)

    recipe = {
        "format": SET_FORMAT,
        "needles": count,
        "bins": [bin.label for bin in chosen_bins],
        "per_bin": rows_per_bin,
        "seed": seed,
        "writings": source,
        "documents": bool(passages),
        "material_sha256": assembler.material.sha256,
    }
    if questions > 1:
        recipe["questions_per_chat"] = questions
    _write(path, assembler.rows(), len(plans), recipe)
    return GeneratedSet(path, count_by_bin(plan.bin for plan in plans), recipe)


def _with_model(
    writer: ModelWriter,
    needles: int,
    tokens: int,
    assembler_for: Callable[[list[tuple[str, str]]], Assembler],
) -> Assembler:
    per_key = needles + 1 + needles // 8  # so that a dropped text seldom costs a key
    calls, top_ups = max(tokens // TOKENS_PER_CALL + per_key, 4 * per_key), 0
    while True:
        slots = slots_for(calls, per_key)
        texts = writer.write(slots)
        try:
            return assembler_for(texts)
        except TooLittleMaterialError as error:
            if top_ups == TOP_UPS or len(texts) < len(slots) / 4:
                raise MrcrError(
                    f"Only {len(texts)} of {len(slots)} writings were usable, which is too little. {error.message} "
                    f"If many were cut off, raise --max-tokens. The writings are kept in {writer.journal}."
                ) from error
            notify("The writings came out too few or too short, so more are needed.")
            share_missing = error.missing_tokens / (tokens - error.missing_tokens) if error.missing_tokens else 1
            calls, top_ups = len(slots) + int(len(slots) * share_missing * 1.1) + 1, top_ups + 1


def _is_set(writings: str | Path) -> bool:
    path = Path(writings).expanduser()
    return writings == "official" or path.suffix.lower() == ".parquet" or openai_mrcr.LAB.has_names(path)


def _turns_of_set(data: str, needles: int) -> list[tuple[str, str]]:
    lab, where = openai_mrcr.LAB, None if data == "official" else data
    try:
        source = find_source(lab, parse_options(lab.task, data=where, needles=needles))
    except MrcrError:  # the turns of any needle count will do
        source = find_source(lab, parse_options(lab.task, data=where))
    keys: dict[str, str] = {}
    # Opening a file takes several times its size, so the largest goes first, while nothing else is held.
    for path in sorted(source.files(), key=lambda path: -path.stat().st_size):
        for row in read_rows(lab, path):
            for turn in read_conversation(row.messages).turns:
                keys.setdefault(turn.text, turn.key)
    return [(key, text) for text, key in keys.items() if text.strip()]


def _write(path: Path, rows: Iterable[dict[str, Any]], total: int, recipe: dict[str, Any]) -> None:
    schema = SCHEMA.with_metadata({RECIPE_KEY: json.dumps(recipe)})
    with (
        writing_errors(path),
        replacing(path) as scratch,
        pq.ParquetWriter(scratch, schema, compression="zstd", use_dictionary=False, write_statistics=False) as file,
        progress("Assembling rows", total) as advance,
    ):
        for group in in_batches(rows, lambda row: len(row["prompt"]), ROW_GROUP_CHARACTERS):
            file.write_table(pa.Table.from_pylist(group, schema))
            advance(len(group))
