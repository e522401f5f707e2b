"""Run one `inspect eval` against the instant server, and say what it cost."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from instant_server import InstantServer

OUR_INSPECT = Path(sys.executable).with_name("inspect")
SWEEP_SETTINGS = ["-T", "slim_log=true", "--no-log-realtime", "--no-log-model-api", "--max-connections", "10"]


@dataclass(frozen=True)
class Cost:
    first_request: float
    seconds: float
    memory_mb: float
    log_mb: float
    requests: int


def peak_memory_mb(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(inspect: Path, arguments: list[str], home: Path, hold_until: int = 0) -> Cost:
    """`home` is the working folder and holds every cache, so a new one makes a first run."""
    server = InstantServer(hold_until)
    home.mkdir(parents=True, exist_ok=True)
    caches = {name: str(home / name) for name in ("MRCR_CACHE_DIR", "HF_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")}
    environment = os.environ | caches | {"HF_HUB_OFFLINE": "1", "BENCH_API_KEY": "none"}
    with tempfile.TemporaryDirectory(dir=home) as logs, tempfile.TemporaryFile() as output:
        command = [
            inspect,
            "eval",
            *arguments,
            "--model",
            "openai-api/bench/instant",
            "--model-base-url",
            server.url,
        ]
        start = time.monotonic()
        process = subprocess.Popen(
            [*command, "--log-dir", logs, "--display", "none"],
            cwd=home,
            env=environment,
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        server.shutdown()
        if status or not server.arrivals:
            output.seek(0)
            raise SystemExit(f"{arguments} failed:\n{output.read().decode()[-3000:]}")
        log_bytes = sum(path.stat().st_size for path in Path(logs).iterdir())
    cost = Cost(server.arrivals[0] - start, seconds, peak_memory_mb(usage), log_bytes / 1e6, len(server.arrivals))
    print(f"  {' '.join(arguments)}: {cost}", file=sys.stderr, flush=True)
    return cost
