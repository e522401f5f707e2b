"""The first line of a verdict, which people search their logs for."""

from pathlib import Path

import pytest
from support.running import mrcr_command
from support.scripted_runs import BINS, make_run, named

from inspect_mrcr.providers.price_book import PriceBook
from inspect_mrcr.toolbox.ledger.table_writer import row_records
from inspect_mrcr.toolbox.report.columns import FOR_PROGRAMS

RIGHT = [1] * 40


@pytest.mark.parametrize(
    ("candidate", "start"),
    [
        ([RIGHT, RIGHT], "Pass: the candidate is no more than 0.2 worse. The AUC to 16k went from 1.000 to 1.000"),
        ([[0] * 40, [0] * 40], "Fail: the candidate is more than 0.2 worse. The AUC"),
        ([[0] * 16 + RIGHT[16:], RIGHT], "Fail: the candidate is more than 0.15 worse in 4k-8k."),
        ([[None, *RIGHT[1:]], RIGHT], "Undecided: the candidate lacks 1 of the rows"),
        ([[0] * 7 + RIGHT[7:]] * 2, "Undecided: the candidate is surely worse"),
        ([[0, 1], [1, 1]], "Undecided: these rows can't show"),
        ([[1, 1], [1, 1]], "Undecided, but the two runs agree: all 4 rows tie."),
    ],
)
def test_each_verdict(candidate, start):
    for path, rows in {"old.csv": [RIGHT, RIGHT], "new.csv": candidate}.items():
        [runs] = named(make_run(dict(zip(BINS, rows, strict=False))))
        Path(path).write_text(FOR_PROGRAMS["csv"](list(row_records(runs, PriceBook()))), "utf-8")
    assert mrcr_command("compare", "old.csv", "new.csv", "--margin", 0.2).stdout.startswith(start)
