"""Runs the shell blocks of the gate guides against real vLLM. The small model scores 0, as each verdict must say."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from starting import MODEL, answers_at, held_port, needs_servers, vllm
from support.running import BIN, ROOT

from inspect_mrcr import report_rows

pytestmark = needs_servers
GUIDES = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("gate.md", "nightly.md"))
ONE_COMMAND, MAKE_SET, LONGER_WAY, IN_CI, SAVE_BASELINE = re.findall(r"(?ms)^```sh\n(.*?)^```$", GUIDES)
ONLY_GUESSES = "Undecided: the baseline is not clearly better than guessing"


@pytest.fixture
def ports():
    with held_port() as first, held_port() as second:
        yield first, second


@pytest.fixture
def candidate(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "candidate")


def serving(port, model=MODEL):
    """The model would loop to the end of the window."""
    return vllm(8192, port, model, longest_reply=16)


def run_block(block, ports):
    """With the set that needs no download."""
    script = re.sub(r"compare (?=http)", "compare --data gate.parquet ", block)
    ours = {"8000": str(ports[0]), "8001": str(ports[1]), "NAME": "smol", "128k": "8k", "tokens 2000": "tokens 8"}
    script = re.sub("|".join(ours), lambda found: ours[found[0]], script)
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, encoding="utf-8")
    print(script, done.stderr, done.stdout, file=sys.stderr)
    assert done.returncode in (0, 3)
    return done.stdout


def test_two_servers_by_their_addresses_and_by_their_logs(ports, candidate):
    with serving(ports[0]), serving(ports[1], candidate):
        assert ONLY_GUESSES in run_block(MAKE_SET + ONE_COMMAND, ports)
        for side, port, model in zip(["baseline", "candidate"], ports, [MODEL, candidate], strict=True):
            rows = report_rows(list(Path("logs/gate").glob(f"*/{side}"))).dropna(subset="official")
            # A row that the server's own cap cut may have been asked once more, and each reply is on the bill.
            assert rows["output_tokens"].sum() == 16 * answers_at(port)
            assert 4 < len(rows) <= answers_at(port) < 1.5 * len(rows)
            [loaded] = set(rows["loaded_model"])
            assert re.fullmatch(rf"hidden-\w+/{model.name}", loaded)
        assert ONLY_GUESSES in run_block(LONGER_WAY, ports)


def test_a_saved_table_against_the_next_server_on_its_port(ports, candidate):
    one_port = ports[0], ports[0]
    with serving(ports[0]):
        run_block(MAKE_SET + SAVE_BASELINE, one_port)
    with serving(ports[0], candidate):
        assert ONLY_GUESSES in run_block(IN_CI, one_port)
    assert set(report_rows("logs/nightly")["id"]) <= set(report_rows("baseline.csv")["id"])
