"""Real Ollama, llama-server, transformers, vLLM and LiteLLM. The script `run` beside this file runs these."""

import subprocess
import sys

import pytest
from starting import (
    FOLDER,
    LARGE,
    SMALL,
    gguf,
    held_port,
    litellm,
    llama_cpp,
    needs_servers,
    ollama,
    transformers,
    vllm,
    vllm_behind_litellm,
)
from support.api_bodies import Reply
from support.rows import row_of, task_of
from support.running import panel, run
from support.servers import stream_of

from inspect_mrcr import MrcrError, compare_runs, mrcr, report_rows, report_table, resume_runs

pytestmark = needs_servers


@pytest.fixture
def port():
    with held_port() as held:
        yield held


def demo(per_bin, bins="4k-8k"):
    return mrcr(2, data="demo", bins=bins, per_bin=per_bin)


@pytest.mark.parametrize("start", [ollama, llama_cpp, transformers, vllm, vllm_behind_litellm])
def test_rows_beyond_the_window_are_unscored_until_it_is_larger(start, port):
    with start(SMALL, port) as model:
        log = run(demo(2, "4k-8k,16k-32k"), **model, max_tokens=8)
    assert log.status == "success"
    rows = report_rows("logs").set_index("bin")
    print(rows[["id", "outcome", "input_tokens"]], file=sys.stderr)
    assert set(rows["outcome"]["4k-8k"]) == {"output_cut"}
    assert set(rows["outcome"]["16k-32k"]) == {"context_overflow"}
    assert set(report_table("logs")["window"]) == {SMALL}

    with held_port() as other_port, start(LARGE, other_port) as model:
        del model["model"]
        [line] = resume_runs("logs", overflow=True, **model)
    rows = report_rows("logs")
    print(rows[["id", "outcome", "input_tokens"]], file=sys.stderr)
    assert line.requests == 2
    assert rows["official"].count() == 4
    assert not rows["prompt_cut"].any()
    assert set(report_table("logs")["window"]) == {LARGE}
    assert rows["loaded_model"].nunique() == (0 if start in (transformers, vllm_behind_litellm) else 1)


def test_replies_that_break_off_behind_litellm_are_not_blamed_on_the_model(server, port):
    """The upstream is a stand-in for a perfect model. It breaks off its first reply to every other row."""

    def script(request):
        is_first = sum(each.prefix == request.prefix for each in server.requests) == 1
        is_broken = is_first and row_of(request) % 2
        text = request.answer[: len(request.answer) // 2] if is_broken else request.answer
        if not request.body.get("stream"):
            return Reply(text, "abort" if is_broken else "stop")
        ending = [] if is_broken else [{"delta": {}, "finish_reason": "stop"}]
        return stream_of({"delta": {"content": text}}, *ending)

    server.script = script
    with litellm(server.server_port, port) as model:
        model |= {"model": "litellm-proxy/smol"}
        by_default = panel(run(task_of(8), **model, model_args={"require_model_info": False}))
        server.requests = []
        streamed = panel(run(task_of(8), **model, model_args={"require_model_info": False, "stream": True}))
    print(by_default["mean"], streamed["mean"], file=sys.stderr)
    assert by_default["mean"] == 1
    assert by_default["rows_scored"] == 8
    assert streamed["mean"] < 0.9  # or LiteLLM has been mended, and may stream again


def test_what_ollama_cuts_behind_a_gateway_is_an_overflow(port):
    with held_port() as ollama_port, ollama(SMALL, ollama_port), litellm(ollama_port, port, "openai") as model:
        run(demo(4, "4k-32k"), **model, max_tokens=8)
    rows = report_rows("logs").set_index("bin")
    print(rows[["id", "outcome", "length", "input_tokens", "prompt_cut"]], file=sys.stderr)
    assert set(rows["outcome"]["4k-8k"]) == {"output_cut"}
    assert not rows["prompt_cut"]["4k-8k"].any()
    assert set(rows["outcome"]["16k-32k"]) == {"context_overflow"}


def test_transformers_writes_to_the_end_of_its_window(port):
    with transformers(SMALL, port) as model:
        run(demo(1), **model)
    [row] = report_rows("logs").itertuples()
    assert row.output_tokens > 2048
    assert row.input_tokens + row.output_tokens == SMALL


def assert_scored_as_loops(folder):
    rows = report_rows(folder)
    print(rows[["id", "outcome", "official", "output_tokens"]], file=sys.stderr)
    assert set(rows["outcome"]) == {"loop"}
    assert set(rows["official"]) == {0}


@pytest.mark.parametrize("start", [vllm, vllm_behind_litellm])
def test_a_loop_is_scored_whether_a_cap_or_vllm_ends_it(start, port):
    detection = {"repetition_detection": {"max_pattern_size": 20, "min_count": 20}}
    with start(SMALL, port) as model:
        run(demo(2), **model, max_tokens=500, log_dir="capped")
        run(demo(2), **model, extra_body=detection, log_dir="detected")
    assert_scored_as_loops("capped")
    assert_scored_as_loops("detected")
    assert report_rows("detected")["output_tokens"].max() < 100


def test_a_loop_that_ollama_ends_is_scored(port):
    with ollama(SMALL, port) as model:
        run(demo(2), **model)
    assert_scored_as_loops("logs")


def test_a_loop_ends_at_the_default_cap_and_not_with_the_window(port):
    with vllm(LARGE, port) as model:
        run(demo(1), **model)
    assert_scored_as_loops("logs")
    assert report_rows("logs")["output_tokens"].tolist() == [40_960]


def test_on_one_port_a_quantisation_never_answers_for_its_baseline(port):
    original = gguf()
    subprocess.run([FOLDER / "llama.cpp/bin/llama-quantize", original, "q8.gguf", "Q8_0"], check=True)
    with llama_cpp(SMALL, port, original) as model:
        run(demo(3), **model, max_tokens=8, log_dir="old")
    baseline = report_rows("old")
    with llama_cpp(SMALL, port, "q8.gguf") as model:
        run(demo(1), **model, max_tokens=8, log_dir="new")
        comparison = compare_runs("old", "new", top_up=True, budget_tokens="1m")
        with pytest.raises(MrcrError, match=r"q8\.gguf"):
            resume_runs("old", task_args={"per_bin": 4})
    assert comparison.by_needles[0].rows == 3
    assert report_rows("old").equals(baseline)
