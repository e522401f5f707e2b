"""The programs that stand in for a model."""

from collections import Counter

import anyio
import pytest
from inspect_ai.model import ChatMessageAssistant, ChatMessageUser, get_model
from support.rows import make_row, messages_of, write_rows
from support.running import assessed, run, scores

from inspect_mrcr import MrcrError, mrcr


def outcomes_of(model, rows):
    async def reply_to(row):
        messages = [
            ChatMessageUser(**m) if m["role"] == "user" else ChatMessageAssistant(**m) for m in messages_of(row)
        ]
        return (await get_model(model).generate(messages)).completion

    return Counter(assessed(row, anyio.run(reply_to, row)).outcome for row in rows)


def test_random_reference_models_land_at_chance():
    rows = [make_row(seed, 4, 1 + seed % 4, others=12) for seed in range(80)]
    needle, reply = (outcomes_of(f"mrcr/random-{name}", rows) for name in ("needle", "reply"))
    assert needle["right_needle"] == pytest.approx(20, abs=10)
    assert needle["right_needle"] + needle["wrong_needle"] == 80
    assert reply["distractor"] == pytest.approx(60, abs=10)


def test_the_oracle_does_not_see_the_target():
    row = make_row()
    [found] = scores(run(mrcr(data=write_rows("rows.jsonl", [row | {"answer": row["answer"][:10] + "999"}]))))
    assert found.value == 0
    assert found.metadata["outcome"] == "right_needle"
    assert "right answer is not the needle" in found.explanation
    with pytest.raises(MrcrError, match="mrcr/oracle, mrcr/random-needle"):
        get_model("mrcr/orakel")
