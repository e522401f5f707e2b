"""Runs the shell blocks of the gate guides against real vLLM, with its ports and rows that a small model can read."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from starting import MODEL, answers_at, held_port, needs_servers, vllm
from support.running import BIN, ROOT

from inspect_mrcr import report_rows

pytestmark = needs_servers
WINDOW = 32_768
GUIDES = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("gate.md", "nightly.md"))
MAKE_SET, TWO_SERVERS, ONE_GPU, SAVE_BASELINE, IN_CI = re.findall(r"(?ms)^```sh\n(.*?)^```$", GUIDES)
RUN_FUNCTION = TWO_SERVERS.partition("run original")[0]
VERDICT = re.compile(r"^(Pass|Fail|Undecided):", re.MULTILINE)


@pytest.fixture
def ports():
    with held_port() as first, held_port() as second:
        yield first, second


@pytest.fixture
def candidate(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "candidate")


def run_block(block, ports):
    ours = {
        "8000": str(ports[0]),
        "8001": str(ports[1]),
        "vllm/NAME": "vllm/smol --max-tokens 8",
        "--per-bin 500": "--per-bin 60",
        "--writings official": "",
        "128k": "16k",
    }
    script = re.sub("|".join(ours), lambda found: ours[found[0]], RUN_FUNCTION + block)
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-e", "-c", script], env=env, capture_output=True, encoding="utf-8")
    print(script, done.stderr, done.stdout, file=sys.stderr)
    assert done.returncode in (0, 3)
    return done.stdout + done.stderr


def test_two_servers_and_then_ci(ports, candidate):
    with vllm(WINDOW, ports[0]), vllm(WINDOW, ports[1], candidate):
        assert VERDICT.search(run_block(MAKE_SET + TWO_SERVERS, ports))
        for side, port, model in zip(["original", "awq"], ports, [MODEL, candidate], strict=True):
            rows = report_rows(f"logs/{side}")
            assert rows["official"].count() == answers_at(port) > 4
            [loaded] = set(rows["loaded_model"])
            assert re.fullmatch(rf"hidden-\w+/{model.name}", loaded)

        baseline_answers = answers_at(ports[0])
        assert VERDICT.search(run_block(SAVE_BASELINE + IN_CI, ports))
        assert answers_at(ports[0]) == baseline_answers


def test_on_one_gpu(ports, candidate):
    before, after = re.split(r"# Stop the server.*", ONE_GPU)
    with vllm(WINDOW, ports[0]):
        run_block(MAKE_SET + before, ports)
    baseline = report_rows("logs/original")
    with vllm(WINDOW, ports[0], candidate):
        output = run_block(after, ports)
    assert "The baseline stays fixed" in output
    assert VERDICT.search(output)
    assert report_rows("logs/original").equals(baseline)
    assert report_rows("logs/awq")["official"].count() == len(baseline)
