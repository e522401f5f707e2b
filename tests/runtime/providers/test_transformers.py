"""Inspect's `hf/` provider, with a stand-in for the library."""

import sys
from types import SimpleNamespace

from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage
from support.rows import task_with_turns
from support.running import mrcr_command, results, run

from inspect_mrcr import report_rows
from inspect_mrcr.runtime.providers.servers.transformers import window_in


class StandInForTransformers(ModelAPI):
    """As the real one does, it refuses to sample at temperature 0, takes any length and gives no stop reason."""

    def __init__(self, model_name, base_url, api_key, config, max_position_embeddings=4096):
        super().__init__(model_name, base_url, api_key, config=config)
        facts = SimpleNamespace(to_dict=lambda: {"max_position_embeddings": max_position_embeddings})
        self.model = SimpleNamespace(config=SimpleNamespace(get_text_config=lambda: facts))
        self.tokenizer = lambda chat, **options: {"input_ids": range(len(chat) // 2)}
        self.tokenizer_call_args, self.do_sample = {}, True

    def hf_chat(self, messages, tools):
        return "".join(message.text for message in messages)

    async def generate(self, input, tools, tool_choice, config):
        if self.do_sample and config.temperature == 0:
            raise ValueError("`temperature` (=0.0) has to be a strictly positive float")
        output = ModelOutput.from_content(self.model_name, "Sampled" if self.do_sample else "Greedy", "unknown")
        prompt = len(self.hf_chat(input, tools)) // 2
        output.usage = ModelUsage(input_tokens=prompt, output_tokens=8, total_tokens=prompt + 8)
        return output


def test_transformers_runs_greedily_and_tells_a_cut_reply_and_an_overflow(monkeypatch):
    stand_in = SimpleNamespace(HuggingFaceAPI=StandInForTransformers)
    monkeypatch.setitem(sys.modules, "inspect_ai.model._providers.hf", stand_in)
    log = run(task_with_turns(3, 24), "hf/org/m", max_tokens=8)
    assert results(log) == ["output_cut", "context_overflow"]
    assert log.samples[0].output.completion == "Greedy"
    assert mrcr_command("resume", "logs", "--overflow", "-M", "max_position_embeddings=8192").exit_code == 0
    assert report_rows("logs")["outcome"].tolist() == ["output_cut"] * 2
    assert run(task_with_turns(3), "hf/org/m", temperature=1).samples[0].output.completion == "Sampled"


def test_a_stretched_window_is_read_from_the_config():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert window_in({"max_position_embeddings": 32768, "rope_scaling": yarn}) == 131072
    assert window_in({"n_positions": 1024}) == 1024
    assert window_in({}) is None
