"""Real Ollama, llama-server and transformers. The script `run` beside this file installs them and runs these."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from helpers import run

from inspect_mrcr import MrcrError, compare_runs, mrcr, report_rows, report_table, resume_runs

FOLDER = Path(os.environ.get("MRCR_REAL_SERVERS", ""))
SMALL, LARGE = 10_240, 65_536
pytestmark = pytest.mark.skipif(not FOLDER.name, reason="run tests/real_servers/run")


@contextmanager
def serving(command_for_port, port=0):
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    command, env = command_for_port(port)
    with Path("server.log").open("ab") as log:
        process = subprocess.Popen(list(map(str, command)), env=os.environ | env, stdout=log, stderr=log)
    try:
        while not is_up(port):
            assert process.poll() is None, Path("server.log").read_text("utf-8")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def is_up(port):
    with suppress(httpx.HTTPError):
        return httpx.get(f"http://127.0.0.1:{port}/v1/models").is_success
    return False


@contextmanager
def ollama(window):
    program = FOLDER / "ollama/bin/ollama"
    env = {"HOME": str(FOLDER), "OLLAMA_CONTEXT_LENGTH": str(window), "OLLAMA_NO_CLOUD": "1"}
    with serving(lambda port: ([program, "serve"], env | {"OLLAMA_HOST": f"127.0.0.1:{port}"})) as address:
        Path("Modelfile").write_text(f"FROM {FOLDER / 'model'}", "utf-8")
        client = os.environ | env | {"OLLAMA_HOST": address.removesuffix("/v1")}
        subprocess.run([program, "create", "smol"], env=client, check=True, capture_output=True)
        yield {"model": "ollama/smol", "model_base_url": address}


def gguf():
    with ollama(SMALL):  # which converts the model
        return max((FOLDER / ".ollama/models/blobs").iterdir(), key=lambda blob: blob.stat().st_size)


@contextmanager
def llama_cpp(window, model=None, port=0):
    command = [FOLDER / "llama.cpp/bin/llama-server", "-m", model or gguf(), "--alias", "smol", "-c", window, "-np", 1]
    with serving(lambda port: ([*command, "--host", "127.0.0.1", "--port", port], {}), port) as address:
        yield {"model": "openai-api/local/smol", "model_base_url": address}


@contextmanager
def transformers(window):
    yield {"model": f"hf/{FOLDER / 'model'}", "model_args": {"max_position_embeddings": window}}


@pytest.mark.parametrize("start", [ollama, llama_cpp, transformers])
def test_rows_beyond_the_window_are_unscored_until_it_is_larger(start):
    with start(SMALL) as model:
        log = run(mrcr(2, data="demo", bins="4k-8k,16k-32k", per_bin=2), **model, max_tokens=8)
    assert log.status == "success"
    rows = report_rows("logs").set_index("bin")
    print(rows[["id", "outcome", "input_tokens"]], file=sys.stderr)
    assert set(rows["outcome"]["4k-8k"]) == {"output_cut"}
    assert set(rows["outcome"]["16k-32k"]) == {"context_overflow"}
    assert set(report_table("logs")["window"]) == {SMALL}

    with start(LARGE) as model:
        del model["model"]
        [line] = resume_runs("logs", overflow=True, **model)
    rows = report_rows("logs")
    print(rows[["id", "outcome", "input_tokens"]], file=sys.stderr)
    assert line.requests == 2
    assert rows["official"].count() == 4
    assert not rows["prompt_cut"].any()
    assert set(report_table("logs")["window"]) == {LARGE}
    assert rows["loaded_model"].nunique() == (0 if start is transformers else 1)


def test_on_one_port_a_quantisation_never_answers_for_its_baseline():
    original = gguf()
    subprocess.run([FOLDER / "llama.cpp/bin/llama-quantize", original, "q8.gguf", "Q8_0"], check=True)
    with llama_cpp(SMALL, original) as model:
        run(mrcr(2, data="demo", bins="4k-8k", per_bin=3), **model, max_tokens=8, log_dir="old")
    baseline = report_rows("old")
    with llama_cpp(SMALL, "q8.gguf", httpx.URL(model["model_base_url"]).port) as model:
        run(mrcr(2, data="demo", bins="4k-8k", per_bin=1), **model, max_tokens=8, log_dir="new")
        comparison = compare_runs("old", "new", top_up=True, budget_tokens="1m")
        with pytest.raises(MrcrError, match=r"q8\.gguf"):
            resume_runs("old", task_args={"per_bin": 4})
    assert comparison.by_needles[0].rows == 3
    assert report_rows("old").equals(baseline)
