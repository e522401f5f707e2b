"""Runs planned selections against a loopback server that bills as the providers document, and compares the bills.

    python benchmarks/bill.py DATA

DATA is a set of 4 needles with rows up to 512k. The server is that of tests/billing.py: it has tiers, cache reads and
writes, batches, denser tokenizers and reasoning. Each model's pilot is twelve rows, up to 256k.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from measure import OUR_INSPECT
from support import price_table
from support.billing import LABS, Biller
from support.servers import ModelServer

from inspect_mrcr import generate_set, plan_sweep, report_table

LIST_PRICES = {"": "list"}  # a loopback address has none unless it is asked for


def bill_of(model: str, command: str) -> float:
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "none")
    with ModelServer() as server:
        server.script = biller = Biller(model)
        address = server.url + ("/v1" if model.startswith("openai") else "")
        flags = ["--model-base-url", address, "--display", "none", "--no-log-realtime", "--no-log-model-api"]
        subprocess.run(
            [OUR_INSPECT, *shlex.split(command)[1:], *flags], env=os.environ | keys, check=True, capture_output=True
        )
    return biller.dollars


def measure(model: str, folder: str, cases: dict[str, dict]) -> None:
    pilot = f"{folder}/pilot"
    bill_of(model, plan_sweep([model], data=sys.argv[1], bins="4k-256k", per_bin=2, seed=1, log_dir=pilot).command)
    for number, (name, options) in enumerate(cases.items()):
        logs = f"{folder}/{number}"
        informed = {"pilot": pilot, "prices": LIST_PRICES}
        plan = plan_sweep([model], **options, **informed if "pilot" in name else {}, log_dir=logs)
        bill = bill_of(model, plan.command)
        # The same rows, planned in both ways.
        rows = {"data": options["data"], "per_bin": {bin.bin: bin.rows for bin in plan.bins}, "batch": "batch" in name}
        [blind], [piloted] = plan_sweep([model], **rows).models, plan_sweep([model], **rows, **informed).models
        reported = report_table(logs, prices=LIST_PRICES)["dollars"].iloc[-1]
        cells = [model.partition("/")[2], name, f"${bill:.2f}", f"${blind.least_cost:.2f} to ${blind.most_cost:.2f}"]
        cells += [f"{piloted.expected_cost / bill - 1:+.1%}", f"{reported / bill - 1:+.1%}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        assert blind.least_cost <= bill <= blind.most_cost
        assert piloted.least_cost <= bill <= piloted.most_cost
        assert bill <= options.get("budget", bill)


price_table.use(price_table.table())
with tempfile.TemporaryDirectory() as scratch:
    shared = generate_set(
        f"{scratch}/shared.parquet", needles=4, bins="16k-32k,256k-512k", per_bin=5, questions_per_chat=5
    )
    cases = {
        "$40 budget": {"data": sys.argv[1], "bins": "4k-512k", "budget": 40},
        "$20 budget, from the pilot": {"data": sys.argv[1], "bins": "4k-512k", "budget": 20},
        "A batch": {"data": sys.argv[1], "bins": "4k-512k", "per_bin": 2, "batch": True},
        "Shared chats": {"data": shared.path},
    }
    print(
        "| Model | Run | Bill | Planned with no pilot | Error with a pilot | Error of the report |\n" + "|---" * 6 + "|"
    )
    for place, each in enumerate(LABS):
        measure(each, f"{scratch}/{place}", cases)
