"""The time and peak memory of `mrcr check`, `export`, `generate` and `report` at full size.

python benchmarks/commands.py DATA
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measure import OUR_INSPECT, peak_memory_mb

MRCR = OUR_INSPECT.with_name("mrcr")


def timed(name: str, *arguments: object) -> None:
    start = time.monotonic()
    process = subprocess.Popen([MRCR, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"mrcr {arguments} failed")
    print(f"| {name} | {time.monotonic() - start:.0f} s | {peak_memory_mb(usage):,.0f} MB |", flush=True)


def write_logs(data: Path, folder: Path) -> None:
    """Sixty logs of 800 rows, multiplied from a real run of one row a bin. The report reads no conversation."""
    from inspect_ai import eval
    from inspect_ai.log import read_eval_log, write_eval_log

    from inspect_mrcr import mrcr

    [seed] = eval(mrcr(4, data=data, per_bin=1), model="mrcr/random-needle", log_dir=f"{folder}-seed", display="none")
    log = read_eval_log(seed.location)
    log.samples = [
        sample.model_copy(update={"id": f"{sample.id}{copy:02d}", "messages": [], "events": [], "attachments": {}})
        for sample in log.samples
        for copy in range(100)
    ]
    log.eval.dataset.sample_ids = [sample.id for sample in log.samples]
    write_eval_log(log, first := f"{folder}-first.eval")
    folder.mkdir()
    for number in range(60):
        log.eval.model, log.eval.task_id = f"lab/model-{number}", f"task-{number}"
        write_eval_log(log, shutil.copy(first, folder / f"{number}.eval"), header_only=True)


def main() -> None:
    data = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        os.environ["MRCR_CACHE_DIR"] = str(home / "cache")
        print("| Command | Time | Peak memory |\n|---|---|---|")
        timed("`mrcr check`, 800 rows, building the index", "check", "--data", data, "--needles", 4)
        timed("`mrcr check`, 800 rows, indexed", "check", "--data", data, "--needles", 4)
        for suffix in ("jsonl", "parquet"):
            timed(
                f"`mrcr export`, 800 rows as .{suffix}",
                "export",
                home / f"out.{suffix}",
                "--data",
                data,
                "--needles",
                4,
            )
        sizes = ["--needles", 4, "--bins", "4k-1m", "--per-bin", 100]
        timed("`mrcr generate`, 800 rows to 1M", "generate", home / "set.parquet", *sizes, "--writings", data)
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
            pool.submit(write_logs, data, home / "logs").result()
        timed("`mrcr report`, 60 logs of 800 rows", "report", home / "logs")


if __name__ == "__main__":
    main()
