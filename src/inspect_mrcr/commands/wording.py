"""What the commands print."""

from typing import TYPE_CHECKING

from inspect_mrcr._util.console import plain_grid, printable, shell_command

if TYPE_CHECKING:
    from inspect_mrcr.commands.check import Audit
    from inspect_mrcr.commands.generate import GeneratedSet
    from inspect_mrcr.commands.prepare import PreparedData


def _rows_by_bin(rows: dict[str, int]) -> str:
    return plain_grid(["Bin", "Rows"], [[bin, f"{n:,}"] for bin, n in (*rows.items(), ("all", sum(rows.values())))])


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
    holds = f"{made.distinct_texts:,} distinct texts and {made.distinct_answers:,} distinct answers"
    return f"{_rows_by_bin(made.rows)}\n\nWrote a custom set with {holds}. To run it:\n{printable(command)}"
