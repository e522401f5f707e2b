"""What a generated set guarantees, from each source of writings."""

import hashlib
import random
import resource
from collections import Counter, defaultdict
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from support.rows import prose, turns_of, write_rows
from support.running import mrcr_command, results, run

from inspect_mrcr import MrcrError, check_data, generate_set, mrcr, write_report
from inspect_mrcr.data.sources.openai_mrcr import DEMO_FOLDER

SMALL = {"needles": 2, "bins": "4k-8k", "per_bin": 2}


def own_writings(keys=30, each=4, words=60):
    return write_rows(
        "own.jsonl",
        [{"key": f"clause {k}", "text": prose(f"{k} {n}", words)} for k in range(keys) for n in range(each)],
    )


@pytest.mark.parametrize("seed", range(10))
def test_seeded_sets_keep_their_guarantees(seed):
    rng = random.Random(seed)
    needles, per_bin = [2, 3, 8, 13, 23, 64, 2, 4, 5, 8][seed], rng.randint(1, 3)
    bins = rng.choice([["4k-8k"], ["4k-8k", "8k-16k"], ["16k-32k"]])
    writings = None
    if seed > 5:  # ragged keys, with texts of very different lengths
        texts = [(k, prose(f"{k} {n}", rng.randint(3, 300))) for k in range(60) for n in range(rng.randint(1, 10))]
        writings = write_rows("own.jsonl", [{"key": f"note no. {k}", "text": text} for k, text in texts])
    generate_set("set.parquet", needles=needles, bins=bins, per_bin=per_bin, seed=seed, writings=writings)

    audit = check_data(data="set.parquet")
    assert audit.findings == []
    assert audit.needles == [needles]
    assert audit.rows == dict.fromkeys(bins, per_bin)
    for turns in turns_of("set.parquet"):
        assert len({text for _, text in turns}) == len(turns)
        assert all(ask.startswith("write a ") for ask, _ in turns)
        assert Counter(ask for ask, _ in turns).most_common(2)[1][1] >= 2


def test_lengths_positions_and_depths_are_spread():
    generate_set("set.parquet", needles=4, bins="8k-16k", per_bin=40)
    samples = [sample.metadata for sample in mrcr(data="set.parquet").dataset]
    assert Counter(sample["asked_needle"] for sample in samples) == {1: 10, 2: 10, 3: 10, 4: 10}
    for shares in (
        [s["depth"] for s in samples],
        [(s["prompt_tokens"] + s["answer_tokens"]) / 8192 - 1 for s in samples],
    ):
        assert sorted(shares) == pytest.approx([(n + 0.5) / 40 for n in range(40)], abs=0.1)
    # Counting keys doesn't find the needles either.
    assert all(Counter(ask for ask, _ in turns).most_common(3)[2][1] == 4 for turns in turns_of("set.parquet"))


def test_ordinals():
    generate_set("set.parquet", needles=23, bins="4k-8k", per_bin=23)
    asked = {sample.input.split()[4] for sample in mrcr(data="set.parquet").dataset}
    assert {"1st", "2nd", "3rd", "4th", "11th", "12th", "13th", "21st", "22nd", "23rd"} <= asked


def test_the_same_seed_gives_the_same_bytes_and_the_set_is_called_custom():
    made = [generate_set(f"{name}.parquet", **SMALL, seed=seed) for name, seed in (("a", 1), ("b", 1), ("c", 2))]
    assert made[0].path.read_bytes() == made[1].path.read_bytes() != made[2].path.read_bytes()
    log = run(mrcr(data="a.parquet"))
    assert results(log) == ["right_needle"] * 2
    record = log.eval.metadata["mrcr"]
    assert record["dataset"] == "custom"
    assert record["recipe"]["seed"] == 1
    assert record["recipe"]["writings"] == "built-in"
    assert all(words in write_report("logs") for words in ("Custom set", "not the official data"))


def test_a_set_opens_in_the_datasets_library():
    generate_set("set.parquet", **SMALL)
    rows = datasets.Dataset.from_parquet("set.parquet", cache_dir="hf")
    assert len(rows) == 2
    assert rows.column_names[:3] == ["prompt", "answer", "random_string_to_prepend"]


def test_the_demo_keeps_its_bytes():
    """Stored logs of the demo name these hashes, and can't be resumed on other files."""
    hashes = [hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in sorted(DEMO_FOLDER.glob("*/*.parquet"))]
    assert hashes == ["49a38ea124e1", "6cbd8290292b", "902091045b76"]


def test_an_mrcr_sets_turns_are_dealt_anew():
    source = DEMO_FOLDER / "4needle" / "4needle_0.parquet"
    generate_set("set.parquet", needles=3, bins="8k-16k", per_bin=2, writings=source)
    assert {turn for row in turns_of("set.parquet") for turn in row} < {
        turn for row in turns_of(source) for turn in row
    }
    assert check_data(data="set.parquet").findings == []


def test_documents_are_the_haystack():
    Path("docs/2024").mkdir(parents=True)
    texts = {name: "\n\n".join(prose(f"{name} {n}") for n in range(50)) for name in ("lease.txt", "2024/nda.md")}
    for name, text in texts.items():
        Path("docs", name).write_text(text, "utf-8")
    generate_set("set.parquet", **SMALL, documents="docs", writings=own_writings())
    assert check_data(data="set.parquet").findings == []
    for turns in turns_of("set.parquet"):
        passages = [text for ask, text in turns if ask.startswith("write a passage from")]
        assert all(any(passage in text for text in texts.values()) for passage in passages)
        assert sum(map(len, passages)) > 0.7 * sum(len(text) for _, text in turns)
    with pytest.raises(MrcrError, match=r"Add [\d,]+ tokens .* of documents"):
        generate_set("long.parquet", bins="32k-64k", documents="docs")


@pytest.mark.parametrize(
    ("material", "options", "message"),
    [
        ({"keys": 5}, {}, r"needs 7,168 tokens.*Add [\d,]+ tokens"),
        ({}, {"needles": 6}, "the most that a key has is 4. Add 2 more"),
        ({"keys": 1}, {}, "Only one key"),
        ({"words": 2000, "keys": 3}, {}, "too long for the bin 4k-8k"),
        ({}, {"needles": 65}, "from 2 to 64"),
        ({}, {"bins": "16m-32m"}, "8m-16m"),
        ({}, {"bins": "2k-4k"}, "4k tokens is the floor"),
        ({}, {"model": "a/b"}, "Give one of them"),
    ],
)
def test_a_request_that_cannot_be_met_leaves_no_file(material, options, message):
    with pytest.raises(MrcrError, match=message):
        generate_set("set.parquet", **SMALL | options, writings=own_writings(**material))
    assert [path.name for path in Path().iterdir()] == ["own.jsonl"]


def test_an_existing_file_is_replaced_only_by_force_and_only_by_a_whole_set():
    Path("set.parquet").write_bytes(b"mine")
    command = ["generate", "set.parquet", "--bins", "4k-8k", "--per-bin", "4"]
    assert "--force" in mrcr_command(*command).stderr
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        full = mrcr_command(*command, "--force")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not write" in full.stderr
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("set.parquet", b"mine")]
    assert "-T data=set.parquet" in mrcr_command(*command, "--force").stdout


@pytest.mark.parametrize(("needles", "questions", "per_bin"), [(2, 10, 20), (8, 10, 16), (4, 3, 8), (3, 50, 6)])
def test_a_chats_questions_differ_only_in_the_last_message(needles, questions, per_bin):
    made = generate_set(
        "set.parquet", needles=needles, bins="4k-8k,16k-32k", per_bin=per_bin, questions_per_chat=questions
    )
    audit = check_data(data="set.parquet")
    assert audit.findings == []
    assert audit.rows == made.rows
    assert made.recipe["questions_per_chat"] == questions
    chats = defaultdict(list)
    for turns, row in zip(turns_of("set.parquet"), pq.read_table("set.parquet").to_pylist(), strict=True):
        assert len(set(turns)) == len(turns)
        chats[tuple(turns)].append(turns[row["desired_msg_index"] // 2])
    sizes = [min(questions, per_bin - start) for start in range(0, per_bin, questions)]
    assert [len(set(asked)) for asked in chats.values()] == sizes * 2
    assert all(len(dict(asked)) == len(asked) for asked in list(chats.values())[len(sizes) :])  # a key each, given room

    samples = [sample.metadata for sample in mrcr(data="set.parquet", bins="16k-32k").dataset]
    assert len({sample["transcript"] for sample in samples}) == len(sizes)
    assert set(Counter(sample["asked_needle"] for sample in samples).values()) == {per_bin // needles}
    depths = sorted(sample["depth"] for sample in samples)
    assert depths == pytest.approx([(n + 0.5) / per_bin for n in range(per_bin)], abs=0.15)


def test_too_few_keys_for_the_questions():
    with pytest.raises(MrcrError, match="need 5 keys"):
        generate_set(
            "set.parquet", needles=2, bins="4k-8k", per_bin=10, questions_per_chat=10, writings=own_writings(4, 40)
        )
