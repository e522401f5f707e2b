"""Sends saved server responses through a live run and through `mrcr grade`, and prints where the results differ.

    python benchmarks/imported_agreement.py RESPONSES

Each line of RESPONSES has a `name`, an Inspect `model`, a `status` and a `body`. In a body, {GOLD} is the right reply,
{HALF} its first half, {START} and {REST} its first five characters and the others, and "{N}" the prompt's token count.
Streams are left out, since a file holds none.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.rows import make_row, write_rows
from support.running import run
from support.servers import ModelServer, Raw

from inspect_mrcr import grade_replies, mrcr, report_rows

ROW = make_row()
GOLD = ROW["answer"]
PLACEHOLDERS = {
    "{GOLD}": GOLD,
    "{HALF}": GOLD[: len(GOLD) // 2],
    "{START}": GOLD[:5],
    "{REST}": GOLD[5:],
    '"{N}"': "999",
}


def results_of(case: dict, data: str, folder: str) -> list[tuple]:
    text = json.dumps(case["body"])
    for placeholder, value in PLACEHOLDERS.items():
        text = text.replace(placeholder, value)
    with ModelServer() as server:
        server.script = lambda request: Raw(json.loads(text), case["status"])
        address = server.url + ("/v1" if case["model"].startswith("open") else "")
        run(mrcr(data=data), case["model"], f"{folder}/live", model_base_url=address, max_retries=0, max_tokens=999)
    line = {"custom_id": "2needle_4k-8k_000", "response": {"status_code": case["status"], "body": json.loads(text)}}
    grade_replies(write_rows(f"{folder}/results.jsonl", [line]), name="saved", data=data, log_dir=f"{folder}/imported")
    rows = [report_rows(f"{folder}/{way}").iloc[0] for way in ("live", "imported")]
    return [(row["outcome"], str(row["official"])) for row in rows]


os.environ |= {f"{name}_API_KEY": "none" for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "OPENROUTER", "LOCAL")}
os.environ["INSPECT_DISPLAY"] = "none"
cases = [case for case in map(json.loads, Path(sys.argv[1]).read_text("utf-8").splitlines()) if not case.get("stream")]
with tempfile.TemporaryDirectory() as scratch:
    rows = write_rows(f"{scratch}/rows.jsonl", [ROW])
    found = {case["name"]: results_of(case, rows, f"{scratch}/{number}") for number, case in enumerate(cases)}
differing = {name: both for name, both in found.items() if both[0] != both[1]}
print(f"{len(found) - len(differing)} of {len(found)} responses get the same result.", *differing.items(), sep="\n")
