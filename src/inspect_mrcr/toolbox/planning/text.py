"""A plan, worded for people."""

from inspect_mrcr._util.console import duration, plain_grid, printable, wrapped
from inspect_mrcr.toolbox.planning.results import ModelPlan, SweepPlan

WIDTH = 100


def plan_text(plan: SweepPlan) -> str:
    blocks = [f"Data: {plan.dataset} (revision {plan.revision})", _bins(plan)]
    if plan.models:
        blocks.append(_models(plan))
    paragraphs = [f"{model.model}: {' '.join(model.remarks)}" for model in plan.models if model.remarks]
    if any(model.most_cost and not model.expected_cost for model in plan.models):
        paragraphs.append("To narrow a range, run a few rows and give their logs with --from.")
    paragraphs.append(_precision(plan))
    if plan.batch_rounds:
        paragraphs.append(f"Within that limit, each model's batches take about {plan.batch_rounds} rounds.")
    blocks += [wrapped(paragraph, WIDTH) for paragraph in paragraphs]
    if plan.report_command:
        blocks.append(
            f"A log doesn't keep these prices, so give them to the report too:\n{printable(plan.report_command)}"
        )
    commands = map(printable, plan.command.splitlines())
    blocks.append(
        "\n".join(["Run it with this, and then `mrcr resume` on its log folder if any rows fail:", *commands])
    )
    return "\n\n".join(blocks)


def _bins(plan: SweepPlan) -> str:
    sizes = [(bin.rows, bin.prompt_tokens, bin.answer_tokens) for bin in plan.bins]
    cells = [[str(bin.needles), bin.bin, *map(_count, size)] for bin, size in zip(plan.bins, sizes, strict=True)]
    cells.append(["", "all", *(_count(sum(column)) for column in zip(*sizes, strict=True))])
    return plain_grid(["Needles", "Bin", "Rows", "Prompt tokens", "Answer tokens"], cells)


def _models(plan: SweepPlan) -> str:
    header = ["Model", "Window", "Fit", "May fit", "Too long", "Cost"]
    cells = [
        [model.model, *map(_count, (model.window, model.fit, model.borderline, model.too_long)), _cost(model)]
        for model in plan.models
    ]
    if any(model.seconds for model in plan.models):
        header.append("Time")
        for row, model in zip(cells, plan.models, strict=True):
            row.append(f"about {duration(model.seconds)}" if model.seconds else "unknown")
    if len(cells) > 1 and plan.total_most_cost:
        cells.append(["all", "", "", "", "", _range(plan.total_least_cost, plan.total_most_cost), ""][: len(header)])
    return plain_grid(header, cells)


def _precision(plan: SweepPlan) -> str:
    flips = f"{plan.flip_rate:.0%} of the rows, as in the pilot" if plan.flip_rate else "a quarter of the rows"
    caveat = " Questions on one chat are not independent, so expect somewhat less." if plan.shares_chats else ""
    return (
        f"These rows give {plan.figure} within {plan.half_width:.3f} either way (95%). Between two runs that disagree "
        f"on {flips}, they can detect a difference of {plan.detectable_difference:.3f}.{caveat}"
    )


def _count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


def _range(least: float | None, most: float | None) -> str:
    return "unknown" if most is None else f"${least:,.2f} to ${most:,.2f}"


def _cost(model: ModelPlan) -> str:
    text = _range(model.least_cost, model.most_cost)
    return f"${model.expected_cost:,.2f} ({text})" if model.expected_cost else text
