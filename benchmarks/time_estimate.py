"""How well `mrcr plan --from` foresees the time of long rows from short ones, on a real server.

    python benchmarks/time_estimate.py MODEL [ADDRESS]

The model needs a window of 48k. Its replies are capped at 8 tokens, and the pilot's rows go one at a time.
"""

import sys
import tempfile
import time

from inspect_ai import eval

from inspect_mrcr import generate_set, mrcr, plan_sweep

SHORT, LONG = "4k-16k", "16k-40k"

with tempfile.TemporaryDirectory() as folder:
    data = generate_set(f"{folder}/set.parquet", needles=2, bins="4k-64k", per_bin=3).path
    options = {"model": sys.argv[1], "model_base_url": next(iter(sys.argv[2:]), None), "max_tokens": 8}
    eval(mrcr(data=data, bins=SHORT), **options, max_connections=1, log_dir=f"{folder}/pilot", display="none")
    [plan] = plan_sweep(data=data, bins=LONG, pilot=f"{folder}/pilot").models
    started = time.monotonic()
    [log] = eval(mrcr(data=data, bins=LONG), **options, log_dir=f"{folder}/long", display="none")
    seconds = time.monotonic() - started
    print(f"{len(log.samples)} rows of {LONG} were foreseen to take {plan.seconds:.0f} s, and took {seconds:.0f} s.")
