"""How many real replies get exactly the score that was published for them.

    python benchmarks/published_grades.py REPLIES

REPLIES is JSON Lines with `response`, `answer`, `random_string_to_prepend` and the published `score`.
"""

import json
import sys
from pathlib import Path

from inspect_mrcr import grade

if __name__ == "__main__":
    rows = [json.loads(line) for line in Path(sys.argv[1]).read_bytes().splitlines()]
    same = sum(grade(row["response"], row["answer"], row["random_string_to_prepend"]) == row["score"] for row in rows)
    print(f"{same} of {len(rows)} scores are the published ones.")
