"""`mrcr check` finds each planted fault, and nothing in clean data."""

import json

import pytest
from support.rows import deepmind_row, make_row, prose, write_rows
from support.running import mrcr_command

from inspect_mrcr import check_data

ROW = make_row(1, 4, asked=2)
HASH = ROW["random_string_to_prepend"]


def kinds(path, rows):
    return [(finding.index, finding.kind) for finding in check_data(data=write_rows(path, rows)).findings]


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (make_row(1, 5) | {"n_needles": 4}, "too_many_needles"),
        (make_row(1, 3) | {"n_needles": 4}, "too_few_needles"),
        (ROW | {"answer": HASH + prose("1 needle 2")}, "wrong_gold"),
        (ROW | {"answer": ROW["answer"] + " "}, "wrong_gold"),
        (ROW | {"answer": "XXXXXXXXXX" + ROW["answer"][10:]}, "prefix_mismatch"),
        (ROW | {"random_string_to_prepend": "XXXXXXXXXX"}, "prefix_mismatch"),
        (ROW | {"prompt": ROW["prompt"].replace(HASH, "XXXXXXXXXX")}, "prefix_mismatch"),
        (ROW | {"desired_msg_index": ROW["desired_msg_index"] + 1}, "wrong_index"),
        (ROW | {"total_messages": 3}, "wrong_count"),
        (ROW | {"n_chars": 3}, "wrong_count"),
        (make_row(1, [prose(1), prose(2), prose(1), prose(3)]), "identical_needles"),
        (make_row(0, 4), "duplicate_row"),
        (ROW | {"prompt": ROW["prompt"].replace(f"Prepend {HASH}", f"Pretend {HASH}")}, "no_question"),
    ],
)
def test_each_fault_is_found_alone(row, kind):
    assert kinds("rows.parquet", [make_row(0, 4), row, make_row(2, 4)]) == [(1, kind)]


def test_a_row_in_the_wrong_counts_file():
    write_rows("set/4needle.parquet", [ROW | {"n_needles": 2}])
    assert [finding.kind for finding in check_data(data="set").findings] == ["wrong_count"]


def test_faults_in_deepminds_format():
    rows = [deepmind_row(0), deepmind_row(0, 2), deepmind_row(0), deepmind_row(1) | {"num_relevant": 4}]
    rows += [deepmind_row(2) | {"answer": deepmind_row(2, 2)["answer"]}]
    rows += [deepmind_row(3) | {"view_ops": deepmind_row(4)["view_ops"]}]
    assert kinds("own.csv", rows) == [
        (2, "duplicate_row"),
        (3, "too_few_needles"),
        (4, "wrong_gold"),
        (5, "prefix_mismatch"),
    ]


def test_exit_statuses_and_formats():
    clean = mrcr_command("check", "--data", "demo", "--needles", 4)
    assert clean.exit_code == 0
    assert "No findings" in clean.stdout
    assert "16k-32k  4" in clean.stdout

    data = write_rows("rows.jsonl", [ROW, make_row(2, 2) | {"n_chars": 1}])
    found = mrcr_command("check", "--data", data, "--format", "json")
    audit = json.loads(found.stdout)
    assert found.exit_code == 1
    assert audit["rows"] == {"4k-8k": 2}
    assert audit["needles"] == [2, 4]
    assert [(finding["index"], finding["kind"]) for finding in audit["findings"]] == [(1, "wrong_count")]
    assert "n_chars is 1" in mrcr_command("check", "--data", data).stdout
    assert mrcr_command("check", "--data", data, "--needles", 4).exit_code == 0

    assert mrcr_command("check", "--data", "missing.parquet").exit_code == 2
