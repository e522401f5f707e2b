"""Does cost grow in step with the work? Longer rows, more rows, and many long requests held open.

python benchmarks/scaling.py
"""

import subprocess
import tempfile
from pathlib import Path

from measure import OUR_INSPECT, measure

MRCR = OUR_INSPECT.with_name("mrcr")
FLOOR = Path(__file__).with_name("floor.py").resolve()
# Name, bin, rows, and how many requests the server holds open. A bin's rows average three quarters of its top.
CASES = [
    ("2 rows of 0.8M tokens", "512k-1m", 2, 0),
    ("2 rows of 12.6M tokens", "8m-16m", 2, 0),
    ("100 rows of 25k tokens", "16k-32k", 100, 0),
    ("1,000 rows of 25k tokens", "16k-32k", 1000, 0),
    ("100 rows of 0.8M tokens, all held open", "512k-1m", 100, 100),
]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        floor = measure(OUR_INSPECT, [str(FLOOR)], home)
        lines = []
        for name, bin, rows, held in CASES:
            data = home / f"{bin}-{rows}.parquet"
            subprocess.run(
                [MRCR, "generate", data, "--bins", bin, "--per-bin", str(rows)],
                check=True,
                capture_output=True,
            )
            task = ["inspect_mrcr/mrcr", "-T", f"data={data}"]
            measure(OUR_INSPECT, [*task, "--limit", "1"], home)  # builds the index
            cost = measure(OUR_INSPECT, task + ["--max-connections", str(held)] * bool(held), home, held)
            seconds, memory = cost.seconds - floor.seconds, cost.memory_mb - floor.memory_mb
            lines.append(f"| {name} | {seconds:,.0f} s | {memory:,.0f} MB | {cost.log_mb:,.0f} MB |")
    print(f"| Above the floor ({floor.seconds:.0f} s, {floor.memory_mb:.0f} MB) | Time | Peak memory | Log |")
    print("|---|---|---|---|", *lines, sep="\n")


if __name__ == "__main__":
    main()
