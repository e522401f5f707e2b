"""Our own share of a verdict: the time of `mrcr compare` between two servers that answer at once, and always right.

    python benchmarks/gate_time.py DATA

DATA is a folder in the layout of openai/mrcr. Its writings are made into a set like the gate's own, which is not timed.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
from instant_server import InstantServer

from inspect_mrcr import generate_set, prepare_data
from inspect_mrcr.toolbox.analysis.gate import QUESTIONS_PER_CHAT
from inspect_mrcr.toolbox.synthesis.gate_set import ROWS_PER_BIN

MRCR = Path(sys.executable).with_name("mrcr")
writings = Path(sys.argv[1]).absolute()

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    data = generate_set("gate.parquet", per_bin=ROWS_PER_BIN, questions_per_chat=QUESTIONS_PER_CHAT, writings=writings)
    prepare_data(data=data.path)
    answers = pq.read_table(data.path, columns=["answer"])["answer"].to_pylist()
    servers = [InstantServer(answers=answers) for _ in range(2)]
    flags = ["--data", data.path, "--margin", "0.05", "--top-up", "--budget-time", "2h"]
    started = time.monotonic()
    subprocess.run([MRCR, "compare", *(server.url for server in servers), *flags], check=True)
    print(f"\n{len(servers[0].arrivals)} rows a side took {time.monotonic() - started:.0f} s.")
