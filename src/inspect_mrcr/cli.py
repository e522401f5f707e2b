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

Command = Callable[..., None]
# Status 1 is an answer of these commands, such as "the candidate is worse". So an error in them exits with 2.
ANSWERING = ("compare", "resume", "check", "grade")


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        use_utf8_output()
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.UsageError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if ctx.invoked_subcommand not in ANSWERING:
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


def _by_model(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """`MODEL=VALUE` pairs. A bare value, under the empty name, is for every model that has none of its own."""
    return {model: value for model, _, value in (value.rpartition("=") for value in values)}


def _assignments(context: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if bare := [value for value in values if "=" not in value]:
        raise MrcrError(f"{flag.opts[0]} {bare[0]} has no value. Give it as NAME=VALUE.")
    return {name.replace("-", "_"): value for name, _, value in (value.partition("=") for value in values)}


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add_to(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_to


source_options = _together(
    click.option("--task", help="mrcr for OpenAI's set, or deepmind_mrcr_v2. By default the one that --data fits."),
    click.option("--data", help="demo, a file or folder, or a Hub dataset. By default the published set."),
    click.option("--needles", help="The number of look-alike writings in a chat. By default 8, or a set's only count."),
    click.option("--revision", help="Of OpenAI's set: fixed (the default), original or a commit."),
)
selection_options = _together(
    click.option("--protocol", help="Whose settings to use: openai (the default) or helm."),
    click.option("--bins", help="The lengths of chat to take, in tokens, such as 4k-128k or 100k-400k."),
    click.option("--per-bin", help="Take this many rows from each bin of lengths: 10, or 4k-32k:20,32k-64k:5."),
    click.option("--seed", help="The seed by which --per-bin picks its rows. By default 0."),
    click.option("--max-row-tokens", help="Leave out rows with more tokens than this, such as 128k."),
    click.option("--max-words", help="Leave out rows whose prompt has more words than this."),
)
price_options = _together(
    click.option(
        "--price",
        "prices",
        multiple=True,
        callback=_by_model,
        metavar="[MODEL=]IN,OUT",
        help="Dollars for a million tokens, in place of the list price. With a tier: 2.5,15/272k:5,22.5.",
    ),
    click.option("--model-cost-config", metavar="FILE", help="A file of prices, in the form that Inspect reads."),
)
trust_option = click.option(
    "--trust", is_flag=True, help="Run the code, or send to the address, that someone else's log names."
)
window_option = click.option(
    "--window",
    "windows",
    multiple=True,
    callback=_by_model,
    metavar="[MODEL=]TOKENS",
    help="The context window that the server gives this model, if it isn't the advertised one.",
)
bins_option = click.option("--bins", help="The lengths of chat, in tokens, such as 4k-128k.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="inspect-mrcr")
def main() -> None:
    """Plan, finish, report on and compare runs of the MRCR benchmark. To start a run, use `inspect eval`."""
    load_dotenv(find_dotenv(usecwd=True))  # as `inspect` does, so that both see the same keys and folders


@main.command()
@source_options
@selection_options
@click.option("--epochs", default="1", help="How many times each row is run.")
@click.option(
    "--model", "models", multiple=True, help="A model to plan for. Repeat the flag, or list several with commas."
)
@click.option("--model-base-url", help="The address of your own server.")
@click.option(
    "--from",
    "pilot",
    multiple=True,
    metavar="LOGS",
    help="The logs of a small trial run, which make the cost and time more exact.",
)
@window_option
@price_options
@click.option("--figure", help="The figure to make precise, such as mean_to_128k. By default the AUC.")
@click.option(
    "--budget", type=float, metavar="DOLLARS", help="Choose the best rows that this buys, for all the models."
)
@click.option("--budget-tokens", metavar="TOKENS", help="Choose the best rows within this many uncached prompt tokens.")
@click.option("--budget-time", metavar="TIME", help="Choose the best rows within a time such as 2h. It needs --from.")
@click.option("--precision", type=float, help="Choose the cheapest rows whose 95% interval is within this, as in 0.03.")
@click.option(
    "--reasoning-allowance", metavar="TOKENS", help="The reasoning to allow for in each row. By default 8,000."
)
@click.option("--batch", is_flag=True, help="Use the providers' batch APIs, where they have one.")
@click.option("--batch-tokens", metavar="TOKENS", help="The account's limit on enqueued tokens. Implies --batch.")
@click.option("--log-dir", default="logs/sweep", help="Where the command that this prints will write its logs.")
def plan(models: tuple[str, ...], **options: Any) -> None:
    """Work out the cost and time of a run, and print its command.

    It calls no model. --needles may be a list, such as 2,4,8.
    """
    from inspect_mrcr.toolbox.planning.text import plan_text

    sweep = inspect_mrcr.plan_sweep(models, **options)
    click.echo(plan_text(sweep))


@main.command()
@click.argument("logs", nargs=-1, required=True)
@click.option(
    "-M",
    "model_args",
    multiple=True,
    callback=_assignments,
    metavar="NAME=VALUE",
    help="An argument for the model's client, such as client_timeout=3600.",
)
@click.option("--model-base-url", help="The server's new address.")
@click.option("--extra-headers", metavar="JSON", help="The values of the headers that the log has redacted.")
@click.option("--max-connections", type=click.IntRange(min=1), help="How many requests to have open at once.")
@click.option("--max-retries", type=click.IntRange(min=0), help="How often to retry a request that fails.")
@click.option(
    "--batch",
    is_flag=False,
    flag_value="true",
    metavar="[ROWS|false]",
    help="Use the batch API, or with false stop using it.",
)
@click.option(
    "--overflow", is_flag=True, help="Also run the rows that were too long for the model, or may have been cut."
)
@click.option(
    "-T",
    "task_args",
    multiple=True,
    callback=_assignments,
    metavar="NAME=VALUE",
    help="More rows, as in per_bin=30, or the data's new place, as in data=PATH.",
)
@click.option("--epochs", help="Add epochs until each run has this many.")
@click.option("--lift-limits", is_flag=True, help="Drop a solver's token, cost, message and time limits.")
@click.option("--line", help="Resume only the run that has this in its name.")
@click.option("--dry-run", is_flag=True, help="Print what would be sent and its cost, and send nothing.")
@click.option("--force", is_flag=True, help="Send rows that may be paid for already, or to a model that has changed.")
@trust_option
@price_options
def resume(logs: tuple[str, ...], model_args: dict[str, str], batch: str | None, **options: Any) -> None:
    """Run the rows of LOGS that have no result.

    Exits with 0 if every run is then complete, 1 if not, and 2 on an error.
    """
    if batch is not None:
        options["batch"] = int(batch) if batch.isdecimal() else parse_switch("batch", batch)
    if options["extra_headers"]:
        options["extra_headers"] = parse_yaml("--extra-headers", options["extra_headers"])
    arguments = {name: parse_yaml(name, value) for name, value in model_args.items()}
    lacking = sum(run.lacking for run in inspect_mrcr.resume_runs(logs, model_args=arguments, **options))
    click.echo(f"Rows with no result: {lacking:,}." if lacking else "Every run is complete.")
    sys.exit(1 if lacking else 0)


@main.command()
@source_options
@bins_option
@click.option("--to", metavar="DIR", help="Also write a folder that works as data=DIR on a machine with no network.")
def prepare(needles: str | None, **options: Any) -> None:
    """Download and index the data ahead of a run.

    The run then needs no network but the model's. --needles may be a list, such as 2,4,8.
    """
    from inspect_mrcr.toolbox.preparing import prepared_text

    counts: list[str | None] = [*parse_list(needles or "")]
    for count in counts or [None]:
        click.echo(prepared_text(inspect_mrcr.prepare_data(needles=count, **options), options["to"]))


@main.command()
@source_options
@bins_option
@click.option("--format", type=click.Choice(["text", "json"]), default="text", help="Text for people, or JSON.")
def check(format: str, **options: Any) -> None:
    """Look for faulty rows in a copy of the data.

    Exits with 0 if there are none, 1 if there are some, and 2 if it can't be read.
    """
    from inspect_mrcr.toolbox.checking import audit_text

    audit = inspect_mrcr.check_data(**options)
    click.echo(json.dumps(asdict(audit), indent=1) if format == "json" else audit_text(audit))
    sys.exit(1 if audit.findings else 0)


@main.command()
@click.argument("logs", nargs=-1, required=True)
@click.option("--format", default="table", help="table, md, latex, csv or json.")
@click.option("--metric", help=f"What to score by: {', '.join(METRICS)}. By default official.")
@click.option("--threshold", default=0.85, help="The score that a length must reach to count as effective context.")
@click.option("--baseline", metavar="NAME", help="Show how far each run is from this run, or from this saved table.")
@click.option("--overflow", default="unscored", help="Give zero to count a row that was too long for the model as 0.")
@click.option("--rank-by", metavar="FIGURE", help="The figure to rank by, such as auc_to_256k or 512k-1m.")
@click.option("--lengths", metavar="EDGES", help="Also give the scores between lengths such as 32k,40k,48k.")
@click.option("--all", "show_all", is_flag=True, help="Show every table, and not just the answer.")
@click.option(
    "--rows", is_flag=True, help="Print every row's result as CSV or JSON. A saved copy can stand in for the logs."
)
@click.option(
    "--replies", is_flag=True, help="Include the rows' texts, with --rows or --html. Alone, it implies --rows."
)
@click.option("--published", metavar="FILE", help="A table of other people's scores, to show beside yours.")
@window_option
@price_options
@click.option("--html", metavar="FILE", help="Also write a page that works offline.")
@click.option("--figures", metavar="DIR", help="Also write an overview and the other charts, as SVG, PNG and PDF.")
def report(logs: tuple[str, ...], **options: Any) -> None:
    """Say which model is best, and how each one fails.

    LOGS are files, folders, bucket URLs, or tables that --rows printed.
    """
    click.echo(inspect_mrcr.write_report(logs, **options), nl=False)


@main.command()
@click.argument("baseline")
@click.argument("candidate")
@click.option("--margin", default=0.03, help="The largest drop in score that still passes.")
@click.option("--bin-margin", default=0.15, help="The largest drop in any one bin of lengths. 1 turns this off.")
@click.option("--top-up", is_flag=True, help="Run more rows until there is a verdict, or the budget is spent.")
@click.option(
    "--budget", type=float, metavar="DOLLARS", help="What --top-up may spend on each side, earlier calls included."
)
@click.option("--budget-tokens", metavar="TOKENS", help="A budget in prompt tokens sent, such as 80m.")
@click.option("--budget-time", metavar="TIME", help="A budget in time, such as 45m or 2h.")
@price_options
@click.option("--figure", help="What to compare, such as 64k-128k. By default the AUC over the lengths that both ran.")
@click.option("--metric", help=f"What to score by: {', '.join(METRICS)}. By default as in the report.")
@click.option("--needles", help="Compare only these needle counts, such as 4,8.")
@click.option("--force", is_flag=True, help="Go on if one model answered both sides, or a side's model has changed.")
@click.option("--same-server", is_flag=True, help="Both sides ran at one address, and it still serves both.")
@trust_option
@click.option("--model", multiple=True, help="For an address that offers several models. Give it twice for two.")
@click.option("--data", help="The set to run an address on. By default the other side's, or one that is made for this.")
@click.option("--bins", help="The lengths to run an address on. By default the other side's, or up to 128k.")
@click.option("--log-dir", help="Where to log the run of an address. By default logs/gate.")
@click.option(
    "--format", type=click.Choice(["table", "md", "json"]), default="table", help="Plain text, Markdown or JSON."
)
def compare(baseline: str, candidate: str, format: str, **options: Any) -> None:
    """Decide whether a change has made a model worse.

    BASELINE and CANDIDATE are each a server's address, a run's logs, or a table from `mrcr report --rows`. Exits with 0
    if the candidate is within the margin, 1 if it is worse, 3 if that takes more rows, and 2 on an error.
    """
    from inspect_mrcr.toolbox.comparing.compare import EXIT_CODES
    from inspect_mrcr.toolbox.comparing.text import comparison_text

    comparison = inspect_mrcr.compare_runs(baseline, candidate, **options)
    click.echo(comparison_text(comparison, format), nl=False)
    sys.exit(EXIT_CODES[comparison.verdict])


@main.command()
@click.argument("out")
@click.option("--needles", default="8", help="The number of look-alike writings in a chat, from 2 to 64.")
@click.option("--bins", default="4k-128k", help="The lengths of chat, in tokens, from 4k-8k up to 8m-16m.")
@click.option("--per-bin", default="20", help="The rows in each bin of lengths, up to 10,000.")
@click.option("--seed", default="0", help="The same inputs and seed give the same bytes.")
@click.option("--questions-per-chat", default="1", help="This many rows share a chat, which a server can then cache.")
@click.option("--writings", metavar="PATH", help="Your own table or folder of texts, an MRCR set, or `official`.")
@click.option("--documents", metavar="PATH", help="Your .txt, .md, .docx and .pdf files, to fill the chats with.")
@click.option(
    "--exclude", multiple=True, metavar="SET", help="Use no text of this set, or of `official`. It may be repeated."
)
@click.option("--key-column", default="key", help="The column of --writings that says what each text is about.")
@click.option("--text-column", default="text", help="The column of --writings that has the texts.")
@click.option("--model", help="Have this Inspect model write the texts, and keep them in OUT.writings.jsonl.")
@click.option("--model-base-url", help="That model's address.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="A cap on each of its writings.")
@click.option("--max-connections", default=10, help="How many calls to make at once.")
@click.option("--yes", is_flag=True, help="In a terminal, don't ask before calling the model.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def generate(out: str, yes: bool, **options: Any) -> None:
    """Make a new set that no model has seen.

    OUT is a Parquet file in OpenAI's format. With no --writings or --model, the texts are built-in nonsense.
    """
    from inspect_mrcr.toolbox.synthesis.generate import generated_text

    asks = sys.stdin.isatty() and not yes
    confirm = (lambda calls: click.confirm("Go ahead?", err=True)) if asks else None
    click.echo(generated_text(inspect_mrcr.generate_set(out, confirm=confirm, **options)))


@main.command()
@click.argument("out")
@source_options
@selection_options
@click.option("--merge-user-turns", is_flag=True, help="Join the two user messages that open each chat.")
@click.option("--flat", is_flag=True, help="Write each chat as one text, with its question apart.")
@click.option("--for", "for_api", metavar="API", help="Write requests: openai-batch, anthropic-batch or gemini-batch.")
@click.option("--model", help="The model of those requests, by the provider's name for it.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="The cap on the output of those requests.")
@click.option("--temperature", type=click.FloatRange(0, 2), help="By default the benchmark's, if the model takes one.")
@click.option("--batch-tokens", metavar="TOKENS", help="Keep each file within the account's limit on enqueued tokens.")
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
def export(out: str, **options: Any) -> None:
    """Write out rows, to be answered outside Inspect.

    OUT is a .jsonl or .parquet file.
    """
    click.echo(f"Wrote {inspect_mrcr.export_rows(out, **options):,} rows.")


@main.command()
@click.argument("replies", nargs=-1, required=True)
@click.option("--name", help="A name for whatever made the replies. A table that is being checked needs none.")
@source_options
@selection_options
@click.option("--log-dir", default="logs", help="Where to write the log.")
@click.option("--reply-column", help="The column of replies. By default reply. A column may be a path, as in a.b.0.c.")
@click.option("--id-column", help="The column of the ids that `mrcr export` gave. By default id.")
@click.option("--index-column", help="Or a column with each row's place in the set, from 0, as in 7 or row-7.")
@click.option("--hash-column", help="Or a column with each row's prefix.")
@click.option("--gold-column", help="Or a column with each row's right answer, which is checked against ours.")
@click.option("--skip-unmatched", is_flag=True, help="Leave out replies that fit no row, or several.")
def grade(replies: tuple[str, ...], **options: Any) -> None:
    """Grade replies that were made outside Inspect.

    REPLIES are a batch's results, lm-eval's samples, a table or another task's log. They become an ordinary log.

    A table from `mrcr report --rows --replies` is checked instead, on your own copy of the data. That exits with 0 if
    every score agrees and no row is left out, 1 if not, and 2 on an error.
    """
    from inspect_mrcr.toolbox.replies.table_checks import are_to_be_checked, checks_text

    if not are_to_be_checked(replies, options["name"]):
        click.echo(f"Wrote {inspect_mrcr.grade_replies(replies, **options).location}")
        return
    data, log_dir = options["data"], options["log_dir"]
    checks = [check for table in replies for check in inspect_mrcr.check_table(table, data=data, log_dir=log_dir)]
    click.echo(checks_text(checks))
    sys.exit(0 if all(check.holds for check in checks) else 1)
