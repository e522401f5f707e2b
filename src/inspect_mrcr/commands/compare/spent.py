"""What top-ups have spent, for the progress lines and the verdict."""

from collections.abc import Iterator

from inspect_mrcr.ledger.runs import Run
from inspect_mrcr.ledger.spending import Spending, top_up_spending
from inspect_mrcr.report.wording import joined
from inspect_mrcr.runtime.providers.prices import PriceBook
from inspect_mrcr.runtime.timing import duration

SIDES = ("baseline", "candidate")


def spent_by_side(pairs: list[tuple[Run, Run]], prices: PriceBook) -> dict[str, Spending]:
    """It leaves out a side for which nothing was bought."""
    spent = {side: top_up_spending([pair[place] for pair in pairs], prices) for place, side in enumerate(SIDES)}
    return {side: spending for side, spending in spent.items() if spending.tokens_sent}


def spent_lines(spent: dict[str, Spending]) -> Iterator[str]:
    for side, spending in spent.items():
        amounts = [f"{spending.tokens_sent:,} tokens sent"]
        if spending.tokens_computed is not None:
            amounts.append(f"{spending.tokens_computed:,} computed by the server's count")
        if spending.output_tokens:
            amounts.append(f"{spending.output_tokens:,} of output")
        if spending.dollars is not None:
            amounts.append(f"${spending.dollars:,.2f}")
        amounts.append(duration(spending.seconds))
        yield f"Spent on the {side}: {joined(amounts)}."
