"""What the commands print."""

import textwrap
from typing import TYPE_CHECKING

from inspect_mrcr._util.console import plain_grid, printable, shell_command
from inspect_mrcr.calls.timing import duration

if TYPE_CHECKING:
    from inspect_mrcr.commands.check import Audit
    from inspect_mrcr.commands.generate import GeneratedSet
    from inspect_mrcr.commands.plan.results import SweepPlan
    from inspect_mrcr.commands.prepare import PreparedData


WIDTH = 80


def _count(number: int | None) -> str:
    return "unknown" if number is None else f"{number:,}"


def _rows_by_bin(rows: dict[str, int]) -> str:
    return plain_grid(["Bin", "Rows"], [[bin, _count(n)] for bin, n in (*rows.items(), ("all", sum(rows.values())))])


def plan_text(plan: "SweepPlan") -> str:
    sizes = [(bin.rows, bin.prompt_tokens, bin.answer_tokens) for bin in plan.bins]
    cells = [[str(bin.needles), bin.bin, *map(_count, size)] for bin, size in zip(plan.bins, sizes, strict=True)]
    cells.append(["", "all", *(_count(sum(column)) for column in zip(*sizes, strict=True))])
    blocks = [
        f"Data: {plan.dataset} (revision {plan.revision})",
        plain_grid(["Needles", "Bin", "Rows", "Prompt tokens", "Answer tokens"], cells),
    ]
    if plan.models:
        blocks += _model_blocks(plan)
    caveat = " Questions on one chat are not independent, so expect somewhat less." if plan.shares_chats else ""
    blocks.append(
        textwrap.fill(
            f"Precision of {plan.figure}: within {plan.half_width:.3f} either way (95%). Between two models that "
            f"disagree on a quarter of the rows, it can detect a difference of "
            f"{plan.detectable_difference:.3f}.{caveat} `mrcr report --rank-by {plan.figure}` gives it.",
            WIDTH,
        )
    )
    if plan.batch_rounds:
        blocks.append(f"Within that limit, each model's batches take about {plan.batch_rounds} rounds.")
    return "\n\n".join(
        [*blocks, f"To run it, and then `mrcr resume` on its log folder if any rows fail:\n{plan.command}"]
    )


def _model_blocks(plan: "SweepPlan") -> list[str]:
    def cost(dollars: float | None) -> str:
        return "unknown" if dollars is None else f"${dollars:,.2f}"

    cells = [
        [m.model, *map(_count, (m.window, m.fit, m.borderline, m.too_long, m.prompt_tokens)), cost(m.least_cost)]
        for m in plan.models
    ]
    blocks = [
        plain_grid(["Model", "Window", "Fit", "Borderline", "Too long", "Prompt tokens", "Cost, at least"], cells)
    ]
    blocks += [f"{m.model} will take about {duration(m.seconds)}." for m in plan.models if m.seconds]
    blocks += [textwrap.fill(f"{m.model}: {remark}", WIDTH) for m in plan.models for remark in m.remarks]
    if any(model.cache_read_tokens for model in plan.models):
        cells = [[m.model, _count(m.cache_write_tokens), _count(m.cache_read_tokens)] for m in plan.models]
        blocks.append(plain_grid(["Model", "Written to its cache", "Read from it"], cells))
        blocks.append("These are priced as input, unless you give --price IN,OUT,READ,WRITE.")
    remark = (
        f"Total: {cost(plan.total_cost)}. The cost is a lower bound: it leaves out reasoning and long-context "
        "surcharges. Borderline rows are within 10% of the window, which is how much tokenizers differ. Give what is "
        "unknown with --window, --price or --model-cost-config."
    )
    return [*blocks, textwrap.fill(remark, WIDTH)]


def prepared_text(prepared: "PreparedData", folder: str | None) -> str:
    done = f"Copy {folder} over, and run with -T data= set to it." if folder else "Ready: a run needs only the model."
    title = f"{prepared.dataset} (revision {prepared.revision}), {prepared.needles} needles, SHA-256 {prepared.sha256}"
    return f"{title}\n{_rows_by_bin(prepared.rows)}\n{done}\n"


def audit_text(audit: "Audit") -> str:
    needles = ", ".join(map(str, audit.needles))
    blocks = [f"{audit.dataset} (revision {audit.revision}), {needles} needles", _rows_by_bin(audit.rows)]
    if not audit.findings:
        return "\n\n".join([*blocks, "No findings."])
    cells = [[str(finding.index), finding.id, finding.kind, finding.detail] for finding in audit.findings]
    rows = len({finding.id for finding in audit.findings})
    blocks += [
        plain_grid(["Index", "Id", "Finding", "Detail"], cells),
        f"Findings: {len(cells)}. Rows affected: {rows}.",
    ]
    return "\n\n".join(blocks)


def generated_text(made: "GeneratedSet") -> str:
    command = shell_command(["inspect", "eval", "inspect_mrcr/mrcr", "-T", f"data={made.path}", "--model", "MODEL"])
    return f"{_rows_by_bin(made.rows)}\n\nWrote a custom set. To run it:\n{printable(command)}"
