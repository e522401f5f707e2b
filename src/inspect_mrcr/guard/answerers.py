"""Who answers each row, and whether that is the model which answered the run's earlier logs."""

from dataclasses import dataclass, field, replace

from inspect_ai.model import Model, ModelOutput

from inspect_mrcr.guard.requests import Received
from inspect_mrcr.log_schema import OTHER_MODEL_KEY
from inspect_mrcr.providers.table import is_deployment
from inspect_mrcr.rules.answerers import Answerer, answerer_in, as_name, is_another_model
from inspect_mrcr.scoring.endings import note_on
from inspect_mrcr.scoring.responses import body_of


@dataclass
class AnswererCheck:
    expected: list[Answerer] = field(default_factory=list)
    change: str | None = None
    """Why the run must stop, once another model has shown itself."""

    def needs_a_reply(self, loaded: str | None) -> bool:
        """Whether only a reply can show a change of model. What the server has loaded may have settled that."""
        return bool(self.expected) and not (loaded and any(each.loaded_model for each in self.expected))

    def of_reply(self, received: Received, model: Model, loaded: str | None) -> Answerer:
        named = Answerer() if received.is_rejection else answerer_in(body_of(received.call))
        name = as_name(received.model_header) or named.answered_by
        answerer = replace(named, answered_by=None if is_deployment(name, str(model)) else name, loaded_model=loaded)
        self.check(answerer, received.output)
        return answerer

    def check(self, answerer: Answerer, output: ModelOutput | None = None) -> None:
        """Another model's output is marked, so that the scorer leaves it out."""
        if is_another_model(answerer, self.expected):
            before = " and ".join(map(str, self.expected))
            self.change = f"The model has changed: this run was answered by {before}, and now it is {answerer}."
            if output:
                note_on(output, OTHER_MODEL_KEY, self.change)
