"""Token counts."""

import json
import random

import pytest
import tiktoken
from support.rows import make_row, write_rows

from inspect_mrcr import MrcrError, mrcr


def test_text_that_would_crash_the_tokenizer_is_refused():
    with pytest.raises(MrcrError, match="whitespace characters in a row"):
        mrcr(data=write_rows("rows.jsonl", [make_row(0, ["a" + " " * 2_000_000, "b"])]))


def test_each_distinct_text_is_tokenised_once(cache, monkeypatch):
    seen, encode = [], tiktoken.Encoding.encode_ordinary

    def spy(self, text, **options):
        seen.append(text)
        return encode(self, text, **options)

    monkeypatch.setattr(tiktoken.Encoding, "encode_ordinary", spy)
    data = write_rows("rows.jsonl", [make_row(0, asked=1), make_row(0, asked=2), make_row(1)])
    mrcr(data=data)
    mrcr(data=data)
    assert len(seen) == len(set(seen)) > 10


def test_token_counts_are_tiktokens_on_seeded_awkward_texts():
    rng, encoding = random.Random(5), tiktoken.get_encoding("o200k_base")
    pieces = ["", " ", "\n\n", "'s", "12", "é", "日本", "<|", "|>", "<|endofprompt|>", "word", "."] * 9
    pieces += ["<|endoftext|>", "\ud83d"]
    rows = [make_row(n, ["".join(rng.choices(pieces, k=6)) for _ in range(4)]) for n in range(40)]
    for sample in mrcr(data=write_rows("rows.jsonl", rows)).dataset:
        texts = [message["content"] for message in json.loads(rows[sample.metadata["index"]]["prompt"])]
        assert sample.metadata["prompt_tokens"] == sum(len(encoding.encode_ordinary(text)) for text in texts)
        assert sample.metadata["answer_tokens"] == len(encoding.encode_ordinary(sample.target))
