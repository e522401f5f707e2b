"""What the user has asked a resume or a top-up to do differently."""

from dataclasses import dataclass, field
from typing import Any

from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.providers.price_book import PriceBook

LENGTH_FILTERS = ("max_row_tokens", "max_words")
WIDENING = ("per_bin", "bins", *LENGTH_FILTERS)
SENDING = ("batch_tokens", "chats_ahead")


@dataclass(frozen=True)
class Changes:
    model_args: dict[str, Any] = field(default_factory=dict)
    model_base_url: str | None = None
    extra_headers: object = None
    config: dict[str, Any] = field(default_factory=dict)
    task_args: dict[str, Any] = field(default_factory=dict)
    epochs: int | None = None
    overflow: bool = False
    lift_limits: bool = False
    force: bool = False
    trust: bool = False
    is_dry_run: bool = False
    prices: PriceBook = field(default_factory=PriceBook)

    def __post_init__(self) -> None:
        if others := [name for name in self.task_args if name not in (*WIDENING, *SENDING, "data")]:
            raise MrcrError(
                f"-T {others[0]} can't be given here: it would make another measurement, or is no option. "
                f"-T {', '.join(WIDENING)} add rows, and -T data says where its data has moved."
            )

    def task_args_among(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.task_args.items() if name in names}
