"""The time and peak memory of a full run with `--batch`, when no batch ends before every row has been sent.

python benchmarks/batch.py DATA [MODEL ...]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from instant_server import FILLER
from measure import OUR_INSPECT, peak_memory_mb
from support.servers import ModelServer

ROWS = 800
MODELS = ["openai/gpt-4.1", "anthropic/claude-sonnet-4-5", "google/gemini-2.5-pro"]


class SlowBatches(ModelServer):
    """It keeps only the question of each request, and so little memory of its own."""

    def enqueue(self, bodies: dict[str, dict]) -> str:
        for key, body in bodies.items():
            question = re.findall(r"Prepend \w+", json.dumps(body)[-2000:])[-1]
            kept = "input" if "input" in body else "messages"
            bodies[key] = {kept: [{"role": "user", "content": question}]}
        name = super().enqueue(bodies)
        self.batches_may_end = sum(len(batch.bodies) for batch in self.batches.values()) >= ROWS
        return name


def main() -> None:
    data, *models = sys.argv[1:]
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "none")
    print("| Model | Batches | Time | Peak memory |\n|---|---|---|---|")
    for model in models or MODELS:
        with SlowBatches() as server, tempfile.TemporaryDirectory() as logs:
            server.script = lambda request: request.prefix + FILLER
            task = ["inspect_mrcr/mrcr_4needle", "-T", f"data={data}", "--batch", "--display", "none"]
            address = server.standing_in_for(model)["model_base_url"]
            command = [OUR_INSPECT, "eval", *task, "--model", model, "--model-base-url", address, "--log-dir", logs]
            start = time.monotonic()
            process = subprocess.Popen(command, env=os.environ | keys, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status or len(server.requests) != ROWS:
                raise SystemExit(f"{model} failed, after {len(server.requests)} replies.")
            figures = f"{len(server.batches)} | {time.monotonic() - start:.0f} s | {peak_memory_mb(usage):,.0f} MB"
            print(f"| {model} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
