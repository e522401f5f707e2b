"""Models that need no key and work from the messages alone: a ceiling, and two kinds of chance."""

import random

from inspect_ai.model import ChatMessage, GenerateConfig, ModelAPI, ModelOutput, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.log_schema import IMPORTED_PROVIDER
from inspect_mrcr.options.values import parse_choice
from inspect_mrcr.scoring.responses import conversation_in

NAMES = ("oracle", "random-needle", "random-reply")


@modelapi(name="mrcr")
class ReferenceModel(ModelAPI):
    """`mrcr/oracle`, `mrcr/random-needle` and `mrcr/random-reply`."""

    def __init__(
        self,
        model_name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        config: GenerateConfig | None = None,
    ) -> None:
        name = parse_choice("model", f"mrcr/{model_name}", [f"mrcr/{name}" for name in NAMES])
        super().__init__(name.removeprefix("mrcr/"), base_url, api_key, config=config or GenerateConfig())

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        conversation = conversation_in(input)
        question, wanted = conversation.question, conversation.wanted
        choices = {
            "oracle": [wanted] if wanted else [],
            "random-needle": conversation.needles,
            "random-reply": conversation.turns,
        }[self.model_name]
        if question is None or not choices:
            return ModelOutput.from_content(self.model_name, "The conversation has no such writing.")
        # Like a real model, it repeats itself at temperature 0 or with a seed, and otherwise doesn't.
        repeats = not config.temperature or config.seed is not None
        rng = random.Random(f"{config.seed} {question.text} {conversation.length}" if repeats else None)
        return ModelOutput.from_content(self.model_name, question.prefix + rng.choice(choices).text)


@modelapi(name=IMPORTED_PROVIDER)
class ImportedModel(ModelAPI):
    """`imported/NAME` stands in a log for whatever made the replies that `mrcr grade` was given."""

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        raise MrcrError(f"{self.model_name} can't be called: its replies were imported. Import more with `mrcr grade`.")
