"""A real vLLM is killed in the middle of a run."""

import time
from contextlib import ExitStack

import pytest
from starting import SMALL, answers_at, held_port, litellm, needs_servers, vllm
from support.processes import Command
from support.rows import make_row, write_rows

from inspect_mrcr import report_rows, resume_runs

pytestmark = needs_servers
ROWS = 10


@pytest.fixture(params=["alone", "behind LiteLLM"])
def kill_in_a_run(request):
    """Gives the run, which is still going, and the port that its vLLM had."""
    with ExitStack() as stack:

        def kill(*flags):
            port = stack.enter_context(held_port())
            with vllm(SMALL, port) as model:
                if request.param == "behind LiteLLM":
                    model = stack.enter_context(litellm(port, stack.enter_context(held_port())))
                data = write_rows("rows.jsonl", [make_row(n) for n in range(ROWS)])
                task = ["inspect_mrcr/mrcr", "-T", f"data={data}"]
                server = ["--model", model["model"], "--model-base-url", model["model_base_url"]]
                small = ["--max-tokens", 100, "--max-connections", 1, "--display", "plain"]
                process = Command("inspect", "eval", *task, *server, *small, *flags)
                stack.callback(process.stop)
                process.wait_until(lambda: answers_at(port) >= 2)
                time.sleep(0.3)  # vLLM logs an answer just before it sends it
            return process, port

        yield kill


def said_by(process):
    return " ".join(process.finish()[1].split())


def test_a_server_that_restarts_loses_nothing(kill_in_a_run):
    process, port = kill_in_a_run()
    with vllm(SMALL, port):
        output = said_by(process)
    assert "The run is retrying" in output
    assert report_rows("logs")["official"].count() == ROWS
    assert answers_at(port) == ROWS


def test_a_server_that_stays_dead_stops_the_run_and_a_resume_finishes_it(kill_in_a_run):
    process, port = kill_in_a_run("--max-retries", 1)
    assert "Stopped, because the server has answered nothing" in said_by(process)
    assert report_rows("logs")["official"].count() == answers_at(port)

    with vllm(SMALL, port):
        resume_runs("logs")
    assert report_rows("logs")["official"].count() == ROWS
    assert answers_at(port) == ROWS
