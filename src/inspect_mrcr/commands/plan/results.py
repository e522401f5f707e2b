"""What `plan_sweep` returns. Throughout, None stands for unknown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BinPlan:
    needles: int
    bin: str
    rows: int
    prompt_tokens: int
    answer_tokens: int


@dataclass(frozen=True)
class ModelPlan:
    model: str
    window: int | None
    fit: int | None
    borderline: int | None
    too_long: int | None
    prompt_tokens: int
    """These are over all epochs, for the rows that are within the window by the bins' count."""
    least_cost: float | None
    """This and `most_cost` are the ends of its range, in dollars."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """These two are parts of `prompt_tokens`."""
    seconds: float | None = None
    """The run's length is known from a pilot."""
    remarks: tuple[str, ...] = ()
    """They say what the figures rest on."""
    most_cost: float | None = None
    expected_cost: float | None = None
    """It is known from a pilot."""


@dataclass(frozen=True)
class SweepPlan:
    dataset: str
    revision: str
    bins: list[BinPlan]
    models: list[ModelPlan]
    command: str
    total_cost: float | None
    """This and `total_most_cost` are the ends of the range for all the models, if each has a price."""
    figure: str
    half_width: float
    """That figure's 95% interval reaches at most this far either way, for one needle count and independent rows."""
    detectable_difference: float
    """Four runs in five would show this difference between two models."""
    shares_chats: bool
    batch_rounds: int | None
    """About this many batches must follow one another for each model, to stay within `batch_tokens`."""
    total_most_cost: float | None
    flip_rate: float | None
    """If the pilot has two runs, `detectable_difference` rests on the share of rows that flipped between them."""
    report_command: str | None = None
    """If the plan was given prices, this reports on the run at them."""
