"""The `mrcr` command: flags in, one function called, its result printed."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click
from dotenv import find_dotenv, load_dotenv

import inspect_mrcr
from inspect_mrcr._util.console import use_utf8_output
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr.log_schema import METRICS
from inspect_mrcr.options.values import parse_list, parse_switch, parse_yaml
from inspect_mrcr.runtime.inspect_adapter.versions import changes_explained

Command = Callable[..., None]
ANSWERING = ("compare", "resume", "check")
# In the context of any other command, once it has set out to give an answer.
IS_ANSWERING = "mrcr.is_answering"


class Commands(click.Group):
    """Status 1 is an answer of some commands, such as "the candidate is worse". So a fault in those exits with 2."""

    def invoke(self, ctx: click.Context) -> Any:
        use_utf8_output()
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.UsageError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if not (ctx.invoked_subcommand in ANSWERING or ctx.meta.get(IS_ANSWERING)):
                raise
            with suppress(OSError):
                _show(error)
            _drop_unwritten_output()
            sys.exit(2)


def _show(error: BaseException) -> None:
    if isinstance(error, click.ClickException):
        error.show()
    elif isinstance(error, OSError):
        MrcrError(f"{error}. Check the path and the free space.").show()
    elif isinstance(error, KeyboardInterrupt | click.Abort):
        go_on = getattr(error, "__notes__", ["The same command goes on from here."])
        MrcrError(" ".join(["Stopped.", *go_on])).show()
    else:
        traceback.print_exception(error)


def _drop_unwritten_output() -> None:
    """Python would try to write it again as it exits, and then change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add_to(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_to


source_options = _together(
    click.option("--task", help="mrcr or deepmind_mrcr_v2. By default the one that --data fits."),
    click.option("--data", help="demo, a file or folder, or a Hub dataset. By default the published set."),
    click.option("--needles", help="2, 4 or 8, or what a local set holds. By default 8, or the only count."),
    click.option("--revision", help="fixed (the default), original or a commit."),
)
selection_options = _together(
    click.option("--protocol", help="openai (the default) or helm."),
    click.option("--bins", help="Any lengths: 4k-128k, 100k-400k."),
    click.option("--per-bin", help="A seeded sample of so many rows from each bin: 10, or by bin 4k-32k:20,32k-64k:5."),
    click.option("--seed", help="The seed of that sample."),
    click.option("--max-row-tokens", help="Leave out longer rows: 131072, 128k, 1m."),
    click.option("--max-words", help="Leave out rows whose prompt has more words."),
)
price_options = _together(
    click.option(
        "--price",
        "prices",
        multiple=True,
        metavar="[MODEL=]IN,OUT",
        help="Dollars a million tokens, in place of the list price. With a tier: 2.5,15/272k:5,22.5.",
    ),
    click.option("--model-cost-config", metavar="FILE", help="Prices, in Inspect's file of them."),
)
trust_option = click.option(
    "--trust", is_flag=True, help="Use a solver or an address from a log that you have not run."
)
window_option = click.option("--window", "windows", multiple=True, metavar="[MODEL=]TOKENS", help="As served.")
bins_option = click.option("--bins", help="Labels or spans, such as 4k-8k or 4k-128k.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="inspect-mrcr")
def main() -> None:
    """Plan, prepare, resume, report and compare MRCR runs, and make fresh sets. Runs themselves are `inspect eval`."""
    load_dotenv(find_dotenv(usecwd=True))  # as `inspect` does, so that both see the same keys and folders


@main.command()
@source_options
@selection_options
@click.option("--epochs", default="1", help="How many times each row is run.")
@click.option("--model", "models", multiple=True, help="Repeat it, or list models with commas.")
@click.option("--model-base-url", help="The address of your own server.")
@click.option("--from", "pilot", multiple=True, metavar="LOGS", help="A few finished rows, to measure each model by.")
@window_option
@price_options
@click.option("--figure", help="The one whose precision counts, such as mean_to_128k. By default the area.")
@click.option("--budget", type=float, metavar="DOLLARS", help="Choose the most precise rows, for all models together.")
@click.option("--budget-tokens", metavar="TOKENS", help="The same, in prompt tokens that each model computes.")
@click.option("--budget-time", metavar="TIME", help="The same, in time: 45m, 2h. It needs --from.")
@click.option("--precision", type=float, help="Choose the cheapest rows that reach this, such as 0.03.")
@click.option("--reasoning-allowance", metavar="TOKENS", help="Allow this much a row. By default 8,000, if it reasons.")
@click.option("--batch", is_flag=True, help="Use the providers' batch APIs, where they have one.")
@click.option("--batch-tokens", metavar="TOKENS", help="The account's limit on enqueued tokens. Implies --batch.")
@click.option("--log-dir", default="logs/sweep", help="For the printed command.")
def plan(models: tuple[str, ...], windows: tuple[str, ...], prices: tuple[str, ...], **options: Any) -> None:
    """Print the size, cost and time of a sweep, and its command. --needles may be a list: 2,4,8."""
    with changes_explained():
        from inspect_mrcr.toolbox.planning.text import plan_text

    sweep = inspect_mrcr.plan_sweep(models, windows=_by_model(windows), prices=_by_model(prices), **options)
    click.echo(plan_text(sweep))


def _by_model(values: tuple[str, ...]) -> dict[str, str]:
    """`MODEL=VALUE` pairs. A bare value, under the empty name, is for every model that has none of its own."""
    return {model: value for model, _, value in (value.rpartition("=") for value in values)}


def _assignments(flag: str, values: tuple[str, ...]) -> dict[str, str]:
    if bare := [value for value in values if "=" not in value]:
        raise MrcrError(f"{flag} {bare[0]} has no value. Give it as NAME=VALUE.")
    return {name.replace("-", "_"): value for name, _, value in (value.partition("=") for value in values)}


@main.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("-M", "model_args", multiple=True, metavar="NAME=VALUE", help="Such as client_timeout=3600.")
@click.option("--model-base-url", help="The server's new address.")
@click.option("--max-connections", type=click.IntRange(min=1))
@click.option("--max-retries", type=click.IntRange(min=0))
@click.option("--batch", is_flag=False, flag_value="true", metavar="[ROWS|false]", help="Use the batch API.")
@click.option("--overflow", is_flag=True, help="Also run the rows that overflowed, or may have been cut.")
@click.option("-T", "task_args", multiple=True, metavar="NAME=VALUE", help="Such as per_bin=30 or data=PATH.")
@click.option("--epochs", help="Widen each line to this many.")
@click.option("--lift-limits", is_flag=True, help="Drop a solver's token, cost, message and time limits.")
@click.option("--line", help="Only the line with this in its name.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent.")
@click.option("--force", is_flag=True, help="Send rows that may be paid for already, or to a model that has changed.")
@trust_option
@price_options
def resume(
    logs: tuple[str, ...],
    model_args: tuple[str, ...],
    task_args: tuple[str, ...],
    prices: tuple[str, ...],
    batch: str | None,
    **options: Any,
) -> None:
    """Run the rows of LOGS that have no result. Exits 0 if every line is whole, 1 if not, 2 if it can't be done."""
    if batch is not None:
        options["batch"] = int(batch) if batch.isdecimal() else parse_switch("batch", batch)
    lines = inspect_mrcr.resume_runs(
        logs,
        model_args={name: parse_yaml(name, value) for name, value in _assignments("-M", model_args).items()},
        task_args=_assignments("-T", task_args),
        prices=_by_model(prices),
        **options,
    )
    lacking = sum(line.lacking for line in lines)
    click.echo(f"Rows with no result: {lacking:,}." if lacking else "Every line is whole.")
    sys.exit(1 if lacking else 0)


@main.command()
@source_options
@bins_option
@click.option("--to", metavar="DIR", help="Also write a folder to carry over and use as data=DIR.")
def prepare(needles: str | None, **options: Any) -> None:
    """Download and index data, so that a run needs no network but the model's. --needles may be a list."""
    with changes_explained():
        from inspect_mrcr.toolbox.preparing import prepared_text

    counts: list[str | None] = [*parse_list(needles or "")]
    for count in counts or [None]:
        click.echo(prepared_text(inspect_mrcr.prepare_data(needles=count, **options), options["to"]))


@main.command()
@source_options
@bins_option
@click.option("--format", type=click.Choice(["text", "json"]), default="text")
def check(format: str, **options: Any) -> None:
    """Solve each row from its text and list what is wrong. Exits 0 if clean, 1 on findings, 2 if unreadable."""
    with changes_explained():
        from inspect_mrcr.toolbox.checking import audit_text

    audit = inspect_mrcr.check_data(**options)
    click.echo(json.dumps(asdict(audit), indent=1) if format == "json" else audit_text(audit))
    sys.exit(1 if audit.findings else 0)


@main.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--format", default="table", help="table, md, latex, csv or json.")
@click.option("--metric", help=f"One of: {', '.join(METRICS)}. By default official.")
@click.option("--threshold", default=0.85, help="The mean that a bin must reach to count as effective context.")
@click.option("--baseline", metavar="NAME", help="Add paired differences from this line, or this saved table.")
@click.option("--overflow", default="unscored", help="Or zero, to count a row that overflowed as 0.")
@click.option("--rank-by", metavar="FIGURE", help="Such as auc_to_256k or 512k-1m.")
@click.option("--lengths", metavar="EDGES", help="Also cut the scores at these lengths, such as 32k,40k,48k.")
@click.option("--all", "show_all", is_flag=True, help="Show every table, and not just the answer.")
@click.option("--rows", is_flag=True, help="Print the per-row table, as CSV or JSON.")
@click.option("--replies", is_flag=True, help="Put the rows' texts in that table, and the worst rows on the page.")
@click.option("--published", metavar="FILE", help="More published figures to set beside the run.")
@window_option
@price_options
@click.option("--html", metavar="FILE", help="Also write a page that works offline.")
@click.option("--figures", metavar="DIR", help="Also write an overview and the other charts, as SVG, PNG and PDF.")
def report(logs: tuple[str, ...], windows: tuple[str, ...], prices: tuple[str, ...], **options: Any) -> None:
    """Report on LOGS: files, folders, bucket URLs, or tables that --rows printed."""
    click.echo(
        inspect_mrcr.write_report(logs, windows=_by_model(windows), prices=_by_model(prices), **options), nl=False
    )


@main.command()
@click.argument("baseline")
@click.argument("candidate")
@click.option("--margin", default=0.03, help="How far the candidate's figure may fall.")
@click.option("--bin-margin", default=0.15, help="How far any one bin may fall. 1 turns this off.")
@click.option("--top-up", is_flag=True, help="Run more rows until there is a verdict, or the budget is spent.")
@click.option("--budget", type=float, metavar="DOLLARS", help="What top-ups may spend on each side.")
@click.option("--budget-tokens", metavar="TOKENS", help="The same, in prompt tokens sent.")
@click.option("--budget-time", metavar="TIME", help="The same, in time: 45m, 2h.")
@price_options
@click.option("--figure", help="Such as auc_to_256k or 64k-128k. By default the area over the bins that both ran.")
@click.option("--metric", default="official", help=f"One of: {', '.join(METRICS)}.")
@click.option("--needles", help="Only these counts.")
@click.option("--force", is_flag=True, help="Go on if one model answered both sides, or a side's model has changed.")
@click.option("--same-server", is_flag=True, help="Both sides are at one address, which still serves both.")
@trust_option
@click.option("--model", multiple=True, help="The model at an address that offers several. Twice for two addresses.")
@click.option("--data", help="The set for an address. By default the other side's, or else the gate's own.")
@click.option("--bins", help="The lengths for an address. By default the other side's, or else up to 128k.")
@click.option("--log-dir", help="Where an address's run gets a new folder. By default logs/gate.")
@click.option("--format", type=click.Choice(["table", "md", "json"]), default="table")
def compare(baseline: str, candidate: str, format: str, prices: tuple[str, ...], **options: Any) -> None:
    """Gate a change. Each side is a server's address, a run's logs, or a table from `mrcr report --rows`.

    Exits 0 if the candidate is within the margin, 1 if it is worse, 3 if the rows can't tell, 2 on an error.
    """
    with changes_explained():
        from inspect_mrcr.toolbox.comparing.compare import EXIT_CODES
        from inspect_mrcr.toolbox.comparing.text import comparison_text

    comparison = inspect_mrcr.compare_runs(baseline, candidate, prices=_by_model(prices), **options)
    click.echo(comparison_text(comparison, format), nl=False)
    sys.exit(EXIT_CODES[comparison.verdict])


@main.command()
@click.argument("out")
@click.option("--needles", default="8", help="From 2 to 64.")
@click.option("--bins", default="4k-128k", help="Labels or spans, from 4k-8k up to 8m-16m.")
@click.option("--per-bin", default="20", help="Rows in each bin, up to 10,000.")
@click.option("--seed", default="0", help="The same inputs and seed give the same bytes.")
@click.option("--questions-per-chat", default="1", help="Rows that share a chat, and so a server's cache.")
@click.option("--writings", metavar="PATH", help="Your table or folder of texts, an MRCR set, or `official`.")
@click.option("--documents", metavar="PATH", help="Your .txt, .md, .docx and .pdf files, as the haystack.")
@click.option("--exclude", multiple=True, metavar="SET", help="Use no text of this set, or of `official`. Repeat it.")
@click.option("--key-column", default="key", help="In a table of writings, what each text is.")
@click.option("--text-column", default="text", help="In a table of writings, the text.")
@click.option("--model", help="Have this Inspect model write new texts.")
@click.option("--model-base-url", help="That model's address.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="A cap on each of its writings.")
@click.option("--max-connections", default=10, help="How many calls to make at once.")
@click.option("--yes", is_flag=True, help="In a terminal, don't ask before calling the model.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def generate(out: str, yes: bool, **options: Any) -> None:
    """Write a fresh set to OUT, a Parquet file in OpenAI's format."""
    with changes_explained():
        from inspect_mrcr.toolbox.synthesis.generate import generated_text

    asks = sys.stdin.isatty() and not yes
    confirm = (lambda calls: click.confirm("Go ahead?", err=True)) if asks else None
    click.echo(generated_text(inspect_mrcr.generate_set(out, confirm=confirm, **options)))


@main.command()
@click.argument("out")
@source_options
@selection_options
@click.option("--merge-user-turns", is_flag=True, help="Join the two opening user messages.")
@click.option("--flat", is_flag=True, help="Write context, question and answer as plain texts.")
@click.option("--for", "for_api", metavar="API", help="Write requests: openai-batch, anthropic-batch or gemini-batch.")
@click.option("--model", help="The model of those requests, by the provider's name for it.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="Their output cap.")
@click.option("--temperature", type=click.FloatRange(0, 2), help="By default the protocol's, if the model takes one.")
@click.option("--batch-tokens", metavar="TOKENS", help="Keep each file within the account's limit on enqueued tokens.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def export(out: str, **options: Any) -> None:
    """Write a selection's rows, with their conversations, to OUT: a .jsonl or .parquet file."""
    click.echo(f"Wrote {inspect_mrcr.export_rows(out, **options):,} rows.")


@main.command()
@click.argument("replies", nargs=-1, required=True)
@click.option("--name", help="What made the replies. A table from `mrcr report --replies` needs none.")
@source_options
@selection_options
@click.option("--log-dir", default="logs")
@click.option("--reply-column", help="By default reply. Any column may be a path, such as a.b.0.c.")
@click.option("--id-column", help="By default id.")
@click.option("--index-column", help="Find each row by its place in the source, from 0. An id such as row-7 will do.")
@click.option("--hash-column", help="Find each row by its prefix.")
@click.option("--gold-column", help="Find each row by its right answer, or check that.")
@click.option("--skip-unmatched", is_flag=True, help="Leave out replies that fit no row, or several.")
def grade(replies: tuple[str, ...], **options: Any) -> None:
    """Turn REPLIES into an ordinary log: a batch's results, lm-eval's samples, a table or another task's log.

    A table from `mrcr report --rows --replies` is checked instead, on your own copy of the data. That exits 0 if every
    score agrees and no row is left out, 1 if not, and 2 on an error.
    """
    with changes_explained():
        from inspect_mrcr.toolbox.replies.table_checks import are_to_be_checked, checks_text

    if not are_to_be_checked(replies, options["name"]):
        click.echo(f"Wrote {inspect_mrcr.grade_replies(replies, **options).location}")
        return
    click.get_current_context().meta[IS_ANSWERING] = True
    data, log_dir = options["data"], options["log_dir"]
    checks = [check for table in replies for check in inspect_mrcr.check_table(table, data=data, log_dir=log_dir)]
    click.echo(checks_text(checks))
    sys.exit(0 if all(check.holds for check in checks) else 1)
