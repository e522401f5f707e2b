"""How long `mrcr compare --top-up` takes on shared and on unshared chats, between two real vLLM servers.

    MRCR_REAL_SERVERS=FOLDER VLLM_PYTHON=PYTHON python benchmarks/gate_time.py

Both variables are as for tests/real_servers/run, which installs the model. The servers have prefix caching and the
same weights. Replies end at 32 tokens, which is about the length of the shared set's answers.
"""

import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests" / "real_servers"))
from inspect_ai import eval
from starting import MODEL, held_port, vllm

from inspect_mrcr import compare_runs, generate_set, mrcr

BINS, WINDOW = "4k-16k", 32_768
# Rows in a bin, and questions in a chat.
SETS = {"Shared chats": (500, 20), "A chat for each row": (100, 1)}


def seconds_to_verdict(name: str, servers: dict[str, dict]) -> float:
    rows, questions = SETS[name]
    data = generate_set(f"{questions}.parquet", bins=BINS, per_bin=rows, questions_per_chat=questions).path
    options = {"limit": 1, "max_tokens": 32, "max_connections": 20, "display": "none"}
    for side, server in servers.items():
        eval(mrcr(data=data), **server, **options, log_dir=f"{questions}/{side}")
    started = time.monotonic()
    found = compare_runs(f"{questions}/baseline", f"{questions}/candidate", margin=0.05, top_up=True, budget_time="1h")
    seconds, spent = time.monotonic() - started, found.spent["candidate"]
    tokens = [f"{count / 1e6:.2f}M" for count in (spent.tokens_sent, spent.tokens_computed or spent.tokens_sent)]
    print(f"| {name} | {found.verdict} | {found.by_needles[0].rows} | {' | '.join(tokens)} | {seconds:.0f} s |")
    return seconds


with tempfile.TemporaryDirectory() as folder, chdir(folder), held_port() as first, held_port() as second:
    copy = shutil.copytree(MODEL, Path(folder, "candidate"))
    with vllm(WINDOW, first) as baseline, vllm(WINDOW, second, copy) as candidate:
        print("| Set | Verdict | Rows | Sent, a side | Computed, a side | Time, both sides |\n" + "|---" * 6 + "|")
        shared, unshared = (seconds_to_verdict(name, {"baseline": baseline, "candidate": candidate}) for name in SETS)
print(f"\nShared chats took {shared / unshared:.2f} of the time.")
