"""`mrcr generate`: gather the material, assemble rows, and stream them to a Parquet file."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr._util.console import counts_grid, printable, progress, shell_command
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import refuse_to_replace, replacing, writing_errors
from inspect_mrcr._util.grouping import in_batches
from inspect_mrcr._util.redaction import clean_text
from inspect_mrcr.data.provenance import RECIPE_KEY, SET_FORMAT
from inspect_mrcr.options.values import Typed, parse_spans, parse_whole, parse_whole_bins
from inspect_mrcr.rules.bins import Bin, K, M, bins_between, count_by_bin
from inspect_mrcr.toolbox.synthesis.assembler import plan_rows
from inspect_mrcr.toolbox.synthesis.builtin_writer import WRITER_EDITION
from inspect_mrcr.toolbox.synthesis.gathering import Gatherer
from inspect_mrcr.toolbox.synthesis.material import Material
from inspect_mrcr.toolbox.synthesis.model_writer import ModelWriter
from inspect_mrcr.toolbox.synthesis.other_sets import Exclusion, is_set, texts_to_exclude, writings_of_set
from inspect_mrcr.toolbox.synthesis.text_files import TextReader, read_passages
from inspect_mrcr.toolbox.synthesis.user_writings import read_writings

MAX_NEEDLES, MAX_PER_BIN, MAX_ROW_TOKENS = 64, 10_000, 16 * M
MAX_QUESTIONS = 200
ROW_GROUP_CHARACTERS = 32 * 2**20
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
    distinct_answers: int
    distinct_texts: int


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
    exclude: Sequence[str | Path] = (),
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
        per_bin: Rows in each bin, up to 10,000.
        seed: The same inputs and seed give the same bytes.
        questions_per_chat: This many of a bin's rows share a chat, and differ only in their last message.
        writings: A CSV, TSV, .xlsx or JSON Lines table, a folder with a subfolder for each key,
            or an MRCR set (`official`, or a Parquet file).
        documents: A .txt, .md, .docx or .pdf file, or a folder of them, to use as the haystack.
        exclude: No text of these sets is used. `official` stands for OpenAI's.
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
    if any(span.high <= 4 * K for span in parse_spans(bins) or []):
        raise MrcrError(
            "4k tokens is the floor: the shortest bin that can be generated is 4k-8k. Ask for longer --bins."
        )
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
    sets = [exclude] if isinstance(exclude, str | Path) else exclude
    excluded = {text for data in sets for text in texts_to_exclude(str(data))}
    gatherer = Gatherer(count, plans, seed, questions, passages, reader, Exclusion(excluded))
    if model:
        calls_at_once = parse_whole("max_connections", max_connections, 1)
        journal = path.with_suffix(".writings.jsonl")
        writer = ModelWriter(model, model_base_url, max_tokens, calls_at_once, journal, confirm)
        source, assembler = model, gatherer.from_model(writer)
    elif writings is None:
        source, assembler = "built-in", gatherer.from_built_in_writer()
    elif is_set(writings):
        source, assembler = "an MRCR set", gatherer.from_texts(writings_of_set(str(writings), count))
    else:
        texts = read_writings(Path(writings).expanduser(), reader, key_column, text_column)
        source, assembler = "the user's", gatherer.from_texts(texts)

    recipe = recipe_of(count, chosen_bins, rows_per_bin, seed, questions, source, assembler.material)
    if assembler.material.write_needle:
        recipe["edition"] = WRITER_EDITION
    if excluded:
        recipe["excluded_texts"] = len(excluded)
    write_set(path, assembler.rows(), len(plans), recipe)
    rows = count_by_bin(plan.bin for plan in plans)
    return GeneratedSet(path, rows, recipe, len(assembler.answers_used), len(assembler.texts_used))


def recipe_of(
    needles: int, bins: Sequence[Bin], per_bin: int, seed: int, questions: int, source: str, material: Material
) -> dict[str, Any]:
    recipe = {
        "format": SET_FORMAT,
        "needles": needles,
        "bins": [bin.label for bin in bins],
        "per_bin": per_bin,
        "seed": seed,
        "writings": clean_text(source),  # a model may be named by its checkpoint's path
        "documents": bool(material.passages),
        "material_sha256": material.sha256,
    }
    if questions > 1:
        recipe["questions_per_chat"] = questions
    return recipe


def write_set(path: Path, rows: Iterable[dict[str, Any]], total: int, recipe: dict[str, Any]) -> None:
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


def generated_text(made: GeneratedSet) -> str:
    command = shell_command(["inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={made.path}", "--model", "MODEL"])
    holds = f"{made.distinct_texts:,} distinct texts and {made.distinct_answers:,} distinct answers"
    return f"{counts_grid(made.rows)}\n\nWrote a custom set with {holds}. To run it:\n{printable(command)}"
