"""This project, openbench's MRCR task and a one-sample task, side by side.

    python benchmarks/compare.py DATA [--size quick|full]

DATA is a folder in the layout of openai/mrcr's fixed revision. openbench is installed from PyPI into an
environment of its own, under --work, and given the same Inspect as this project so that only the tasks differ.
"""

import argparse
import compileall
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from measure import OUR_INSPECT, SWEEP_SETTINGS, measure

OPENBENCH = "openbench==0.5.3"
FLOOR = Path(__file__).with_name("floor.py").resolve()
WHOLE_SAMPLES = Path(__file__).with_name("whole_samples.py").resolve()
START_UP_REPEATS = 5
# openbench's `__init__` files don't import on a current Inspect, so they are skipped. Its task is unchanged.
THEIR_TASK = """
import sys, sysconfig, types
for name in ("openbench", "openbench.metrics", "openbench.scorers"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [sysconfig.get_path("purelib") + "/" + name.replace(".", "/")]

from inspect_ai import task
from openbench.evals.mrcr import openai_mrcr_4n

@task
def theirs():
    return openai_mrcr_4n()
"""


def openbench_environment(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [python, "-m", "pip", "install", "--quiet"]  # pip compiles bytecode
        subprocess.run([*pip, OPENBENCH, "openai<3"], check=True)
        ours = [f"{name}=={version(name)}" for name in ("inspect-ai", "openai")]
        subprocess.run([*pip, "--no-warn-conflicts", *ours], check=True)
        (folder / "ready").touch()
    return python.with_name("inspect")


def lay_out(data: Path, every: int, ours: Path, theirs: Path) -> None:
    """The same rows for both: in two files as published, and in the one file that openbench asks for."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    (ours / "4needle").mkdir(parents=True)
    theirs.mkdir(parents=True)
    tables = []
    for path in sorted(data.glob("4needle/*.parquet")):
        table = pq.read_table(path)
        tables.append(table.take(list(range(0, len(table), every))))
        if every == 1:
            shutil.copy(path, ours / "4needle")
        else:
            pq.write_table(tables[-1], ours / "4needle" / path.name)
    pq.write_table(pa.concat_tables(tables), theirs / "4needle.parquet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", choices=["quick", "full"], default="quick", help="quick takes one row in ten")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "mrcr-benchmark"))
    options = parser.parse_args()
    if not any(options.data.glob("4needle/*.parquet")):
        parser.error(f"{options.data} has no 4needle/*.parquet files")

    work = options.work.resolve()
    their_inspect = openbench_environment(work / "openbench")
    their_version = subprocess.run([their_inspect, "--version"], capture_output=True, text=True, check=True).stdout
    for package in ("inspect_ai", "openai", "inspect_mrcr"):
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=2)

    with tempfile.TemporaryDirectory(dir=work) as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        # In another process, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            every = 1 if options.size == "full" else 10
            pool.submit(lay_out, options.data, every, ours / "data", theirs / "openai" / "mrcr").result()
        our_task = ["inspect_mrcr/mrcr_4needle", "-T", "data=data"]
        their_task = ["theirs.py"]
        (theirs / "theirs.py").write_text(THEIR_TASK, encoding="utf-8")
        one_wave = ["--limit", "20"]

        our_first = measure(OUR_INSPECT, [*our_task, *one_wave], ours)
        their_first = measure(their_inspect, [*their_task, "--limit", "1"], theirs)
        pairs = [
            (measure(OUR_INSPECT, [str(FLOOR)], ours), measure(OUR_INSPECT, [*our_task, *one_wave], ours))
            for _ in range(START_UP_REPEATS)
        ]
        our_run = measure(OUR_INSPECT, our_task, ours)
        their_run = measure(their_inspect, their_task, theirs)
        our_sweep = measure(OUR_INSPECT, [*our_task, *SWEEP_SETTINGS], ours)
        whole = measure(OUR_INSPECT, [str(WHOLE_SAMPLES), "-T", f"data={ours / 'data'}"], ours)
    if not our_run.requests == their_run.requests == our_sweep.requests == whole.requests:
        raise SystemExit("The runs made different numbers of requests, so they can't be compared.")

    floor, later = (median(cost.first_request for cost in side) for side in zip(*pairs, strict=True))
    print(f"{our_run.requests} rows. Inspect {version('inspect-ai')} here, {their_version.strip()} for openbench.\n")
    print("| | inspect-mrcr | openbench | Ratio |\n|---|---|---|---|")
    for name, mine, other, unit in [
        ("First request, first run", our_first.first_request, their_first.first_request, "s"),
        ("First request, later runs", later, their_run.first_request, "s"),
        ("Whole run", our_run.seconds, their_run.seconds, "s"),
        ("Whole run, sweep settings", our_sweep.seconds, their_run.seconds, "s"),
        ("Peak memory", our_run.memory_mb, their_run.memory_mb, "MB"),
        (
            "Peak memory, first run",
            our_first.memory_mb,
            max(their_first.memory_mb, their_run.memory_mb),
            "MB",
        ),
        ("Peak memory, sweep settings", our_sweep.memory_mb, their_run.memory_mb, "MB"),
        ("Log", our_run.log_mb, their_run.log_mb, "MB"),
        ("Log, sweep settings", our_sweep.log_mb, their_run.log_mb, "MB"),
    ]:
        print(f"| {name} | {mine:,.0f} {unit} | {other:,.0f} {unit} | {mine / other:.2f} ({other / mine:.1f} times) |")
    print(f"\nThe floor's first request leaves after {floor:.1f} s; later runs take {later / floor:.2f} times that.")
    print(f"With mrcr_samples in a plain Task: {whole.seconds:,.0f} s, ", end="")
    print(f"{whole.memory_mb:,.0f} MB of memory and a log of {whole.log_mb:,.0f} MB.")


if __name__ == "__main__":
    main()
