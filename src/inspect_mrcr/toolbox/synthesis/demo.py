"""Makes the built-in demo set: `python -m inspect_mrcr.toolbox.synthesis.demo`.

It is a prepared folder of generated sets, so it carries its token counts and needs no vocabulary.
"""

import shutil
import tempfile
from pathlib import Path

from inspect_mrcr.data.loading import rows_for
from inspect_mrcr.data.sources.openai_mrcr import DEMO_FOLDER
from inspect_mrcr.data.sources.source import Origin
from inspect_mrcr.rules.protocols import DEMO_DATASET, OPENAI_TASK, PUBLISHED_NEEDLES
from inspect_mrcr.toolbox.preparing import write_folder
from inspect_mrcr.toolbox.synthesis.generate import generate_set

# Raise the revision whenever the rows change.
DEMO = Origin(DEMO_DATASET, "1")


def write_demo(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for needles in PUBLISHED_NEEDLES:
            made = generate_set(
                Path(scratch, f"{needles}.parquet"), needles=needles, bins="4k-32k", per_bin=4, seed=needles, edition=1
            )
            write_folder(rows_for(OPENAI_TASK, data=made.path), folder, DEMO)


if __name__ == "__main__":
    shutil.rmtree(DEMO_FOLDER, ignore_errors=True)
    write_demo(DEMO_FOLDER)
