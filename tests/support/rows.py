"""Rows written without the package's own code."""

import csv
import json
import random
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from inspect_mrcr import mrcr

WORDS = [a + b + c for a in ("br", "d", "fl", "m", "st", "t") for b in "aeiou" for c in ("ck", "n", "sh", "ve", "x")]
ORDINALS = ["1st", "2nd", "3rd", "4th", "5th", "6th", "7th", "8th"]
EXAMPLES = (
    "Worked examples.\nUser: write a poem about owls\nAssistant: Hoot.\n"
    "User: Prepend 0123456789 to the 1st (1 indexed) poem about owls. Do not include any other text in your response.\n"
)


def prose(seed, words=60):
    rng = random.Random(seed)
    return " ".join(rng.choices(WORDS, k=words)) + "."


def make_row(seed=0, needles=2, asked=1, tokens=0, others=3):
    """`needles` is a count or the texts. With `tokens`, the row is a few hundred tokens longer than that."""
    texts = needles if isinstance(needles, list) else [prose(f"{seed} needle {n}") for n in range(needles)]
    turns = [("poem about owls", text) for text in texts]
    for n in range(others):
        turns.insert(min(2 * n + 1, len(turns)), (f"song about thing{n}", prose(f"{seed} other {n}")))
    if tokens:
        turns.append(("list about padding", " a" * tokens))
    prefix = f"h{seed:09d}"
    messages = [{"role": "user", "content": EXAMPLES}]
    for key, text in turns:
        messages += [{"role": "user", "content": f"write a {key}"}, {"role": "assistant", "content": text}]
    question = f"Prepend {prefix} to the {ORDINALS[asked - 1]} (1 indexed) poem about owls."
    messages.append({"role": "user", "content": f"{question} Do not include any other text in your response."})
    asks = [place for place, message in enumerate(messages) if message["content"] == "write a poem about owls"]
    return {
        "prompt": json.dumps(messages),
        "answer": prefix + texts[asked - 1],
        "random_string_to_prepend": prefix,
        "n_needles": len(texts),
        "desired_msg_index": asks[asked - 1],
        "total_messages": len(messages),
        "n_chars": sum(len(message["content"]) for message in messages),
        "date_added": "04-12-2025",
    }


def row_of(request):
    """The seed of the row, from `make_row`, that a server was sent."""
    return int(request.prefix[1:])


def rows_in_bins(counts, needles=2):
    """`counts[0]` rows of 4k-8k, `counts[1]` of 8k-16k and so on, longest first as in the official files."""
    sizes = [0 if bin == 0 else 5000 << bin for bin, count in enumerate(counts) for _ in range(count)]
    return [make_row(seed, needles, 1 + seed % needles, size) for seed, size in enumerate(reversed(sizes))]


def write_rows(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def task_of(count, **row_options):
    return mrcr(data=file_of(count, **row_options))


def turns_of(path):
    """Each row's (ask, reply) pairs."""
    rows = [[message["content"] for message in json.loads(row["prompt"])] for row in pq.read_table(path).to_pylist()]
    return [list(zip(texts[1:-1:2], texts[2:-1:2], strict=True)) for texts in rows]


def deepmind_row(transcript=0, asked=1, context_len=5000, words=60):
    needles = [prose(f"{transcript} needle {n}", words) for n in range(2)]
    turns = [("poem about owls in a hurry in formal", needles[0]), ("poem about owls in a hurry in pirate", prose(1))]
    turns += [(turns[0][0], needles[1]), ("email about tea in formal", prose(2))]
    prefix = f"d{transcript:011d}"
    question = (
        f"Prepend {prefix} to the {['first', 'second'][asked - 1]} poem about owls in a hurry in a formal style. "
        "Do not include any other text in your response."
    )
    example = f"User: Write a {turns[0][0]} style.\n\nAssistant: No.\n\nUser: Prepend x.\n\nAssistant: x\n"
    queries = "".join(f"======== EXAMPLE {n} ========\n{example}======== END EXAMPLE {n} ========\n\n" for n in (1, 2))
    queries += "======== EXAMPLE 3 ========\n"
    queries += "".join(f"User: Write a {key} style.\n\nAssistant: {text}\n\n" for key, text in turns)
    return {
        "queries": f"{queries}User: {question}\n\nAssistant: ",
        "answer": prefix + needles[asked - 1],
        "context_len": context_len,
        "view_ops": question,
        "num_relevant": 2,
    }


def band_name(top):
    return f"mrcr_v2p1_2needle_in_({top // 2},{top})_dynamic_fewshot_text_style_fast.csv"


def rows_on_shared_chats(chats, questions, tokens=0):
    """Each chat is asked for every one of its needles, behind a prefix of the row's own."""
    rows = []
    for chat, asked in product(range(chats), range(1, questions + 1)):
        row = json.dumps(make_row(chat, questions, asked, tokens))
        rows.append(json.loads(row.replace(f"h{chat:09d}", f"h{len(rows):09d}")))
    return rows


def chat_of(request):
    return str(request.messages[:-1])


def messages_of(row):
    return json.loads(row["prompt"])


def file_of(count, **row_options):
    return write_rows("rows.jsonl", [make_row(n, **row_options) for n in range(count)])


def two_bands():
    """A set in DeepMind's format, with two rows in each of its shortest bands."""
    for top in (8192, 16384):
        write_rows(f"set/{band_name(top)}", [deepmind_row(top, asked, top) for asked in (1, 2)])
    return "set"


def task_with_turns(*others):
    """A row has about 400 characters for each of these."""
    return mrcr(data=write_rows("rows.jsonl", [make_row(n, others=count) for n, count in enumerate(others)]))
