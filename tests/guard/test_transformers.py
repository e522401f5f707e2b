"""Inspect's `hf/` provider, with a stand-in for the library."""

import sys
from types import SimpleNamespace

import pytest
from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage
from support.rows import task_with_turns
from support.running import mrcr_command, results, run

from inspect_mrcr import report_rows


class StandInForTransformers(ModelAPI):
    """As the real one does, it refuses to sample at temperature 0, takes any length and needs a cap."""

    def __init__(self, model_name, base_url, api_key, config, max_position_embeddings=4096, writes=9, **more):
        super().__init__(model_name, base_url, api_key, config=config)
        facts = SimpleNamespace(to_dict=lambda: {"max_position_embeddings": max_position_embeddings} | more)
        self.model = SimpleNamespace(config=SimpleNamespace(get_text_config=lambda: facts))
        self.tokenizer = lambda chat, **options: {"input_ids": range(len(chat) // 2)}
        self.tokenizer_call_args, self.do_sample = {}, True
        self.writes = writes

    def max_tokens(self):
        return 2048

    def collapse_user_messages(self):
        return True

    def hf_chat(self, messages, tools):
        if "strict" in self.model_name and messages[1].role == "user":
            raise ValueError("Conversation roles must alternate user/assistant/user/assistant/...")
        return "".join(message.text for message in messages)

    async def generate(self, input, tools, tool_choice, config):
        if self.do_sample and config.temperature == 0:
            raise ValueError("`temperature` (=0.0) has to be a strictly positive float")
        written = min(self.writes, config.max_tokens)
        stop = "max_tokens" if written < self.writes else "stop"
        output = ModelOutput.from_content(self.model_name, "Sampled" if self.do_sample else "Greedy", stop)
        prompt = len(self.hf_chat(input, tools)) // 2
        output.usage = ModelUsage(input_tokens=prompt, output_tokens=written, total_tokens=prompt + written)
        return output


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    module = SimpleNamespace(HuggingFaceAPI=StandInForTransformers)
    monkeypatch.setitem(sys.modules, "inspect_ai.model._providers.hf", module)


@pytest.mark.parametrize(
    ("window", "writes", "stop"),
    [(8192, 5000, "stop"), (2**17, 5000, "stop"), (2**17, 50_000, "stop"), (8192, 50_000, "max_tokens")],
)
def test_only_the_window_ends_a_reply(window, writes, stop):
    log = run(task_with_turns(3), "hf/org/m", model_args={"max_position_embeddings": window, "writes": writes})
    output = log.samples[0].output
    assert output.stop_reason == stop
    assert output.usage.total_tokens <= window


def test_transformers_runs_greedily_and_tells_a_cut_reply_and_an_overflow():
    log = run(task_with_turns(3, 24), "hf/org/m", max_tokens=8)
    assert results(log) == ["output_cut", "context_overflow"]
    assert log.samples[0].output.completion == "Greedy"
    assert mrcr_command("resume", "logs", "--overflow", "-M", "max_position_embeddings=8192").exit_code == 0
    assert report_rows("logs")["outcome"].tolist() == ["output_cut"] * 2
    assert run(task_with_turns(3), "hf/org/m", temperature=1).samples[0].output.completion == "Sampled"


def test_a_stretched_window_is_read_from_the_config():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
    assert run(task_with_turns(3), "hf/org/m", model_args={"rope_scaling": yarn}).samples[0].metadata["window"] == 16384


@pytest.mark.parametrize(("name", "is_joined"), [("m", False), ("strict", True)])
def test_the_opening_turns_are_joined_only_for_a_template_that_refuses_them(name, is_joined):
    [sample] = run(task_with_turns(3), f"hf/org/{name}").samples
    assert sample.output.completion == "Greedy"
    assert sample.metadata["joined_turns"] == is_joined
