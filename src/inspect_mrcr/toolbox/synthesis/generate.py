"""`mrcr generate`: gather the material, assemble rows, and stream them to a Parquet file."""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr._util.console import counts_grid, notify, printable, progress, shell_command
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import refuse_to_replace, replacing, writing_errors
from inspect_mrcr._util.grouping import in_batches
from inspect_mrcr._util.redaction import clean_text
from inspect_mrcr.data.provenance import RECIPE_KEY, SET_FORMAT
from inspect_mrcr.options.values import Typed, parse_spans, parse_whole, parse_whole_bins
from inspect_mrcr.rules.bins import Bin, K, M, bins_between, count_by_bin
from inspect_mrcr.toolbox.synthesis.assembler import Assembler, RowPlan, TooLittleMaterialError, plan_rows
from inspect_mrcr.toolbox.synthesis.builtin_writer import WRITER_EDITION, BuiltInWriter
from inspect_mrcr.toolbox.synthesis.material import Material
from inspect_mrcr.toolbox.synthesis.model_writer import ModelWriter, slots_for
from inspect_mrcr.toolbox.synthesis.other_sets import Exclusion, is_set, texts_to_exclude, writings_of_set
from inspect_mrcr.toolbox.synthesis.shared_chats import SharedChatAssembler, fewest_groups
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
# A guess at a model's writing, made before any is seen, and how often a shortfall is made up.
TOKENS_PER_CALL, TOP_UPS = 300, 3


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
    """Write a new set in OpenAI's format to a Parquet file.

    The arguments are the flags that `mrcr generate --help` explains. `confirm` is given the number of calls to a model
    before they are made, and stops them by returning False.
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


@dataclass(frozen=True)
class Gatherer:
    """Gathers a set's texts from the source that the user chose, and makes the assembler for them."""

    needles: int
    plans: list[RowPlan]
    seed: int
    questions: int
    passages: list[tuple[str, str]]
    reader: TextReader
    exclusion: Exclusion

    @property
    def _tokens_wanted(self) -> int:
        """Among documents, writings are only the needles and a few other keys."""
        return 0 if self.passages else self.plans[-1].tokens

    def from_texts(
        self, texts: Iterable[tuple[str, str]], write_needle: Callable[[str, random.Random], str] | None = None
    ) -> Assembler:
        self.exclusion.left_out = 0
        material = Material.of(self.exclusion.allowed(texts), self.exclusion.allowed(self.passages))
        material.write_needle = write_needle
        self.reader.report()
        try:
            if self.passages and not material.passages:
                raise TooLittleMaterialError("No passage of the documents is left. Give other --documents.")
            if self.questions > 1:
                rows_per_bin = sum(plan.bin == self.plans[0].bin for plan in self.plans)
                return SharedChatAssembler(
                    material, self.needles, self.plans, self.seed, min(self.questions, rows_per_bin)
                )
            return Assembler(material, self.needles, self.plans, self.seed)
        except TooLittleMaterialError as error:
            if not self.exclusion.left_out:
                raise
            message = f"--exclude took out {self.exclusion.left_out:,} texts. {error.message}"
            raise TooLittleMaterialError(message, error.missing_tokens) from error

    def from_built_in_writer(self) -> Assembler:
        groups = fewest_groups(self.questions, self.needles)
        writer = BuiltInWriter(self.needles, self.plans[0].tokens, groups, self.exclusion.forbids)
        return self.from_texts(writer.writings(self._tokens_wanted, self.seed), writer.write)

    def from_model(self, writer: ModelWriter) -> Assembler:
        if self.passages:  # too few documents must be refused before anything is paid for
            self.from_built_in_writer()
        tokens = self._tokens_wanted
        per_key = self.needles + 1 + self.needles // 8  # so that a dropped text seldom costs a key
        calls, top_ups = max(tokens // TOKENS_PER_CALL + per_key, 4 * per_key), 0
        while True:
            slots = slots_for(calls, per_key)
            texts = writer.write(slots)
            try:
                return self.from_texts(texts)
            except TooLittleMaterialError as error:
                if top_ups == TOP_UPS or len(texts) < len(slots) / 4:
                    raise MrcrError(
                        f"Only {len(texts)} of {len(slots)} writings were usable, which is too little. {error.message} "
                        f"If many were cut off, raise --max-tokens. The writings are kept in {writer.journal}."
                    ) from error
                notify("The writings came out too few or too short, so more are needed.")
                share_missing = error.missing_tokens / (tokens - error.missing_tokens) if error.missing_tokens else 1
                calls, top_ups = len(slots) + int(len(slots) * share_missing * 1.1) + 1, top_ups + 1
