"""The time and peak memory of a full run with `--batch`, when no batch ends while more are being sent.

python benchmarks/batch.py DATA
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from instant_server import FILLER
from measure import OUR_INSPECT, peak_memory_mb
from support.api_bodies import Reply
from support.batch_api import Batch
from support.servers import TOO_LONG, ModelServer, Request

ROWS, QUIET_SECONDS = 800, 60
# A window that the two longest bins overflow.
MOST_BYTES = {"openai/gpt-5.4": 1_400_000}
RUNS = [
    ("openai/gpt-4.1",),
    ("openai/gpt-5.4",),
    ("anthropic/claude-sonnet-4-5",),
    ("google/gemini-2.5-pro",),
    ("anthropic/claude-sonnet-4-5", "--solver", "generate"),
]


class SlowBatches(ModelServer):
    """It keeps only the prefix and the size of each request, and so little memory of its own."""

    def enqueue(self, bodies: dict[str, dict]) -> str:
        for key, body in bodies.items():
            text = json.dumps(body)
            question = f"{re.findall('Prepend [A-Za-z0-9]+', text[-2000:])[-1]} {len(text)}"
            bodies[key] = {"input" if "input" in body else "messages": [{"role": "user", "content": question}]}
        return super().enqueue(bodies)

    def respond(self, body: dict, headers: object = None, is_batched: bool = False) -> object:
        """Outside a batch, Inspect only tries a feature on two words."""
        return super().respond(body, headers, is_batched) if is_batched else Reply("Hello.", prompt_tokens=2)

    def end(self, batch: Batch) -> None:
        has_all = sum(len(each.bodies) for each in self.batches.values()) == ROWS
        if has_all or time.time() - max(each.created for each in self.batches.values()) > QUIET_SECONDS:
            super().end(batch)


def answer(request: Request, most_bytes: float) -> object:
    return TOO_LONG if int(request.question.split()[-1]) > most_bytes else request.prefix + FILLER


def measure(data: str, model: str, *flags: str) -> str:
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "none")
    with SlowBatches() as server, tempfile.TemporaryDirectory() as logs:
        server.script = partial(answer, most_bytes=MOST_BYTES.get(model, math.inf))
        task = ["inspect_mrcr/mrcr_4needle", "-T", f"data={data}", "--batch", "--display", "none", *flags]
        address = server.standing_in_for(model)["model_base_url"]
        command = [OUR_INSPECT, "eval", *task, "--model", model, "--model-base-url", address, "--log-dir", logs]
        start = time.monotonic()
        process = subprocess.Popen(command, env=os.environ | keys, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status or len(server.requests) != ROWS:
            raise SystemExit(f"{model} failed." if status else f"{model} bought {len(server.requests)} replies.")
        return f"{len(server.batches)} | {time.monotonic() - start:.0f} s | {peak_memory_mb(usage):,.0f} MB"


if __name__ == "__main__":
    print("| Run | Batches | Time | Peak memory |\n|---|---|---|---|")
    for run in RUNS:
        print(f"| `{' '.join(run)}` | {measure(sys.argv[1], *run)} |", flush=True)
