"""The time and peak memory of `mrcr check`, `export`, `generate`, `report` and `grade` at full size.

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


def timed(name: str, *arguments: object, out: Path = Path(os.devnull)) -> None:
    start = time.monotonic()
    with out.open("wb") as file:
        process = subprocess.Popen([MRCR, *map(str, arguments)], stdout=file, stderr=subprocess.DEVNULL)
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


def write_nights(table: Path, folder: Path) -> None:
    """Tables of 300 nights, each with the first 200 rows of this one."""
    import pandas as pd

    rows = pd.read_csv(table)[:200].drop(columns=["rows_in_line", "seed", "question", "answer", "reply", "explanation"])
    folder.mkdir()
    for day in pd.date_range("2026-01-01", periods=300):
        rows.assign(date=day.date(), started=day.isoformat()).to_csv(folder / f"{day.date()}.csv", index=False)


def time_tables(data: Path, home: Path) -> None:
    run = ["eval", "inspect_mrcr/mrcr_4needle", "-T", f"data={data}", "--model", "mrcr/random-needle"]
    flags = ["--log-dir", home / "run", "--display", "none", "--no-log-realtime"]
    subprocess.run([OUR_INSPECT, *run, *flags], check=True, capture_output=True)
    table = home / "replies.csv"
    timed("`mrcr report --replies`, 800 rows", "report", home / "run", "--replies", out=table)
    timed(f"`mrcr grade`, that table of {table.stat().st_size / 1e6:.1f} MB", "grade", table, "--data", data)
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_nights, table, home / "nights").result()
    nights = sorted((home / "nights").iterdir())
    for count in (30, 300):
        timed(f"`mrcr report`, {count} nights of 200 rows", "report", *nights[:count])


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
        time_tables(data, home)


if __name__ == "__main__":
    main()
