"""Opt-in: a real model, on an OpenAI-compatible server with an 8,192-token window.

    MRCR_TEST_SERVER=http://127.0.0.1:8080/v1 pytest tests/test_real_server.py -n 0

MRCR_TEST_DATA may name an absolute path to other data than the demo.
"""

import os

import pytest
from helpers import panel, run

from inspect_mrcr import mrcr

ADDRESS = os.environ.get("MRCR_TEST_SERVER")


@pytest.mark.skipif(not ADDRESS, reason="set MRCR_TEST_SERVER to a server's address")
def test_short_rows_are_answered_and_long_ones_overflow():
    task = mrcr(2, data=os.environ.get("MRCR_TEST_DATA", "demo"), bins="4k-16k", per_bin=3)
    log = run(task, "openai-api/local/model", model_base_url=ADDRESS, max_tokens=48, max_connections=1)
    assert log.status == "success"
    assert panel(log)["rows_4k-8k"] >= 2
    for sample in log.samples:
        found = sample.scores["mrcr_scorer"].metadata
        if sample.metadata["prompt_tokens"] > 9000:
            assert found["outcome"] == "context_overflow"
        elif found["outcome"] != "context_overflow":
            assert bool(sample.output.completion)
            assert found["prompt_cut"] is False
    assert panel(log)["unscored_8k-16k"] >= 2
