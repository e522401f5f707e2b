"""`--batch`, through the real clients."""

import pytest
from inspect_ai.model import BatchConfig
from support.api_bodies import Failure
from support.rows import make_row, row_of, write_rows
from support.running import results, run
from support.servers import BAD_LUCK

from inspect_mrcr import mrcr, resume_runs
from inspect_mrcr.runtime.batches import BATCH_OUTLIVES_US

QUICK = BatchConfig(size=100, tick=0.05, send_delay=0.5)


def rows(count):
    return write_rows("rows.jsonl", [make_row(n, tokens=5000) for n in range(count)])


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_answers_overflows_and_failures(server, client, warnings):
    failures = {1: Failure(400, "prompt is too long: 9 tokens > 8 maximum"), 2: BAD_LUCK}
    server.script = lambda request: failures.get(row_of(request), request.answer)
    answer, overflow, failure = results(run(mrcr(data=rows(3)), **server.model(client), batch=QUICK))
    assert answer == "right_needle"
    assert overflow == "context_overflow"
    assert "Bad luck" in failure
    assert sum(len(batch.bodies) for batch in server.batches.values()) == 3
    assert warnings.count(BATCH_OUTLIVES_US) == 1


@pytest.mark.parametrize("count", [1, 5])
def test_the_limit_on_enqueued_tokens_is_named_and_its_cure_works(server, count):
    server.enqueued_limit = 1
    errors = results(run(mrcr(data=rows(count)), **server.model("openai"), batch=QUICK))
    assert all("enqueued tokens" in error and "-T batch_tokens=" in error for error in errors)
    server.enqueued_limit, server.batches = 14_000, {}
    [line] = resume_runs("logs", task_args={"batch_tokens": 14_000})
    assert line.lacking == 0
    assert len(server.requests) == count
    assert {batch.status for batch in server.batches.values()} == {"completed"}


@pytest.mark.parametrize("client", ["openai", "anthropic"])
def test_a_bad_key_gets_a_short_message(server, client):
    server.key_is_bad = True
    log = run(mrcr(data=rows(2)), **server.model(client), batch=QUICK)
    assert "Key refused" in log.error.message
    assert len(log.error.message) < 200
