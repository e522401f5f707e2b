"""The set that `mrcr compare` makes for itself: OpenAI's writings, in new chats that are each asked a few questions."""

import re
from pathlib import Path

from inspect_mrcr._util.console import notify
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.options.values import parse_whole_bins
from inspect_mrcr.toolbox.analysis.gate import QUESTIONS_PER_CHAT
from inspect_mrcr.toolbox.synthesis.assembler import plan_rows
from inspect_mrcr.toolbox.synthesis.generate import recipe_of, write_set
from inspect_mrcr.toolbox.synthesis.material import Material
from inspect_mrcr.toolbox.synthesis.other_sets import OFFICIAL, writings_of_set
from inspect_mrcr.toolbox.synthesis.shared_chats import SharedChatAssembler

# Saved tables are compared on a set that is made again from these, so other values would need another name.
ROWS_PER_BIN, SEED = 500, 0
_REVISION = re.compile(r"gate-(\d+[km]-\d+[km])-\w+")


def gate_set(folder: Path, needles: int, lengths: str) -> Path:
    """`lengths` is a span of whole bins, such as 4k-128k. A set that the folder already has is kept."""
    path = folder / f"gate-{needles}needle-{lengths}.parquet"
    if path.exists():
        return path
    notify(f"Making the gate's set (once): {path}")
    try:
        material = Material.of(writings_of_set(OFFICIAL, needles), [])
    except MrcrError as error:
        raise MrcrError(
            f"The gate's set is made of OpenAI's writings, which could not be read. {error.message}\n"
            f"To do without them, run `mrcr generate gate.parquet --needles {needles} --bins {lengths} --per-bin "
            f"{ROWS_PER_BIN} --questions-per-chat {QUESTIONS_PER_CHAT}`, and add --data gate.parquet."
        ) from error
    bins = parse_whole_bins("bins", lengths)
    plans = plan_rows(needles, bins, ROWS_PER_BIN, SEED)
    assembler = SharedChatAssembler(material, needles, plans, SEED, QUESTIONS_PER_CHAT)
    recipe = recipe_of(needles, bins, ROWS_PER_BIN, SEED, QUESTIONS_PER_CHAT, "an MRCR set", material)
    # It isn't named by the file's hash, since another version of pyarrow writes the same rows in other bytes.
    recipe["revision"] = f"gate-{lengths}-{material.sha256[:8]}"
    write_set(path, assembler.rows(), len(plans), recipe)
    return path


def lengths_of_gate_set(revision: str) -> str | None:
    """None if the revision is another set's."""
    match = _REVISION.fullmatch(revision)
    return match[1] if match else None
